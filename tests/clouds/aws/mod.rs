//! The AWS adapter. The mock compares every request, and its signature, with what botocore would
//! send.

mod checks;
mod guest;
mod installation;
mod launches;
mod moto;
mod prices;
mod volumes;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{adapter::Answer, contract::Rig};

crate::contract::paid_suite!("aws");

const PAGE: &str = include_str!("../../../docs/reference/aws.md");

/// A rig whose adapter has these settings besides the mock's.
fn rig_with(settings: &[&str]) -> Rig {
    let mut rig = Rig::paid("aws");
    set(&mut rig, settings);
    rig
}

fn set(rig: &mut Rig, settings: &[&str]) {
    rig.restart(&settings.iter().flat_map(|&setting| ["--set", setting]).collect::<Vec<_>>());
}

/// The parameters of each call of `action`, as botocore names them.
fn calls(rig: &Rig, action: &str) -> Vec<Value> {
    rig.mock().query("calls", json!({"action": action}))
}

#[track_caller]
fn assert_refused(answer: Answer, kind: &str, words: &str) {
    let refusal = answer.expect_err("a refusal");
    assert!(refusal.kind == kind && refusal.message.contains(words), "{refusal:?}");
}

/// The first block of code in that section of the page.
fn documented(heading: &str) -> &'static str {
    let (_, section) = PAGE.split_once(&format!("\n## {heading}\n")).expect("the heading");
    let block = section.split("```").nth(1).expect("a block");
    block.split_once('\n').expect("its language").1
}

fn documented_policy(heading: &str) -> Value {
    serde_json::from_str(documented(heading)).expect("JSON")
}

/// Each `Sid Action` of the policy that no call has needed.
fn unused(rig: &Rig, policy: &Value) -> Vec<String> {
    let used: BTreeSet<String> = rig.mock().query("grants", json!({}));
    let text = |value: &Value| value.as_str().expect("text").to_owned();
    let statements = policy["Statement"].as_array().expect("statements").iter();
    let granted = statements.flat_map(|statement| {
        let one = std::slice::from_ref(&statement["Action"]);
        let actions = statement["Action"].as_array().map_or(one, Vec::as_slice).iter();
        actions.map(move |action| format!("{} {}", text(&statement["Sid"]), text(action)))
    });
    granted.filter(|grant| !used.contains(grant)).collect()
}
