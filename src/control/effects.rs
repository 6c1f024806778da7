//! What a step leaves to be done: actions for the outside world, and timers for later steps.

use std::{collections::BTreeSet, mem::take, sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::keys::{CloudResource, QueueId};
use crate::model::{Action, Event, EventKind, NodeId, TaskId};

/// The most messages that `report_once` remembers.
const MOST_REMEMBERED: usize = 10_000;

/// A reason to look at something again. Timers are never canceled, so one may find nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Node(NodeId),
    Call(CloudResource),
    Queue(QueueId),
    Start(TaskId),
    /// With the number of the attempt whose job is pending.
    Pending(TaskId, u32),
    Shortage,
    Stragglers,
    List,
    ListQuotas,
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    now: Duration,
    actions: Vec<Action>,
    timers: BTreeSet<(Duration, Timer)>,
    /// The first lines of the messages that are not to be repeated.
    reported: FxHashSet<Arc<str>>,
    /// Part of a limit has come free, so what the limits refused should be tried again.
    has_limit_eased: bool,
}

impl Effects {
    /// The time of the present step.
    pub(super) fn now(&self) -> Duration {
        self.now
    }

    /// Time never goes back, so an earlier `now` changes nothing.
    pub(super) fn advance_to(&mut self, now: Duration) {
        self.now = self.now.max(now);
    }

    /// Drops all that was planned for later steps, for a state that is about to be rebuilt.
    pub(super) fn without_timers(self) -> Self {
        Self { timers: BTreeSet::new(), has_limit_eased: false, ..self }
    }

    pub(super) fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(super) fn take_actions(&mut self) -> Vec<Action> {
        take(&mut self.actions)
    }

    pub(super) fn report(
        &mut self,
        kind: EventKind,
        node: Option<NodeId>,
        task: Option<TaskId>,
        message: String,
    ) {
        self.act(Action::Report(Event { at: self.now, kind, node, task, message }));
    }

    /// Reports a condition that can hold for many tasks and many hours, unless it has been already.
    pub(super) fn report_once(&mut self, kind: EventKind, task: Option<TaskId>, message: &str) {
        // An explanation's first line is its reason. The table below it varies with the request.
        let reason = message.lines().next().unwrap_or_default();
        if !self.reported.contains(reason) {
            if self.reported.len() >= MOST_REMEMBERED {
                self.reported.clear();
            }
            self.reported.insert(reason.into());
            self.report(kind, None, task, message.to_owned());
        }
    }

    pub(super) fn set_timer(&mut self, at: Duration, timer: Timer) {
        self.timers.insert((at, timer));
    }

    pub(super) fn next_timer_at(&self) -> Option<Duration> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(super) fn pop_due_timer(&mut self) -> Option<Timer> {
        self.next_timer_at().filter(|&at| at <= self.now)?;
        self.timers.pop_first().map(|(_, timer)| timer)
    }

    pub(super) fn note_limit_eased(&mut self) {
        self.has_limit_eased = true;
    }

    pub(super) fn has_limit_eased(&self) -> bool {
        self.has_limit_eased
    }

    pub(super) fn take_limit_eased(&mut self) -> bool {
        take(&mut self.has_limit_eased)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn explanations_with_the_same_first_line_are_reported_once() {
        let mut effects = Effects::default();
        for message in ["too large\ntable", "too large\nanother table", "no quota"] {
            effects.report_once(EventKind::TaskUnfit, None, message);
        }
        assert_eq!(effects.take_actions().len(), 2);
    }

    #[test]
    fn timers_fire_in_order_and_only_when_due() {
        let mut effects = Effects::default();
        for (at, timer) in [(9, Timer::Shortage), (5, Timer::List), (2, Timer::Node(NodeId(1)))] {
            effects.set_timer(Duration::from_secs(at), timer);
        }
        effects.advance_to(Duration::from_secs(5));
        let due: Vec<_> = std::iter::from_fn(|| effects.pop_due_timer()).collect();
        assert_eq!(due, [Timer::Node(NodeId(1)), Timer::List]);
        assert_eq!(effects.next_timer_at(), Some(Duration::from_secs(9)));
    }
}
