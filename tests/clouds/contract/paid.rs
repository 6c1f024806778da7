//! What holds for a cloud that bills, judged by what its mock ends up with.

use serde_json::{Value, json};

use super::{
    Rig,
    any::{repeat_until_done, run_lifecycle},
};
use crate::adapter::{
    SPOT, attach, delete_node, delete_volume, enlarge, kind, launch, locate, scratch, with,
};

const DAY: u64 = 24 * 3600;

pub(crate) fn a_launch_is_tagged_sized_and_scripted_as_asked(rig: &mut Rig) {
    let script = "#!/bin/sh\necho '{node}' \"é & <a+b=c>\"\n";
    let (name, tags) = ("cluster.name=lab", r#"cloud.tags={team="rna"}"#);
    rig.restart(&["--set", name, "--set", tags, "--boot-script", script]);
    rig.adapter.ok(&rig.launch_with_volumes(7));
    rig.adapter.ok(&attach(7, 3, 32));
    let node = rig.node(7);
    assert_eq!((&node.node_type, node.is_spot), (&rig.sample.x86_type, false));
    assert_eq!(node.script, script.replace("{node}", "n7"));
    let volumes = [1, 2, 3].map(|id| rig.volume(id));
    assert_eq!(volumes.each_ref().map(|volume| volume.size_gib), [128, 16, 32]);
    for tags in volumes.iter().map(|volume| &volume.tags).chain([&node.tags]) {
        assert_eq!((&*tags["snugfit-cluster"], &*tags["team"]), ("lab", "rna"));
    }
    for volume in rig.mock().state().volumes {
        assert!(volume.goes_with_node && volume.node.as_ref() == Some(&node.name), "{volume:?}");
    }
}

pub(crate) fn spot_nodes_other_zones_and_both_architectures_are_launched(rig: &mut Rig) {
    let zones = rig.adapter.ok(&json!({"method": "zones"}));
    assert!(zones[1].is_string(), "the mock is to be set up with two zones or more: {zones}");
    rig.adapter.ok(&with(rig.launch(1), json!({"zone": zones[0], "market": SPOT})));
    rig.adapter.ok(&with(launch(2, &rig.sample.arm_type), json!({"zone": zones[1]})));
    rig.adapter.ok(&attach(2, 1, 32));
    let (spot, arm) = (rig.node(1), rig.node(2));
    assert_eq!((spot.is_spot, arm.is_spot), (true, false));
    assert_eq!(arm.node_type, rig.sample.arm_type);
    assert!(spot.zone != arm.zone && spot.image != arm.image, "{spot:?} {arm:?}");
    rig.assert_holds(&[1, 2], &[1]);
    rig.adapter.ok(&delete_node(2));
    rig.assert_holds(&[1], &[]);
}

pub(crate) fn repeats_from_a_new_process_change_nothing(rig: &mut Rig) {
    run_lifecycle(rig, |rig, request| {
        repeat_until_done(rig, request);
        rig.restart(&[]);
        repeat_until_done(rig, request);
    });
}

/// `snugfit down` relies on this.
pub(crate) fn a_new_state_folder_finds_and_deletes_what_the_cluster_left(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&attach(1, 3, 32));
    rig.restart(&["--store-id", "other1"]);
    rig.assert_holds(&[1], &[1, 2, 3]);
    rig.adapter.ok(&delete_volume(3));
    rig.adapter.ok(&delete_node(1));
    rig.assert_holds(&[], &[]);
}

pub(crate) fn a_server_counts_and_spares_what_another_state_folder_made(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    let theirs = rig.mock().state();
    rig.restart(&["--store-id", "other1", "--spare-others"]);
    assert_eq!(rig.adapter.list(), (vec![], vec![]));
    assert_eq!(rig.adapter.ok(&json!({"method": "list"}))["spared"], 4);
    rig.delete(&delete_volume(1));
    rig.delete(&delete_node(1));
    assert_eq!(rig.mock().state(), theirs);

    rig.adapter.ok(&rig.launch_with_volumes(1));
    assert_eq!(rig.adapter.list(), (vec![1], vec![1, 2]));
    rig.adapter.ok(&delete_node(1));
    assert_eq!(rig.mock().state(), theirs);
}

pub(crate) fn ids_start_again_with_a_new_state_folder(rig: &mut Rig) {
    for store in ["first1", "second"] {
        rig.restart(&["--store-id", store]);
        rig.adapter.ok(&rig.launch_with_volumes(1));
        rig.adapter.ok(&attach(1, 3, 32));
        rig.assert_holds(&[1], &[1, 2, 3]);
        rig.adapter.ok(&delete_node(1));
    }
}

pub(crate) fn listings_are_paged_and_may_lag(rig: &mut Rig) {
    rig.mock().send("set", json!({"page_size": 2, "lag": 100}));
    let ids = [1, 2, 3, 4, 5];
    let requests = ids.map(|id| with(rig.launch(id), scratch(id, 32)));
    for _ in 0..2 {
        let answers = rig.adapter.together(&requests);
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    }
    rig.mock().advance(101);
    rig.assert_holds(&ids, &ids);
}

/// The node's boot disk is still listed, and must not be mistaken for an orphan.
pub(crate) fn a_node_that_a_listing_misses_is_deleted_whole_or_not_at_all(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch(1));
    rig.mock().send("miss", json!({"node": "n1"}));
    let before = rig.mock().state();
    rig.restart(&["--store-id", "other1"]);
    rig.delete(&delete_node(1));
    assert!([before, Default::default()].contains(&rig.mock().state()));
}

pub(crate) fn another_clusters_resources_are_untouched(rig: &mut Rig) {
    resources_are_untouched(rig, json!({"snugfit-cluster": "default-2"}));
}

pub(crate) fn untagged_resources_are_untouched(rig: &mut Rig) {
    resources_are_untouched(rig, json!({"snugfit-cluster": null, "snugfit-id": null}));
}

/// The adapter creates the resources, which are then retagged, so they have exactly the names that
/// it would use.
fn resources_are_untouched(rig: &mut Rig, tags: Value) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.mock().send("retag", tags);
    rig.restart(&[]);
    let before = rig.mock().state();
    assert_eq!(rig.adapter.list(), (vec![], vec![]));
    for request in [attach(1, 3, 32), enlarge(1, 256), locate(1, 1)] {
        let answer = rig.adapter.ask(&request);
        assert!(answer.is_err(), "{request}: {answer:?}");
    }
    for request in [rig.launch_with_volumes(1), delete_volume(1), delete_node(1)] {
        let _ = rig.adapter.ask(&request);
    }
    assert_eq!(rig.mock().state(), before);
}

pub(crate) fn volumes_are_located_as_the_guest_knows_them(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&attach(1, 3, 32));
    rig.restart(&[]);
    let devices = [1, 2, 3].map(|id| rig.adapter.ok(&locate(1, id)));
    assert_eq!(devices, [1, 2, 3].map(|id| rig.volume(id).device));
    assert!(devices[0] != devices[1] && devices[1] != devices[2] && devices[0] != devices[2]);
    assert!(rig.adapter.ask(&locate(1, 9)).is_err());
}

pub(crate) fn enlarging_past_the_daily_limit_is_unsupported_until_the_limit_resets(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    let allowed = rig.sample.enlargements.unwrap_or(6);
    for count in 1..=allowed {
        rig.adapter.ok(&enlarge(1, 128 + count));
        rig.mock().advance(3600);
    }
    let beyond = if rig.sample.enlargements.is_some() { "unsupported" } else { "ok" };
    assert_eq!(kind(&rig.adapter.ask(&enlarge(1, 256))), beyond);
    rig.mock().advance(DAY);
    assert_eq!(rig.adapter.ask(&enlarge(1, 256)).is_ok(), rig.can_enlarge());
    rig.assert_size(1, if rig.can_enlarge() { 256 } else { 128 });
}

pub(crate) fn a_volume_past_the_attachment_limit_is_refused_and_not_leaked(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch(1));
    let (ids, beyond): (Vec<u64>, _) = ((1..=rig.sample.max_volumes).collect(), 999);
    ids.iter().for_each(|&id| repeat_until_done(rig, &attach(1, id, 32)));
    let answer = rig.adapter.ask(&attach(1, beyond, 32));
    assert!(matches!(kind(&answer), "invalid" | "unsupported"), "{answer:?}");
    rig.delete(&delete_volume(beyond));
    rig.assert_holds(&[1], &ids);
}

pub(crate) fn a_preempted_node_leaves_nothing(rig: &mut Rig) {
    rig.adapter.ok(&with(rig.launch_with_volumes(1), json!({"market": SPOT})));
    rig.adapter.ok(&attach(1, 3, 32));
    rig.mock().send("destroy", json!({"node": "n1"}));
    rig.assert_holds(&[], &[]);
    assert_eq!(kind(&rig.adapter.ask(&attach(1, 4, 32))), "not_found");
    rig.delete(&delete_volume(4));
    rig.delete(&delete_node(1));
    rig.assert_holds(&[], &[]);
}

/// A stopped node's disks are still billed. So the listing must either delete the node, or include
/// it for the sweep to delete.
pub(crate) fn a_stopped_node_is_not_left_to_bill(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.mock().send("stop", json!({"node": "n1"}));
    for node in rig.adapter.list().0 {
        rig.delete(&delete_node(node));
    }
    rig.assert_holds(&[], &[]);
}

pub(crate) fn slow_changes_are_waited_for(rig: &mut Rig) {
    // Time is the input here: no change is finished when it is accepted.
    rig.mock().send("set", json!({"delay": 0.15}));
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&attach(1, 3, 32));
    let attached = rig.volume(3);
    assert!(attached.goes_with_node && attached.node == Some(rig.node(1).name), "{attached:?}");
    if rig.can_enlarge() {
        rig.adapter.ok(&enlarge(3, 64));
        rig.assert_size(3, 64);
    }
    rig.adapter.ok(&delete_volume(3));
    rig.adapter.ok(&delete_node(1));
    // The adapter need not wait for a deletion that the cloud has accepted.
    rig.mock().advance(600);
    rig.assert_holds(&[], &[]);
}

pub(crate) fn a_guest_sees_its_spot_notice(rig: &mut Rig) {
    rig.adapter.ok(&with(rig.launch(1), json!({"market": SPOT})));
    rig.mock().send("guest", json!({"node": "n1"}));
    let request = json!({"method": "is_interrupted"});
    assert_eq!(rig.adapter.ok(&request), false);
    rig.mock().send("interrupt", json!({"node": "n1"}));
    assert_eq!(rig.adapter.ok(&request), true);
}
