//! How to apply a template with its cloud's own tools.

use crate::catalog::Provider;

pub(super) fn instructions(provider: Provider, region: &str, cluster: &str) -> String {
    let commands = match provider {
        Provider::Aws => format!(
            "Save it as template.json, and run:\n  aws cloudformation deploy --region {region} \
             --stack-name {cluster} --template-file template.json --capabilities CAPABILITY_IAM \
             --parameter-overrides Vpc=… NodeSubnets=… ServerSubnet=… ServerZone=… ServerImage=…"
        ),
        Provider::Gcp => "Save it as main.tf in a folder of its own, and run there:\n  terraform \
                          init && terraform apply -var project=PROJECT"
            .to_owned(),
        Provider::Azure => format!(
            "Save it as main.bicep, and run:\n  az group create --name {cluster} --location \
             {region}\n  az deployment group create --resource-group {cluster} --template-file \
             main.bicep --parameters sshPublicKey=@KEY.pub"
        ),
    };
    format!("{commands}\nThen upload the program and connect, as docs/reference/up.md says.")
}
