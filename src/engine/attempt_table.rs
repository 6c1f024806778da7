//! The table of attempts that an engine keeps.
//!
//! The table reports every fact about an attempt, so all engines answer a repeated call alike. It
//! has no lock of its own: an engine keeps it under the lock that guards the engine's nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use super::interface::FactCallback;
use crate::{
    model::{Attempt, Fact, NodeId, Outcome},
    protocol::AttemptLog,
};

/// `T` is what one engine keeps for an attempt that has not ended, and `N` is its node. A job of the
/// cluster's own queue has `()` for that.
pub(super) struct AttemptTable<T, N = NodeId> {
    report: FactCallback,
    active: BTreeMap<Attempt, Active<T, N>>,
    ended: BTreeMap<Attempt, Ended<N>>,
    /// An earlier server's attempts that have been neither started again nor forgotten. It is
    /// `None` until [`Self::forget_all_but`] has named them.
    inherited: Option<BTreeSet<Attempt>>,
}

struct Active<T, N> {
    node: N,
    has_started: bool,
    state: T,
}

struct Ended<N> {
    /// An attempt that was canceled before any start has no node.
    node: Option<N>,
    outcome: Outcome,
    log: AttemptLog,
}

impl<T, N: Copy + PartialEq> AttemptTable<T, N> {
    pub(super) fn new(report: FactCallback) -> Self {
        Self { report, active: BTreeMap::new(), ended: BTreeMap::new(), inherited: None }
    }

    /// Adds an attempt with the state that `launch` returns. If the attempt is known already, its
    /// latest fact is reported again instead.
    ///
    /// `launch` fails if it cannot start the attempt's thread. The start is then deferred and not
    /// ended, because the attempt may still be running from an earlier server.
    pub(super) fn start(
        &mut self,
        attempt: Attempt,
        node: N,
        launch: impl FnOnce() -> io::Result<T>,
    ) {
        if self.contains(attempt) {
            return self.report_latest(attempt);
        }
        match launch() {
            Ok(state) => {
                self.active.insert(attempt, Active { node, has_started: false, state });
                self.drop_inherited(attempt);
            }
            Err(error) => {
                let reason = format!("the server cannot start a thread: {error}");
                (self.report)(Fact::StartDeferred { attempt, reason });
            }
        }
    }

    /// Reports [`Fact::Started`], the first time that it is called for an active attempt.
    pub(super) fn mark_started(&mut self, attempt: Attempt) {
        if let Some(active) = self.active.get_mut(&attempt).filter(|it| !it.has_started) {
            active.has_started = true;
            self.report_latest(attempt);
        }
    }

    /// Reports [`Fact::Ended`], unless the attempt has ended already or has been forgotten.
    pub(super) fn end(&mut self, attempt: Attempt, outcome: Outcome, mut log: AttemptLog) {
        log.count_outside_memory();
        if let Some(Active { node, .. }) = self.active.remove(&attempt) {
            self.ended.insert(attempt, Ended { node: Some(node), outcome, log });
            self.report_latest(attempt);
        }
    }

    /// Returns an active attempt's state, for the engine to stop the attempt. Any other attempt is
    /// reported as ended, and an unknown one is recorded as canceled so that it never starts.
    pub(super) fn cancel(&mut self, attempt: Attempt) -> Option<&mut T> {
        if !self.active.contains_key(&attempt) {
            let (outcome, log) = (Outcome::Canceled, AttemptLog::default());
            self.ended.entry(attempt).or_insert(Ended { node: None, outcome, log });
            self.report_latest(attempt);
        }
        self.get_mut(attempt)
    }

    /// Drops an attempt even if it is still active, and returns the node that it was started on.
    pub(super) fn forget(&mut self, attempt: Attempt) -> Option<N> {
        self.drop_inherited(attempt);
        let active = self.active.remove(&attempt).map(|active| active.node);
        active.or_else(|| self.ended.remove(&attempt)?.node)
    }

    /// Drops an attempt only if it has ended, and returns whether it had.
    pub(super) fn forget_if_ended(&mut self, attempt: Attempt) -> bool {
        self.drop_inherited(attempt);
        self.ended.remove(&attempt).is_some()
    }

    /// Names the attempts of an earlier server that still count. The rest are forgotten.
    pub(super) fn forget_all_but(&mut self, attempts: &BTreeSet<Attempt>) {
        self.inherited = Some(attempts.clone());
    }

    /// Whether what is left of an attempt may be deleted. Nothing may be before
    /// [`Self::forget_all_but`] has been called.
    pub(super) fn is_forgotten(&self, attempt: Attempt) -> bool {
        !self.contains(attempt) && self.inherited.as_ref().is_some_and(|it| !it.contains(&attempt))
    }

    /// Every attempt that is active, ended or inherited.
    pub(super) fn remembered(&self) -> impl Iterator<Item = Attempt> {
        let inherited = self.inherited.iter().flatten();
        self.active.keys().chain(self.ended.keys()).chain(inherited).copied()
    }

    /// Whether an earlier server's attempt may yet be started again, on any node.
    pub(super) fn awaits_inherited(&self) -> bool {
        self.inherited.as_ref().is_none_or(|attempts| !attempts.is_empty())
    }

    /// Whether the attempt is active or has ended.
    pub(super) fn contains(&self, attempt: Attempt) -> bool {
        self.active.contains_key(&attempt) || self.ended.contains_key(&attempt)
    }

    /// Whether the attempt is active, and has been reported as started.
    pub(super) fn is_running(&self, attempt: Attempt) -> bool {
        self.active.get(&attempt).is_some_and(|active| active.has_started)
    }

    /// The state of an active attempt.
    pub(super) fn get(&self, attempt: Attempt) -> Option<&T> {
        self.active.get(&attempt).map(|active| &active.state)
    }

    pub(super) fn get_mut(&mut self, attempt: Attempt) -> Option<&mut T> {
        self.active.get_mut(&attempt).map(|active| &mut active.state)
    }

    /// The log of an attempt that has ended.
    pub(super) fn final_log(&self, attempt: Attempt) -> Option<&AttemptLog> {
        self.ended.get(&attempt).map(|ended| &ended.log)
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (Attempt, N, &T)> {
        self.active.iter().map(|(&attempt, active)| (attempt, active.node, &active.state))
    }

    /// Calls `stop` for each active attempt on a node.
    pub(super) fn stop_on(&mut self, node: N, stop: impl FnMut(&mut T)) {
        let on_node = self.active.values_mut().filter(|active| active.node == node);
        on_node.map(|active| &mut active.state).for_each(stop);
    }

    /// Calls `stop` for each active attempt.
    pub(super) fn stop_all(&mut self, stop: impl FnMut(&mut T)) {
        self.active.values_mut().map(|active| &mut active.state).for_each(stop);
    }

    pub(super) fn is_node_empty(&self, node: N) -> bool {
        self.active.values().all(|active| active.node != node)
    }

    fn drop_inherited(&mut self, attempt: Attempt) {
        if let Some(inherited) = &mut self.inherited {
            inherited.remove(&attempt);
        }
    }

    fn report_latest(&self, attempt: Attempt) {
        if let Some(Ended { outcome, log, .. }) = self.ended.get(&attempt) {
            let (outcome, measured) = (outcome.clone(), log.measured());
            (self.report)(Fact::Ended { attempt, outcome, measured });
        } else if self.is_running(attempt) {
            (self.report)(Fact::Started(attempt));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc, mpsc::Receiver};

    use super::*;
    use crate::{
        model::{Measurements, TaskId},
        protocol::Usage,
        units::Bytes,
    };

    const A: Attempt = Attempt { task: TaskId(1), number: 1 };
    const B: Attempt = Attempt { task: TaskId(2), number: 1 };
    const C: Attempt = Attempt { task: TaskId(3), number: 1 };
    const NODE: NodeId = NodeId(1);
    const OTHER_NODE: NodeId = NodeId(2);

    /// An attempt's state is whether it has been stopped.
    fn table() -> (AttemptTable<bool>, Receiver<Fact>) {
        let (sender, facts) = mpsc::channel();
        (AttemptTable::new(Arc::new(move |fact| sender.send(fact).unwrap())), facts)
    }

    fn taken(facts: &Receiver<Fact>) -> Vec<Fact> {
        facts.try_iter().collect()
    }

    fn ended(attempt: Attempt, outcome: Outcome) -> Fact {
        Fact::Ended { attempt, outcome, measured: Measurements::default() }
    }

    fn never() -> io::Result<bool> {
        panic!("the attempt must not be launched");
    }

    #[test]
    fn a_repeated_start_launches_nothing_and_reports_the_latest_fact() {
        let (mut table, facts) = table();
        table.start(A, NODE, || Ok(false));
        table.start(A, NODE, never);
        assert_eq!(taken(&facts), []);

        table.mark_started(A);
        table.mark_started(A);
        assert_eq!(taken(&facts), [Fact::Started(A)]);
        table.start(A, NODE, never);
        assert_eq!(taken(&facts), [Fact::Started(A)]);

        table.end(A, Outcome::Exited(0), AttemptLog::default());
        table.start(A, NODE, never);
        assert_eq!(taken(&facts), [ended(A, Outcome::Exited(0)), ended(A, Outcome::Exited(0))]);
    }

    #[test]
    fn a_start_with_no_thread_is_deferred_and_can_be_tried_again() {
        let (mut table, facts) = table();
        table.forget_all_but(&[A].into());
        table.start(A, NODE, || Err(io::Error::other("no memory")));
        let reason = "the server cannot start a thread: no memory".to_owned();
        assert_eq!(taken(&facts), [Fact::StartDeferred { attempt: A, reason }]);
        assert!(table.is_node_empty(NODE) && !table.is_forgotten(A));
        table.start(A, NODE, || Ok(false));
        assert_eq!(table.get(A), Some(&false));
    }

    #[test]
    fn the_first_end_stands_with_its_log_and_measurements() {
        let (mut table, facts) = table();
        let peak_scratch = Some(Bytes::gib(3));
        let usage = Usage { peak_scratch, ..Usage::default() };
        let log = AttemptLog { usage, ..AttemptLog::default() };
        table.start(A, NODE, || Ok(false));
        assert_eq!(table.final_log(A), None);
        table.end(A, Outcome::Lost, log.clone());
        table.end(A, Outcome::Exited(0), AttemptLog::default());
        table.mark_started(A);
        let measured = Measurements { ran_for: None, peak_scratch, ..Measurements::default() };
        assert_eq!(taken(&facts), [Fact::Ended { attempt: A, outcome: Outcome::Lost, measured }]);
        assert_eq!((table.final_log(A), table.get(A)), (Some(&log), None));
    }

    #[test]
    fn a_cancel_leaves_an_active_attempt_to_its_engine_and_changes_no_outcome() {
        let (mut table, facts) = table();
        table.start(A, NODE, || Ok(false));
        assert_eq!((table.cancel(A), taken(&facts)), (Some(&mut false), vec![]));
        table.end(A, Outcome::Exited(7), AttemptLog::default());
        assert_eq!(table.cancel(A), None);
        assert_eq!(taken(&facts), [ended(A, Outcome::Exited(7)), ended(A, Outcome::Exited(7))]);
    }

    #[test]
    fn an_attempt_that_is_canceled_before_its_start_never_starts() {
        let (mut table, facts) = table();
        assert_eq!(table.cancel(A), None);
        table.start(A, NODE, never);
        assert_eq!(taken(&facts), [ended(A, Outcome::Canceled), ended(A, Outcome::Canceled)]);
        assert_eq!((table.forget(A), table.contains(A)), (None, false));
    }

    #[test]
    fn only_active_attempts_are_stopped_or_occupy_a_node() {
        let (mut table, _facts) = table();
        for (attempt, node) in [(A, NODE), (B, NODE), (C, OTHER_NODE)] {
            table.start(attempt, node, || Ok(false));
        }
        table.end(A, Outcome::Lost, AttemptLog::default());
        table.stop_on(NODE, |is_stopped| *is_stopped = true);
        assert_eq!(Vec::from_iter(table.active()), [(B, NODE, &true), (C, OTHER_NODE, &false)]);
        assert!(!table.is_node_empty(NODE));
        table.end(B, Outcome::Canceled, AttemptLog::default());
        assert_eq!([NODE, OTHER_NODE].map(|node| table.is_node_empty(node)), [true, false]);
        table.stop_all(|is_stopped| *is_stopped = true);
        assert_eq!(table.get(C), Some(&true));
    }

    #[test]
    fn an_active_attempt_is_dropped_only_by_the_unconditional_forget() {
        let (mut table, facts) = table();
        table.start(A, NODE, || Ok(false));
        assert!(!table.forget_if_ended(A) && table.contains(A));
        assert_eq!(table.forget(A), Some(NODE));
        table.end(A, Outcome::Lost, AttemptLog::default());
        assert_eq!((table.contains(A), taken(&facts)), (false, vec![]));

        for attempt in [B, C] {
            table.start(attempt, OTHER_NODE, || Ok(false));
            table.end(attempt, Outcome::Lost, AttemptLog::default());
        }
        assert_eq!((table.forget_if_ended(B), table.forget(C)), (true, Some(OTHER_NODE)));
        assert_eq!(table.remembered().count(), 0);
    }

    #[test]
    fn an_earlier_servers_attempts_are_kept_until_they_are_forgotten() {
        let (mut table, _facts) = table();
        assert!(!table.is_forgotten(C) && table.awaits_inherited());
        table.forget_all_but(&[A, B].into());
        assert_eq!([A, B, C].map(|it| table.is_forgotten(it)), [false, false, true]);
        table.start(A, NODE, || Ok(false));
        assert!(table.awaits_inherited());
        assert_eq!(Vec::from_iter(table.remembered()), [A, B]);
        table.forget(B);
        assert_eq!([A, B].map(|it| table.is_forgotten(it)), [false, true]);
        assert!(!table.awaits_inherited());
    }
}
