//! Each cloud's template as one file, made from the parts in dist.

use serde_json::{Value, json};

use super::{AddressRange, Name};
use crate::catalog::Provider;

pub(crate) const SERVER_PORT: u16 = 8000;
const FIRST_BOOT: &str = include_str!("../../../dist/server/first-boot.sh");

/// CloudFormation's JSON, Terraform or Bicep. The region must have only letters, digits and hyphens.
pub(crate) fn template(
    provider: Provider,
    region: &str,
    name: &Name,
    allow_from: &[AddressRange],
) -> String {
    let ranges: Vec<String> = allow_from.iter().map(ToString::to_string).collect();
    match provider {
        Provider::Aws => cloudformation(&ranges),
        Provider::Gcp => terraform(region, name, &ranges.join(",")),
        Provider::Azure => bicep(region, name, &ranges.join(",")),
    }
}

/// CloudFormation has no loops, so the rules for the ranges are written out here.
fn cloudformation(ranges: &[String]) -> String {
    let template = serde_json::from_str(include_str!("../../../dist/aws/template.json"));
    let mut template: Value = template.expect("the template is JSON");
    let rule = |range, port| json!({"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "CidrIp": range});
    let resources = &mut template["Resources"];
    resources["ServerGroup"]["Properties"]["SecurityGroupIngress"] =
        ranges.iter().map(|range| rule(range, SERVER_PORT)).collect();
    for range in ranges {
        let mut ssh = rule(range, 22);
        ssh["GroupId"] = json!({"Ref": "ServerGroup"});
        resources[format!("SshFrom{}", range.replace(['.', '/'], "x"))] = json!({
            "Type": "AWS::EC2::SecurityGroupIngress", "Condition": "HasKeyPair", "Properties": ssh,
        });
    }
    template["Outputs"]["AllowFrom"] = json!({"Value": ranges.join(",")});

    let lines =
        "/Resources/ServerTemplate/Properties/LaunchTemplateData/UserData/Fn::Base64/Fn::Join/1";
    let lines = template.pointer_mut(lines).and_then(Value::as_array_mut).expect("user data");
    let scripts = [include_str!("../../../dist/aws/cloud.sh"), FIRST_BOOT];
    lines.extend(scripts.iter().flat_map(|script| script.split('\n')).map(Value::from));
    format!("{template:#}\n")
}

fn terraform(region: &str, name: &Name, ranges: &str) -> String {
    let literal = |script: &str| {
        format!("<<SCRIPT\n{}SCRIPT\n    ,", script.replace("${", "$${").replace("%{", "%%{"))
    };
    let default = |variable: &str, value: &str| {
        let head = format!("variable \"{variable}\" {{\n");
        (head.clone(), format!("{head}  default = \"{value}\"\n\n"))
    };
    let own_script = include_str!("../../../dist/gcp/cloud.sh");
    filled(
        include_str!("../../../dist/gcp/main.tf"),
        [
            default("region", region),
            default("allow_from", ranges),
            ("default = \"main\"".into(), format!("default = \"{name}\"")),
            ("file(\"${path.module}/cloud.sh\"),".into(), literal(own_script)),
            ("file(\"${path.module}/../server/first-boot.sh\"),".into(), literal(FIRST_BOOT)),
        ],
    )
}

fn bicep(region: &str, name: &Name, ranges: &str) -> String {
    let literal = |script: &str| format!("'''\n{script}'''");
    let default = |parameter: &str, value: &str| {
        (format!("param {parameter} string\n"), format!("param {parameter} string = '{value}'\n"))
    };
    let own_script = include_str!("../../../dist/azure/cloud.sh");
    filled(
        include_str!("../../../dist/azure/main.bicep"),
        [
            default("region", region),
            default("allowFrom", ranges),
            ("string = 'main'".into(), format!("string = '{name}'")),
            ("loadTextContent('cloud.sh')".into(), literal(own_script)),
            ("loadTextContent('../server/first-boot.sh')".into(), literal(FIRST_BOOT)),
        ],
    )
}

fn filled(template: &str, replacements: [(String, String); 5]) -> String {
    replacements.iter().fold(template.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "the template lacks {old}");
        text.replacen(old, new, 1)
    })
}
