//! The phases of a run, as a state machine with no I/O and no clock: submit each task when it is
//! due, wait for all to end, shut down, and wait for the fleet to go.

use std::{iter, iter::Peekable, ops::ControlFlow, time::Duration};

use crate::model::{Fact, Submission, Totals};

/// How long a run that has shut down keeps trying to delete its nodes and volumes.
const TEARDOWN_TIMEOUT: Duration = Duration::from_mins(5);

type Arrivals<'a> = Box<dyn Iterator<Item = (Duration, Submission)> + 'a>;

pub(super) struct Lifecycle<'a> {
    arrivals: Peekable<Arrivals<'a>>,
    phase: Phase,
    is_stopping: bool,
    teardown_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Submitting,
    AllSubmitted,
    ShuttingDown { since: Duration },
}

impl<'a> Lifecycle<'a> {
    /// `arrivals` has each task with the time at which it is due, earliest first.
    pub(super) fn new(arrivals: impl Iterator<Item = (Duration, Submission)> + 'a) -> Self {
        let arrivals: Arrivals<'a> = Box::new(arrivals);
        Self {
            arrivals: arrivals.peekable(),
            phase: Phase::Submitting,
            is_stopping: false,
            teardown_timeout: TEARDOWN_TIMEOUT,
        }
    }

    /// When there is next something to do, even if nothing else happens.
    pub(super) fn wake_at(&mut self) -> Option<Duration> {
        match self.phase {
            Phase::ShuttingDown { since } => Some(since + self.teardown_timeout),
            _ if self.is_stopping => Some(Duration::ZERO),
            Phase::Submitting => self.arrivals.peek().map(|&(at, _)| at),
            Phase::AllSubmitted => None,
        }
    }

    /// The tasks to submit now. Once the run is stopping all are due, so that each is reported as
    /// canceled.
    pub(super) fn due_tasks(&mut self, now: Duration) -> impl Iterator<Item = Submission> {
        iter::from_fn(move || {
            let is_stopping = self.is_stopping;
            self.arrivals.next_if(|&(at, _)| at <= now || is_stopping).map(|(_, task)| task)
        })
    }

    /// Moves to the next phases, and returns the facts that must follow the tasks that were due.
    pub(super) fn advance(&mut self, now: Duration) -> Vec<Fact> {
        let mut facts = Vec::new();
        if self.phase == Phase::Submitting && self.arrivals.peek().is_none() {
            self.phase = Phase::AllSubmitted;
            facts.push(Fact::AllSubmitted);
        }
        if self.phase == Phase::AllSubmitted && self.is_stopping {
            self.phase = Phase::ShuttingDown { since: now };
            facts.push(Fact::ShutDown);
        }
        facts
    }

    /// Takes the totals after a step, and breaks once the run is over.
    pub(super) fn review(&mut self, totals: Totals, now: Duration) -> ControlFlow<()> {
        match self.phase {
            Phase::Submitting => {}
            Phase::AllSubmitted => self.is_stopping |= totals.waiting + totals.running == 0,
            Phase::ShuttingDown { .. } if !totals.has_fleet() && totals.running == 0 => {
                return ControlFlow::Break(());
            }
            Phase::ShuttingDown { .. } => {}
        }
        self.check_timeout(now)
    }

    /// Breaks once the run has waited long enough for its fleet to go.
    pub(super) fn check_timeout(&self, now: Duration) -> ControlFlow<()> {
        match self.phase {
            Phase::ShuttingDown { since } if now >= since + self.teardown_timeout => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    /// Whether every task has been submitted, and the run is only waiting for them to end.
    pub(super) fn is_waiting_for_tasks(&self) -> bool {
        self.phase == Phase::AllSubmitted && !self.is_stopping
    }

    /// Cancels every task, those that are not due yet included, and deletes the fleet.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Like [`Self::stop`], but submits no further task.
    pub(super) fn abort(&mut self) {
        let none: Arrivals<'a> = Box::new(iter::empty());
        self.arrivals = none.peekable();
        self.stop();
    }

    /// Ends the run as soon as it has shut down, whatever is left of the fleet.
    pub(super) fn skip_teardown(&mut self) {
        self.teardown_timeout = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::TaskId,
        task::Request,
        units::{Bytes, Millicores},
    };

    const EMPTY: Totals =
        Totals { waiting: 0, running: 0, ended: 0, nodes: 0, volumes: 0, cluster_jobs: 0 };
    const ONE_NODE: Totals = Totals { nodes: 1, ..EMPTY };

    fn at(second: u64) -> Duration {
        Duration::from_secs(second)
    }

    /// Each task's id is the second at which it is due.
    fn lifecycle(seconds: &[u64]) -> Lifecycle<'_> {
        Lifecycle::new(seconds.iter().map(|&second| {
            let request = Request::new(Millicores::cpus(1), Bytes::gib(1), Bytes::gib(1));
            let (task, kind) = (TaskId(second), "a".into());
            (at(second), Submission { task, kind, request, declares_disk: true })
        }))
    }

    fn due(run: &mut Lifecycle<'_>, second: u64) -> (Vec<u64>, Vec<Fact>) {
        let tasks = run.due_tasks(at(second)).map(|it| it.task.0).collect();
        (tasks, run.advance(at(second)))
    }

    #[test]
    fn a_run_submits_on_time_shuts_down_after_its_last_task_and_ends_with_its_fleet() {
        let mut run = lifecycle(&[0, 10]);
        assert_eq!(due(&mut run, 0), (vec![0], vec![]));
        assert!(run.review(EMPTY, at(5)).is_continue() && !run.is_waiting_for_tasks());
        assert_eq!((due(&mut run, 9), run.wake_at()), ((vec![], vec![]), Some(at(10))));
        assert_eq!(due(&mut run, 10), (vec![10], vec![Fact::AllSubmitted]));
        for busy in [Totals { waiting: 1, ..EMPTY }, Totals { running: 1, ..ONE_NODE }] {
            assert!(run.review(busy, at(11)).is_continue() && run.is_waiting_for_tasks());
            assert_eq!((due(&mut run, 11), run.wake_at()), ((vec![], vec![]), None));
        }

        assert!(run.review(ONE_NODE, at(20)).is_continue());
        assert_eq!(run.wake_at(), Some(Duration::ZERO));
        assert_eq!(due(&mut run, 20), (vec![], vec![Fact::ShutDown]));
        for left in [ONE_NODE, Totals { volumes: 1, ..EMPTY }, Totals { running: 1, ..EMPTY }] {
            assert!(run.review(left, at(21)).is_continue());
            assert_eq!(due(&mut run, 21), (vec![], vec![]));
        }
        assert!(run.review(EMPTY, at(22)).is_break());
    }

    #[test]
    fn stopping_submits_the_rest_to_be_canceled_and_aborting_does_not() {
        let (mut stopped, mut aborted) = (lifecycle(&[10, 20]), lifecycle(&[10, 20]));
        stopped.stop();
        aborted.abort();
        let facts = vec![Fact::AllSubmitted, Fact::ShutDown];
        assert_eq!(due(&mut stopped, 1), (vec![10, 20], facts.clone()));
        assert_eq!(due(&mut aborted, 1), (vec![], facts));
    }

    #[test]
    fn a_fleet_that_does_not_go_is_given_up_five_minutes_after_the_shutdown() {
        let mut run = lifecycle(&[0]);
        run.stop();
        due(&mut run, 100);
        run.stop();
        assert_eq!((due(&mut run, 200), run.wake_at()), ((vec![], vec![]), Some(at(400))));
        assert!(run.review(ONE_NODE, at(399)).is_continue());
        assert!(run.review(ONE_NODE, at(400)).is_break());
    }

    #[test]
    fn a_run_that_skips_the_teardown_still_shuts_down_first() {
        let mut run = lifecycle(&[0]);
        due(&mut run, 0);
        run.stop();
        run.skip_teardown();
        assert!(run.review(ONE_NODE, at(1)).is_continue());
        assert_eq!(due(&mut run, 1), (vec![], vec![Fact::ShutDown]));
        assert!(run.review(ONE_NODE, at(1)).is_break());
    }
}
