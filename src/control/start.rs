//! Starts that meet a fault which may pass. It costs the task time, and only a lasting one fails it.

use std::time::Duration;

use super::{State, Timer, ledger::Stage, retry::MOST_LOSSES};
use crate::{
    model::{EventKind, NodeId, Outcome, TaskId},
    units::Elapsed,
};

const REPEAT_AFTER: Duration = Duration::from_secs(2);
/// A start that is deferred for this long counts as one that failed.
const LONGEST_DEFERRAL: Duration = Duration::from_mins(10);
/// From this many failed starts on, the node may be at fault, and is replaced.
const FAILURES_ON_ONE_NODE: u32 = 3;

impl State {
    pub(super) fn on_start_deferred(&mut self, task: TaskId, reason: &str) {
        let since = *self.deferred_starts.entry(task).or_insert(self.now);
        // An attempt that an earlier server started may still be running, so it is not given up.
        let is_unstarted = self.placement(task).is_some_and(|it| it.stage == Stage::Starting);
        if is_unstarted && self.now >= since + LONGEST_DEFERRAL {
            let reason = format!("{reason}, for {}", Elapsed(LONGEST_DEFERRAL));
            return self.end_attempt(task, Outcome::StartFailed(reason), Default::default());
        }
        let message = format!("its start is put off, and will be tried again: {reason}");
        self.report_once(EventKind::TaskWaiting, Some(task), &message.into());
        self.set_timer(self.now + REPEAT_AFTER, Timer::Start(task));
    }

    pub(super) fn retry_start(&mut self, task: TaskId, node: NodeId, reason: &str) {
        // A disk that was only learned may be what it cannot start on.
        self.undo_learned_disk(task);
        let Some(record) = self.ledger.tasks.get_mut(&task) else { return };
        record.losses += 1;
        let failures = record.losses;
        if failures >= MOST_LOSSES {
            return self.fail(task, format!("could not be started in {failures} tries: {reason}"));
        }
        if failures >= FAILURES_ON_ONE_NODE {
            self.close(node);
        }
        let message = format!("could not be started on {node}: {reason}; trying again");
        self.report(EventKind::TaskRetried, Some(node), Some(task), message);
        self.enqueue(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        catalog::{Catalog, EngineKind, NodeType},
        control::step,
        model::{Action, Attempt, CloudCall, Fact, Submission, TaskState},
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
        let mut facts =
            vec![Fact::Submitted(Submission { task, kind, request, declares_disk: true })];
        let mut last = None;
        for second in 0..2 * 3600 {
            for action in step(&mut state, std::mem::take(&mut facts), Duration::from_secs(second))
            {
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
        assert_eq!(state.tally().nodes, 0);
    }
}
