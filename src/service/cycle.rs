//! The rounds of a service: observe, step, record, act.

use std::{
    process,
    sync::{
        mpsc,
        mpsc::{Receiver, Sender},
    },
    thread,
    thread::Scope,
    time::{Duration, Instant},
};

use super::{Shared, direct, dry_run, intake::Intake, stalls};
use crate::{
    control,
    engine::Work,
    host::Locked,
    model::{Action, Attempt, Event, Fact, Start},
    protocol::{Job, Retries},
    service::{
        Message,
        act::{NoWork, act},
    },
    store::{Round, StoreError},
};

/// How often a round that could not be stored is tried again.
const STORING_RETRY: Duration = Duration::from_secs(1);
/// A round is followed by a rest as long, up to this. Facts then gather, and share a write.
const LONGEST_REST: Duration = Duration::from_millis(50);
/// A wait does not count the time for which the machine sleeps.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// What has been posted since the last step.
#[derive(Default)]
struct Mail {
    facts: Vec<Fact>,
    receipts: Vec<Sender<()>>,
    is_last: bool,
}

/// A server whose loop has died would take tasks and run none. All is stored, so it had better end.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}

pub(super) fn run(shared: &Shared, intake: &Intake, inbox: &Receiver<Message>) {
    thread::scope(|scope| {
        let _guard = AbortOnPanic;
        let (_until_the_end, end) = mpsc::channel();
        if let Some(scheduler) = shared.backend.adapters().and_then(|it| it.engine.scheduler()) {
            scope.spawn(move || {
                let _guard = AbortOnPanic;
                direct::follow(shared, intake, scheduler, &end);
            });
        }
        let (_until_the_end, end) = mpsc::channel();
        if let Some(adapters) = shared.backend.adapters() {
            scope.spawn(move || stalls::watch(shared, adapters, &end));
        }
        let mut mail = Mail::default();
        while !mail.is_last {
            let wake_at = shared.state.locked().wake_at().unwrap_or(Duration::MAX);
            mail.collect(inbox, wake_at.saturating_sub(shared.store.now()).min(LONGEST_WAIT));
            shared.store.check_clock();
            let began = Instant::now();
            play_round(shared, &mut mail, inbox, scope);
            thread::sleep(began.elapsed().min(LONGEST_REST));
        }
        shared.backend.adapters().inspect(|adapters| adapters.cloud.skip_waits());
    });
}

fn play_round<'scope>(
    shared: &'scope Shared,
    mail: &mut Mail,
    inbox: &Receiver<Message>,
    scope: &'scope Scope<'scope, '_>,
) {
    let engine = shared.backend.adapters().map(|adapters| &adapters.engine);
    let (facts, receipts) = (std::mem::take(&mut mail.facts), std::mem::take(&mut mail.receipts));
    let ended: Vec<Attempt> = facts.iter().filter_map(ended_attempt).collect();
    let logs = ended.iter().filter_map(|&attempt| Some((attempt, engine?.log(attempt)?))).collect();

    let mut state = shared.state.locked();
    let at = shared.store.now();
    let (mut actions, mut events) = (Vec::new(), Vec::new());
    for action in control::step(&mut state, facts, at) {
        match action {
            Action::Report(event) => events.push(event),
            action => actions.push(action),
        }
    }
    let round = Round { at, progress: state.take_progress(), events, logs };
    let recorded = shared.store.record(&round);
    drop(state);
    match recorded {
        // Whoever has left needs no receipt.
        Ok(()) => receipts.into_iter().for_each(|receipt| _ = receipt.send(())),
        Err(error) => {
            tracing::error!("{error}; tasks run on, but nothing is started or bought until then");
            *shared.stall.locked() = Some(error.to_string());
            drop(receipts);
            if !record_when_possible(shared, &round, mail, inbox) {
                return;
            }
        }
    }
    shared.stepped.notify_all();
    round.events.iter().for_each(|event| tell(shared, event));
    actions.into_iter().for_each(|action| carry_out(shared, action, at, scope));
    shared.backend.dismiss_the_gone(&shared.state);
    // After the actions, one of which may repeat the start of an attempt that has ended.
    if let Some(engine) = engine {
        ended.into_iter().for_each(|attempt| engine.forget(attempt));
    }
    if let Some(onlooker) = &shared.options.onlooker {
        onlooker.send(Message::Round(Box::new(round)));
    }
}

/// Says whether it was stored before the order to stop came.
fn record_when_possible(
    shared: &Shared,
    round: &Round,
    mail: &mut Mail,
    inbox: &Receiver<Message>,
) -> bool {
    while !mail.is_last {
        thread::sleep(STORING_RETRY);
        if shared.store.record(round).is_ok() {
            *shared.stall.locked() = None;
            tracing::info!("the state folder can be written again");
            return true;
        }
        mail.collect(inbox, Duration::ZERO);
        mail.receipts.clear();
    }
    false
}

fn ended_attempt(fact: &Fact) -> Option<Attempt> {
    match fact {
        Fact::Ended { attempt, .. } => Some(*attempt),
        _ => None,
    }
}

fn carry_out<'scope>(
    shared: &'scope Shared,
    action: Action,
    now: Duration,
    scope: &'scope Scope<'scope, '_>,
) {
    let Some(adapters) = shared.backend.adapters() else {
        let facts = dry_run::imagine(action, &shared.settings.locked());
        return facts.into_iter().for_each(|fact| shared.post.fact(fact));
    };
    let unread = |error: StoreError| NoWork::ForNow(error.to_string());
    let work = |start: &Start| {
        let document = shared.store.document_to_run(start.attempt.task);
        let document = document.map_err(unread)?;
        let (request, settings) = (start.request.clone(), shared.options.runner.clone());
        let Attempt { task, number } = start.attempt;
        let mut job = Job::new(document, request, settings);
        if job.has_outputs() {
            let stored = shared.store.last_stored(task).map_err(unread)?;
            let ahead = shared.state.locked().retries_ahead(task);
            job.retries = Some(Retries::new(shared.store.tes_id(task), number, stored, ahead));
        }
        Ok(Work::Job(Box::new(job)))
    };
    act(action, now, work, adapters, &shared.post, scope);
}

fn tell(shared: &Shared, event: &Event) {
    let Event { kind, node, task, message, .. } = event;
    let (event, task) = (<&str>::from(kind), task.map(|task| shared.store.tes_id(task)));
    let node = node.map(tracing::field::display);
    // An explanation's first line is its reason, and `snugfit why` has the rest.
    let message = message.lines().next().unwrap_or_default();
    let preface = if shared.options.is_dry_run { "dry run: " } else { "" };
    tracing::info!(event, node, task, "{preface}{message}");
}

impl Mail {
    /// Sleeps until there is a message or the time is up, and takes a step's worth.
    fn collect(&mut self, inbox: &Receiver<Message>, timeout: Duration) {
        let timeout = if self.facts.is_empty() { timeout } else { Duration::ZERO };
        let messages = inbox.recv_timeout(timeout).into_iter().chain(inbox.try_iter());
        for message in messages.take(control::REPORTS_IN_A_STEP) {
            match message {
                Message::Fact(fact) => self.facts.push(fact),
                Message::Receipt(receipt) => self.receipts.push(receipt),
                Message::Notice(message) => tracing::warn!("{message}"),
                Message::Interrupt => self.is_last = true,
                Message::Round(_) => {}
            }
        }
    }
}
