//! The template, as cfn-lint and the mock's IAM read it.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::account::outcome;
use crate::{
    adapter::{SPOT, attach, delete_node, delete_volume, enlarge, with},
    aws::{assert_refused, documented_policy, rig_with, set, unused},
    contract::Rig,
    mock::{isolate, python},
};

const CLUSTER: &str = "snugfit-main";
/// What CloudFormation would put for each reference, in the mock's account.
const VALUES: [(&str, &str); 9] = [
    ("AWS::Partition", "aws"),
    ("AWS::Region", "eu-west-1"),
    ("AWS::AccountId", "123456789012"),
    ("AWS::StackName", CLUSTER),
    ("NodeGroup", "sg-0000000a"),
    ("NodeRole.Arn", "arn:aws:iam::123456789012:role/snugfit-node"),
    ("StateDisk", "vol-state"),
    ("SetupBucket", "setup"),
    ("WorkBucket", "work"),
];

fn rig() -> Rig {
    rig_with(&[&format!("cluster.name={CLUSTER}"), "cloud.aws.public_ip=true"])
}

fn template() -> Value {
    let line = "up --cloud aws --region eu-west-1 --allow-from 203.0.113.0/24,198.51.100.7 --print-template";
    let home = TempDir::new().expect("a folder");
    let mut command = Command::new(env!("CARGO_BIN_EXE_snugfit"));
    outcome(command.env_clear().env("HOME", home.path()).args(line.split(' '))).json()
}

fn resolved(value: &Value) -> Value {
    let filled = |text: String| -> Value {
        let fill =
            |text: String, (name, it): &(&str, &str)| text.replace(&format!("${{{name}}}"), it);
        let text = VALUES.iter().fold(text, fill);
        assert!(!text.contains("${"), "{text}");
        text.into()
    };
    match value {
        Value::Array(items) => items.iter().map(resolved).collect(),
        Value::Object(fields) => {
            match (&value["Fn::Sub"], &value["Ref"], &value["Fn::GetAtt"][0]) {
                (Value::String(text), ..) => filled(text.clone()),
                (_, Value::String(name), _) => filled(format!("${{{name}}}")),
                (.., Value::String(name)) => filled(format!("${{{name}.Arn}}")),
                _ => fields.iter().map(|(key, it)| (key.clone(), resolved(it))).collect(),
            }
        }
        _ => value.clone(),
    }
}

/// The statements of the role's policies whose names `is_wanted` accepts, as one policy.
fn policy_of(template: &Value, role: &str, is_wanted: fn(&Value) -> bool) -> Value {
    let policies =
        template["Resources"][role]["Properties"]["Policies"].as_array().expect("a list");
    let wanted = policies.iter().filter(|it| is_wanted(&it["PolicyName"]));
    let statements =
        wanted.flat_map(|it| it["PolicyDocument"]["Statement"].as_array().expect("a list"));
    json!({"Statement": statements.map(resolved).collect::<Value>()})
}

#[test]
#[ignore = "needs root and Python"]
fn the_servers_role_allows_the_adapters_calls_and_needs_each_permission() {
    let mut rig = rig();
    let template = template();
    let whole = policy_of(&template, "ServerRole", |_| true);
    let enforce = |rig: &Rig, policy: &Value| {
        rig.mock().send("policy", json!({"of": "user", "policy": policy}));
    };
    enforce(&rig, &whole);
    rig.adapter.ok(&with(rig.launch_with_volumes(1), json!({"market": SPOT})));
    for (action, request) in [
        ("ec2:CreateVolume", attach(1, 3, 32)),
        ("ec2:ModifyVolume", enlarge(3, 64)),
        ("ec2:DeleteVolume", delete_volume(3)),
        ("ec2:TerminateInstances", delete_node(1)),
        ("pricing:GetProducts", json!({"method": "prices"})),
        ("iam:PassRole", rig.launch(2)),
    ] {
        let lacking = whole.to_string().replace(&format!("\"{action}\""), "\"none:Nothing\"");
        enforce(&rig, &lacking.parse().unwrap());
        assert_refused(rig.adapter.ask(&request), "denied", action);
        enforce(&rig, &whole);
        rig.adapter.ok(&request);
    }
    assert_eq!(unused(&rig, &policy_of(&template, "ServerRole", |it| it == "fleet")), [""; 0]);

    for settings in
        [["cluster.name=other"; 2], ["cluster.name=snugfit-main", "cloud.aws.security_groups=[]"]]
    {
        set(&mut rig, &settings);
        assert_refused(rig.adapter.ask(&rig.launch(3)), "denied", "ec2:RunInstances");
    }
}

#[test]
#[ignore = "needs root and Python"]
fn only_the_user_can_replace_the_program_and_no_node_can_read_the_token() {
    let rig = rig();
    let template = template();
    let allows = |role: &str, action: &str, resource: &str| {
        let need = json!([action, resource, {"aws:ResourceTag/snugfit-installation": [CLUSTER]}]);
        let question = json!({"policy": policy_of(&template, role, |_| true), "need": need});
        !rig.mock().query::<Vec<String>>("granting", question).is_empty()
    };
    let ec2 = "arn:aws:ec2:eu-west-1:123456789012";
    for (action, resource, server, node) in [
        ("s3:GetObject", "arn:aws:s3:::setup/release/snugfit", true, false),
        ("s3:PutObject", "arn:aws:s3:::setup/release/snugfit", false, false),
        ("s3:GetObject", "arn:aws:s3:::setup/server/token", true, false),
        ("s3:PutObject", "arn:aws:s3:::setup/server/ca.pem", true, false),
        ("s3:PutObject", "arn:aws:s3:::work/a/b", false, true),
        ("s3:ListBucket", "arn:aws:s3:::work", false, true),
        ("ec2:AttachVolume", &format!("{ec2}:volume/vol-state"), true, false),
        ("ec2:AttachVolume", &format!("{ec2}:instance/i-server"), true, false),
        ("ec2:DeleteVolume", &format!("{ec2}:volume/vol-state"), false, false),
        ("ec2:TerminateInstances", &format!("{ec2}:instance/i-server"), false, false),
    ] {
        let allowed = ["ServerRole", "NodeRole"].map(|role| allows(role, action, resource));
        assert_eq!(allowed, [server, node], "{action} on {resource}");
    }

    // The template narrows the documented policy to its own region, nodes and security group.
    let fleet = policy_of(&template, "ServerRole", |it| it == "fleet")["Statement"].to_string();
    let widened =
        fleet.replace("eu-west-1", "*").replace("sg-0000000a", "*").replace(CLUSTER, "lab");
    assert_eq!(widened, documented_policy("The server's policy")["Statement"].to_string());
}

#[test]
#[ignore = "needs root, Python and cfn-lint"]
fn the_template_passes_cfn_lint() {
    isolate();
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("template.json");
    let text = format!("{:#}", template());
    assert!(!text.contains("\"UpdatePolicy\""), "an update would replace the server's machine");
    assert!(text.len() < 51_200, "CloudFormation takes no longer body");
    fs::write(&file, text).unwrap();
    let mut lint = python();
    lint.args(["-c", "from cfnlint.runner import main; main()", "--regions", "eu-west-1", "--"]);
    let linted = outcome(lint.arg(file));
    assert_eq!((linted.status, &*linted.out), (Some(0), ""), "{}", linted.err);
}
