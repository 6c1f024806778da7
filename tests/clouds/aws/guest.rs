//! A standalone agent's calls, with the instance's role and the documented policy.

use serde_json::{Value, json};

use super::{assert_refused, calls, documented_policy, unused};
use crate::{
    adapter::{GIB, kind, launch, scratch, volume, with},
    contract::Rig,
};

const POLICY: &str = "A standalone agent's policy";

/// An instance with one data volume, tagged as by a launch template, and that volume's device.
fn machine(node_type: &str) -> (Rig, Value) {
    let mut rig = Rig::paid("aws");
    rig.adapter.ok(&with(launch(1, node_type), scratch(9, 100)));
    let device = rig.volume(9).device;
    rig.mock().send("guest", json!({"node": "n1"}));
    rig.mock().send("retag", json!({"snugfit-cluster": null, "snugfit-standalone": "default"}));
    rig.mock().send("policy", json!({"of": "role", "policy": documented_policy(POLICY)}));
    (rig, device)
}

fn attach(id: u64) -> Value {
    json!({"method": "guest_attach", "volume": volume(id, 32)})
}

fn enlarge(device: &Value, gib: u64) -> Value {
    json!({"method": "guest_enlarge", "device": device, "size": gib * GIB})
}

#[test]
#[ignore = "needs root and Python"]
fn a_machine_grows_its_own_disks_and_no_server_lists_them() {
    for node_type in ["m5.large", "m4.large"] {
        let (mut rig, first) = machine(node_type);
        rig.adapter.ok(&enlarge(&first, 150));
        let devices = [(); 2].map(|()| rig.adapter.ok(&attach(1)));
        let added = rig.volume(1);
        assert_eq!(devices, [added.device.clone(), added.device]);
        rig.adapter.ok(&enlarge(&devices[0], 64));
        assert_eq!([9, 1].map(|id| rig.volume(id).size_gib), [150, 64]);
        assert_eq!(calls(&rig, "CreateVolume")[0]["key"], "ASIDMOCKROLE");
        assert_eq!(rig.adapter.list(), (vec![], vec![]));
        rig.mock().send("destroy", json!({"node": "n1"}));
        rig.assert_holds(&[], &[]);
    }
}

#[test]
#[ignore = "needs root and Python"]
fn a_volume_that_would_outlive_the_machine_is_deleted_and_the_policy_has_no_unused_permission() {
    let (mut rig, first) = machine("m5.large");
    rig.adapter.ok(&enlarge(&first, 150));
    rig.adapter.ok(&attach(1));
    rig.mock().inject("other", "denied", 1);
    assert_refused(rig.adapter.ask(&attach(2)), "denied", "ec2:ModifyInstanceAttribute");
    assert_eq!(rig.mock().state().volumes.len(), 3);
    assert_eq!(unused(&rig, &documented_policy(POLICY)), [""; 0]);
}

#[test]
#[ignore = "needs root and Python"]
fn a_volume_is_attached_once_the_cause_of_many_refusals_is_fixed() {
    let (mut rig, _) = machine("m5.large");
    rig.mock().inject("attach", "denied", 4);
    for _ in 0..4 {
        assert_refused(rig.adapter.ask(&attach(1)), "denied", "ec2:AttachVolume");
    }
    rig.adapter.ok(&attach(1));
    assert_eq!(rig.mock().state().volumes.len(), 3);
}

#[test]
#[ignore = "needs root and Python"]
fn another_machines_volume_is_not_enlarged() {
    let (mut rig, _) = machine("m5.large");
    rig.adapter.ok(&with(rig.launch(2), scratch(2, 32)));
    assert_eq!(kind(&rig.adapter.ask(&enlarge(&rig.volume(2).device, 64))), "not_found");
}

#[test]
#[ignore = "needs root and Python"]
fn a_missing_role_is_named_and_a_short_lived_one_is_renewed() {
    let (mut rig, first) = machine("m5.large");
    rig.mock().send("role", json!({"lasts": null}));
    assert_eq!(rig.adapter.ok(&json!({"method": "is_interrupted"})), false);
    assert_refused(rig.adapter.ask(&attach(1)), "denied", "instance profile");

    let loads = |rig: &Rig| {
        rig.mock().requests().iter().filter(|it| it.target.ends_with("credentials/node")).count()
    };
    rig.mock().send("role", json!({"lasts": 120}));
    rig.adapter.ok(&enlarge(&first, 150));
    let before = loads(&rig);
    rig.mock().send("role", json!({"lasts": 3600}));
    rig.adapter.ok(&attach(1));
    assert_eq!(loads(&rig), before + 1);
}
