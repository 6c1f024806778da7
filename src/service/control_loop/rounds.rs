//! The rounds of the loop: observe, step, record, act.

use std::{
    mem,
    ops::ControlFlow,
    sync::mpsc::Sender,
    thread,
    time::{Duration, Instant},
};

use super::{ActionExecutor, Clock, Inbox, Mode, Recorder, SharedState, inbox::Message};
use crate::{
    control,
    model::{Action, Attempt, Fact},
    store::{Round, StoreError},
};

/// How often a round that could not be recorded is tried again.
const RECORDING_RETRY: Duration = Duration::from_secs(1);
/// After a recorded round the loop rests for as long as the round took, up to this limit, so that
/// facts gather and share the next write.
const LONGEST_REST: Duration = Duration::from_millis(50);

pub(crate) struct ControlLoop<'a> {
    pub state: &'a SharedState,
    pub inbox: Inbox,
    pub clock: Clock<'a>,
    /// Without a recorder, tasks that have ended and nodes that have gone stay in the state.
    pub recorder: Option<Recorder<'a>>,
    pub executor: &'a dyn ActionExecutor,
    pub mode: &'a mut dyn Mode,
}

/// What has arrived since the last step.
#[derive(Default)]
struct Pending {
    facts: Vec<Fact>,
    receipts: Vec<Sender<()>>,
}

impl ControlLoop<'_> {
    /// Runs rounds, the first of them at once, until the mode ends the loop.
    pub(crate) fn run(mut self) {
        let (mut pending, mut timeout) = (Pending::default(), Duration::ZERO);
        loop {
            self.observe(&mut pending, timeout);
            self.clock.check();
            let began = Instant::now();
            if self.run_round(&mut pending).is_break() {
                break;
            }
            if self.recorder.is_some() {
                thread::sleep(began.elapsed().min(LONGEST_REST));
            }
            timeout = if pending.facts.is_empty() { self.time_to_wake() } else { Duration::ZERO };
        }
        self.executor.finish();
    }

    fn time_to_wake(&mut self) -> Duration {
        let step_wakes_at = self.state.lock().wake_at();
        self.clock.timeout_for(step_wakes_at.into_iter().chain(self.mode.wake_at()).min())
    }

    /// Sleeps until there is a message or the time is up, and gathers the facts for one step.
    fn observe(&mut self, pending: &mut Pending, timeout: Duration) {
        self.receive(pending, timeout, control::REPORTS_IN_A_STEP);
        let due = self.mode.due_facts(self.clock.now());
        if !due.is_empty() {
            // The mode may have just sent submissions, which must precede its `AllSubmitted`.
            self.receive(pending, Duration::ZERO, usize::MAX);
            pending.facts.extend(due);
        }
    }

    fn receive(&mut self, pending: &mut Pending, timeout: Duration, limit: usize) {
        for message in self.inbox.receive(timeout).take(limit) {
            match message {
                Message::Fact(fact) => pending.facts.push(fact),
                Message::Receipt(receipt) => pending.receipts.push(receipt),
                Message::Notice(message) => self.mode.on_notice(&message),
                Message::Interrupt => self.mode.on_interrupt(),
            }
        }
    }

    /// No action is executed before its round is recorded, so a restart knows of all that was done.
    fn run_round(&mut self, pending: &mut Pending) -> ControlFlow<()> {
        let Pending { facts, receipts } = mem::take(pending);
        let ended: Vec<Attempt> = facts.iter().filter_map(ended_attempt).collect();
        self.mode.before_step(&facts);
        let (round, actions, recorded) = self.step_and_record(facts, &ended);
        match recorded {
            // A caller that has stopped waiting needs no receipt.
            Ok(()) => receipts.into_iter().for_each(|receipt| _ = receipt.send(())),
            Err(error) => {
                tracing::error!(
                    "{error}; tasks run on, but nothing is started or bought until then"
                );
                // The failure is set first, so that callers who get no receipt can read why.
                self.state.set_store_failure(Some(error.to_string()));
                drop(receipts);
                self.retry_recording(&round, pending)?;
            }
        }
        self.state.notify_stepped();

        let at = round.at;
        self.mode.on_round(round, &actions);
        actions.into_iter().for_each(|action| self.executor.execute(action, at));
        if let Some(recorder) = self.recorder {
            recorder.clean_up(&ended, self.state);
        }
        match self.mode.review(at) {
            // Facts that came while the store was failing get their step before the loop ends.
            ControlFlow::Break(()) if !pending.facts.is_empty() => ControlFlow::Continue(()),
            flow => flow,
        }
    }

    /// Moves the step's events into the round, and returns its other actions.
    fn step_and_record(
        &self,
        facts: Vec<Fact>,
        ended: &[Attempt],
    ) -> (Round, Vec<Action>, Result<(), StoreError>) {
        let logs = self.recorder.map(|recorder| recorder.logs_of(ended)).unwrap_or_default();
        let mut state = self.state.lock();
        let mut round = Round { at: self.clock.now(), logs, ..Round::default() };
        let mut actions = Vec::new();
        for action in control::step(&mut state, facts, round.at) {
            match action {
                Action::Report(event) => round.events.push(event),
                action => actions.push(action),
            }
        }
        if self.recorder.is_some() {
            round.progress = state.take_progress();
        }
        let recorded = self.record(&round);
        (round, actions, recorded)
    }

    fn record(&self, round: &Round) -> Result<(), StoreError> {
        self.recorder.map_or(Ok(()), |recorder| recorder.record(round))
    }

    /// Breaks if the mode ends the loop before the round can be recorded. Until then, facts are kept
    /// for the next step and receipts are refused.
    fn retry_recording(&mut self, round: &Round, pending: &mut Pending) -> ControlFlow<()> {
        loop {
            self.mode.review_unrecorded(self.clock.now())?;
            thread::sleep(RECORDING_RETRY);
            if self.record(round).is_ok() {
                self.state.set_store_failure(None);
                tracing::info!("the state folder can be written again");
                return ControlFlow::Continue(());
            }
            self.observe(pending, Duration::ZERO);
            pending.receipts.clear();
        }
    }
}

fn ended_attempt(fact: &Fact) -> Option<Attempt> {
    match fact {
        Fact::Ended { attempt, .. } => Some(*attempt),
        _ => None,
    }
}
