//! Running the loop over a store, beside the threads that watch direct tasks and stalls.

use std::{ops::ControlFlow, process, sync::mpsc, thread, time::Duration};

use super::{Shared, direct, direct::DirectTasks, stalls};
use crate::{
    engine::Work,
    model::{Action, Attempt, ClusterJob, Event, Start},
    protocol::{Job, Retries},
    service::control_loop::{
        ActionExecutor, AdapterExecutor, Clock, ControlLoop, DryRunExecutor, Inbox, Mode, Recorder,
        WorkError,
    },
    store::{Round, StoreError},
    tes::Document,
};

/// Runs the loop as a server does, until it is interrupted.
pub(super) fn serve(shared: &Shared, inbox: Inbox) {
    run_stored(shared, inbox, &mut ServeMode { shared, is_stopping: false }, DirectTasks::Served);
}

/// Returns once `mode` has ended the loop, and every thread that the loop started has ended.
pub(crate) fn run_stored(shared: &Shared, inbox: Inbox, mode: &mut dyn Mode, direct: DirectTasks) {
    let Shared { store, backend, sender, state, settings, .. } = shared;
    let adapters = backend.adapters();
    let engine = adapters.map(|adapters| &*adapters.engine);
    thread::scope(|scope| {
        let _guard = AbortOnPanic;
        // Each watcher returns once its `_running` is dropped, at the end of this closure.
        let (_running, stop) = mpsc::channel();
        if let Some(scheduler) = engine.and_then(|engine| engine.scheduler()) {
            scope.spawn(move || {
                let _guard = AbortOnPanic;
                direct::follow(shared, scheduler, direct, &stop);
            });
        }
        let (_running, stop) = mpsc::channel();
        if let Some(engine) = engine {
            scope.spawn(move || stalls::watch(shared, engine, &stop));
        }
        let runner = || shared.options.runner.clone();
        let work = |start: &Start| {
            let job = stored_job(shared, start.attempt, |it| Job::new(it, start, runner()));
            job.map(|job| Work::Job(Box::new(job)))
        };
        let cluster_work = |job: &ClusterJob| {
            stored_job(shared, job.attempt, |it| Job::in_full(it, job.request.clone(), runner()))
        };
        let executor: &dyn ActionExecutor = match adapters {
            Some(adapters) => &AdapterExecutor {
                adapters,
                work,
                cluster_work: Some(&cluster_work),
                sender,
                scope,
            },
            None => &DryRunExecutor { settings, sender },
        };
        let registry = backend.registry().map(|registry| &**registry);
        let recorder = Some(Recorder { store, engine, registry });
        ControlLoop { state, inbox, clock: Clock::Stored(store), recorder, executor, mode }.run();
    });
}

fn stored_job(
    shared: &Shared,
    Attempt { task, number }: Attempt,
    job_of: impl FnOnce(Document) -> Job,
) -> Result<Job, WorkError> {
    let transient = |error: StoreError| WorkError::Transient(error.to_string());
    let mut job = job_of(shared.store.submissions().document(task).map_err(transient)?);
    if job.has_outputs() {
        let stored = shared.store.history().last_stored_outputs(task).map_err(transient)?;
        let ahead = shared.state.lock().retries_ahead(task);
        job.retries = Some(Retries::new(shared.store.tes_id(task), number, stored, ahead));
    }
    Ok(job)
}

/// A server whose loop had died would accept tasks and run none. Aborting loses nothing, since
/// everything is stored.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}

/// Logs what happens, and ends the loop after the round that follows an interrupt.
struct ServeMode<'a> {
    shared: &'a Shared,
    is_stopping: bool,
}

impl Mode for ServeMode<'_> {
    fn on_notice(&mut self, message: &str) {
        tracing::warn!("{message}");
    }

    fn on_interrupt(&mut self) {
        self.is_stopping = true;
    }

    fn on_round(&mut self, round: Round, _actions: &[Action]) {
        round.events.iter().for_each(|event| log_event(self.shared, event));
    }

    fn review(&mut self, _now: Duration) -> ControlFlow<()> {
        if self.is_stopping { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

pub(crate) fn log_event(shared: &Shared, event: &Event) {
    let Event { kind, node, task, message, .. } = event;
    let (event, task) = (<&str>::from(kind), task.map(|task| shared.store.tes_id(task)));
    let node = node.map(tracing::field::display);
    // An explanation's first line is its reason, and `snugfit why` has the rest.
    let message = message.lines().next().unwrap_or_default();
    let preface = if shared.options.is_dry_run { "dry run: " } else { "" };
    tracing::info!(event, node, task, "{preface}{message}");
}
