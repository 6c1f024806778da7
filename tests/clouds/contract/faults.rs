//! What holds when a cloud refuses, stalls or loses its replies.

use serde_json::json;

use super::{
    Rig,
    any::{repeat_until_done, run_lifecycle},
};
use crate::{
    adapter::{attach, delete_node, delete_volume, kind},
    common::wait::wait_until,
};

const CHANGES: [&str; 7] =
    ["launch", "create-volume", "attach", "enlarge", "detach", "delete-volume", "delete-node"];

pub(crate) fn lost_replies_change_nothing_twice(rig: &mut Rig) {
    CHANGES.iter().for_each(|verb| rig.mock().inject(verb, "lost-reply", 1));
    run_lifecycle(rig, repeat_until_done);
}

pub(crate) fn a_launch_cut_off_by_a_crash_is_finished_by_its_repeat(rig: &mut Rig) {
    let request = rig.launch_with_volumes(1);
    rig.mock().send("set", json!({"delay": 600}));
    rig.adapter.send(&request);
    wait_until("the launch to begin", || {
        rig.mock().requests().iter().any(|seen| CHANGES.contains(&seen.verb.as_str()))
    });
    rig.restart(&[]);
    rig.mock().send("set", json!({"delay": 0}));
    rig.mock().advance(600);
    repeat_until_done(rig, &request);
    rig.assert_holds(&[1], &[1, 2]);
}

/// The step forgets a launch that is refused outright, so the adapter must clean up after it.
pub(crate) fn refused_launches_are_typed_by_cure_and_leave_nothing(rig: &mut Rig) {
    for (refusal, node) in ["capacity", "quota", "invalid"].into_iter().zip(1..) {
        rig.mock().inject("launch", refusal, 100);
        let answer = rig.adapter.ask(&rig.launch_with_volumes(node));
        assert_eq!(kind(&answer), refusal, "{answer:?}");
        rig.mock().clear_faults();
        rig.assert_holds(&[], &[]);
    }
    rig.adapter.ok(&rig.launch(4));
}

pub(crate) fn throttling_and_server_errors_are_retried(rig: &mut Rig) {
    for refusal in ["throttled", "server-error"] {
        rig.mock().inject("launch", refusal, 1);
    }
    rig.mock().inject("poll", "server-error", 1);
    rig.mock().inject("attach", "throttled", 1);
    rig.mock().inject("delete-node", "server-error", 1);
    run_lifecycle(rig, repeat_until_done);
}

pub(crate) fn endless_throttling_is_reported_as_such(rig: &mut Rig) {
    rig.mock().inject("launch", "throttled", 100);
    assert_eq!(kind(&rig.adapter.ask(&rig.launch(1))), "throttled");
    rig.mock().clear_faults();
    rig.adapter.ok(&rig.launch(1));
    rig.assert_holds(&[1], &[]);
}

/// `invalid` would rule the node type out permanently, and `not_found` or an empty listing would
/// forget a node.
pub(crate) fn bad_credentials_rule_out_no_type_and_lose_no_node(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    for refusal in ["denied", "expired"] {
        rig.mock().inject("any", refusal, 1000);
        let requests = [rig.launch(2), delete_node(1), delete_volume(1), json!({"method": "list"})];
        let answers = rig.adapter.together(&requests);
        assert!(answers.iter().all(|answer| kind(answer) == "denied"), "{answers:?}");
        rig.mock().clear_faults();
        rig.assert_holds(&[1], &[1, 2]);
    }
    rig.adapter.ok(&rig.launch(2));
}

pub(crate) fn a_refused_attachment_is_not_leaked(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch(1));
    rig.mock().inject("create-volume", "quota", 100);
    assert_eq!(kind(&rig.adapter.ask(&attach(1, 1, 32))), "quota");
    rig.mock().clear_faults();
    // The step repeats this request unchanged, so the cloud must not replay its earlier refusal.
    rig.adapter.ok(&attach(1, 1, 32));
    rig.mock().inject("attach", "invalid", 100);
    assert_eq!(kind(&rig.adapter.ask(&attach(1, 2, 32))), "invalid");
    rig.mock().clear_faults();
    rig.delete(&delete_volume(2));
    rig.assert_holds(&[1], &[1]);
}
