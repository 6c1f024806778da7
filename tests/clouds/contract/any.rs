//! What holds for every cloud, the local one included.

use serde_json::Value;

use super::Rig;
use crate::adapter::{attach, delete_node, delete_volume, enlarge, kind, launch};

pub(crate) fn a_node_comes_with_its_scratch_and_swap_and_goes_with_all_its_volumes(rig: &mut Rig) {
    rig.assert_holds(&[], &[]);
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&rig.launch(2));
    rig.adapter.ok(&attach(1, 3, 32));
    rig.adapter.ok(&attach(2, 4, 32));
    rig.assert_holds(&[1, 2], &[1, 2, 3, 4]);
    rig.adapter.ok(&delete_node(1));
    rig.assert_holds(&[2], &[4]);
    rig.adapter.ok(&delete_node(2));
    rig.assert_holds(&[], &[]);
}

/// Takes a node through its lifecycle, making each change with `make`.
pub(super) fn run_lifecycle(rig: &mut Rig, mut make: impl FnMut(&mut Rig, &Value)) {
    make(rig, &rig.launch_with_volumes(1));
    rig.assert_holds(&[1], &[1, 2]);
    make(rig, &attach(1, 3, 32));
    rig.assert_holds(&[1], &[1, 2, 3]);
    if rig.can_enlarge() {
        make(rig, &enlarge(3, 64));
        rig.assert_size(3, 64);
    }
    make(rig, &delete_volume(3));
    rig.assert_holds(&[1], &[1, 2]);
    make(rig, &delete_node(1));
    rig.assert_holds(&[], &[]);
}

/// Repeats the request until its outcome is known, and asserts that it succeeded.
#[track_caller]
pub(super) fn repeat_until_done(rig: &mut Rig, request: &Value) {
    if request["method"].as_str().is_some_and(|method| method.starts_with("delete")) {
        rig.delete(request);
    } else {
        assert_eq!(rig.adapter.settle(request), Ok(Value::Null), "{request}");
    }
}

pub(crate) fn repeats_change_nothing(rig: &mut Rig) {
    run_lifecycle(rig, |rig, request| (0..3).for_each(|_| repeat_until_done(rig, request)));
}

pub(crate) fn concurrent_repeats_change_nothing(rig: &mut Rig) {
    run_lifecycle(rig, |rig, request| {
        let is_deletion = request["method"].as_str().is_some_and(|name| name.starts_with("delete"));
        for answer in rig.adapter.together(&[request.clone(), request.clone(), request.clone()]) {
            let is_harmless = matches!(kind(&answer), "ok" | "throttled" | "outcome_unknown");
            let is_gone = is_deletion && kind(&answer) == "not_found";
            assert!(is_harmless || is_gone, "{request}: {answer:?}");
        }
        repeat_until_done(rig, request);
    });
}

pub(crate) fn volumes_are_attached_to_one_node_at_once(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch(1));
    let requests = [1, 2, 3].map(|id| attach(1, id, 32));
    for (request, answer) in requests.iter().zip(rig.adapter.together(&requests)) {
        if matches!(kind(&answer), "throttled" | "outcome_unknown") {
            repeat_until_done(rig, request);
        } else {
            assert_eq!(answer, Ok(Value::Null));
        }
    }
    rig.assert_holds(&[1], &[1, 2, 3]);
    rig.adapter.ok(&delete_node(1));
    rig.assert_holds(&[], &[]);
}

pub(crate) fn a_volume_is_enlarged_or_that_is_unsupported(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    let (expected, gib) = if rig.can_enlarge() { ("ok", 256) } else { ("unsupported", 128) };
    assert_eq!(kind(&rig.adapter.ask(&enlarge(1, 256))), expected);
    // A late repeat of an earlier enlargement shrinks nothing.
    assert_eq!(kind(&rig.adapter.ask(&enlarge(1, 192))), expected);
    rig.assert_size(1, gib);
    rig.assert_size(2, 16);
}

pub(crate) fn a_deleted_volume_leaves_its_node_and_the_others(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&attach(1, 3, 32));
    rig.adapter.ok(&delete_volume(1));
    rig.assert_holds(&[1], &[2, 3]);
    rig.adapter.ok(&attach(1, 4, 32));
    rig.assert_holds(&[1], &[2, 3, 4]);
}

pub(crate) fn deleting_what_is_gone_succeeds(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    for request in [delete_node(7), delete_volume(7), delete_node(1), delete_volume(1)] {
        rig.delete(&request);
    }
    rig.assert_holds(&[], &[]);
}

pub(crate) fn what_is_gone_is_not_found(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.adapter.ok(&delete_node(1));
    assert_eq!(kind(&rig.adapter.ask(&attach(1, 3, 32))), "not_found");
    let expected = if rig.can_enlarge() { "not_found" } else { "unsupported" };
    assert_eq!(kind(&rig.adapter.ask(&enlarge(1, 256))), expected);
    rig.assert_holds(&[], &[]);
}

pub(crate) fn an_unknown_node_type_is_invalid(rig: &mut Rig) {
    let refusal = rig.adapter.ask(&launch(1, "no-such-type")).expect_err("a refusal");
    assert_eq!(refusal.kind, "invalid");
    assert!(refusal.message.contains("no-such-type"), "{refusal:?}");
    rig.assert_holds(&[], &[]);
}
