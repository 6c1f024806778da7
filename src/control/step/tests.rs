//! Cases that the simulator cannot produce.

use std::time::Duration;

use super::{attempts::MOST_LOSSES, step};
use crate::{
    catalog::{Catalog, EngineKind, NodeType},
    control::State,
    model::{Action, Attempt, CloudCall, Fact, Submission, TaskId, TaskState},
    plan::Policy,
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

#[test]
fn a_start_that_is_always_deferred_ends_its_task_with_the_reason_and_leaves_no_node() {
    let only = NodeType::new("only", Millicores::cpus(2), Bytes::gib(8), Dollars::new(100_000));
    let catalog = Catalog::new(vec![only]);
    let usable = catalog.usable_by_name("only", EngineKind::Local).unwrap();
    let mut state = State::new(&catalog, &Policy::default(), Default::default()).unwrap();
    let request = Request::new(Millicores::cpus(2), Bytes::gib(1), Bytes::ZERO);
    let (task, kind) = (TaskId(1), "any".into());
    let mut facts = vec![Fact::Submitted(Submission { task, kind, request, declares_disk: true })];
    let mut last = None;
    for second in 0..2 * 3600 {
        for action in step(&mut state, std::mem::take(&mut facts), Duration::from_secs(second)) {
            match action {
                Action::Start(start) => {
                    last = Some(start.attempt);
                    let reason = "no thread".to_owned();
                    facts.push(Fact::StartDeferred { attempt: start.attempt, reason });
                }
                Action::Call(call) => {
                    if let CloudCall::Launch(launch) = &call {
                        facts.push(Fact::Joined { node: launch.node, usable });
                    }
                    facts.push(Fact::Replied { call, result: Ok(()) });
                }
                Action::Close(node) => facts.push(Fact::Closed { node, is_empty: true }),
                _ => {}
            }
        }
    }
    assert_eq!(last, Some(Attempt { task, number: MOST_LOSSES }));
    let (end, reason) = state.status(task).unwrap();
    assert_eq!(end, TaskState::Failed);
    assert_eq!(&*reason.unwrap(), "could not be started in 10 tries: no thread, for 10m");
    assert_eq!(state.totals().nodes, 0);
}
