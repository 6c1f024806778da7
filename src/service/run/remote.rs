//! A run on other machines, which is a service for as long as its tasks last.

use std::{
    mem,
    ops::ControlFlow,
    panic,
    sync::{
        Arc, mpsc,
        mpsc::{Receiver, Sender, TryRecvError},
    },
    thread,
    time::{Duration, Instant},
};

use super::{RunObserver, TaskList, lifecycle::Lifecycle, observer::Update, results::Results};
use crate::{
    control::REPORTS_IN_A_STEP,
    model::{Action, Buying, Fact, Summary, TaskId},
    service::{
        ServiceError, ServiceOptions,
        control_loop::{Inbox, Mode},
        serve::{DirectTasks, Service, Shared, log_event, run_stored},
        wiring::Backend,
    },
    store::Round,
};

/// This bounds the number of task documents that are in memory at once.
const MOST_IN_ONE_WRITE: usize = 1000;

pub(crate) struct RemoteRun {
    shared: Arc<Shared>,
    inbox: Inbox,
}

impl RemoteRun {
    /// Opens the state folder, the cloud and the engine. Nothing is bought before [`Self::run`].
    pub(crate) fn open(options: ServiceOptions, inbox: Inbox) -> Result<Self, ServiceError> {
        let shared = Shared::recover(options, inbox.sender(), Backend::connect)?;
        Ok(Self { shared: Arc::new(shared), inbox })
    }

    /// The service for the routes that nodes and the user's commands call. It stops with the run.
    pub(crate) fn service(&self) -> Service {
        Service::without_thread(Arc::clone(&self.shared))
    }

    /// Runs the tasks, and deletes the fleet whatever came of that.
    pub(crate) fn run(
        self,
        tasks: &TaskList,
        observer: &mut dyn RunObserver,
    ) -> Result<Summary, ServiceError> {
        let Self { shared, inbox } = self;
        let (updates, received) = mpsc::channel();
        // The loop has its own thread, so that a blocked standard output cannot keep nodes billing.
        let run = move || {
            let mut mode = RemoteMode::new(&shared, tasks, updates);
            run_stored(&shared, inbox, &mut mode, DirectTasks::Ignored);
            shared.backend.controller().inspect(|controller| controller.stop());
            shared.backend.clean_up_cluster();
            mode.finish()
        };
        thread::scope(|scope| {
            let running =
                thread::Builder::new().name("loop".to_owned()).spawn_scoped(scope, run)?;
            received.into_iter().for_each(|update| update.show(observer));
            running.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }
}

struct RemoteMode<'a> {
    shared: &'a Shared,
    tasks: &'a TaskList,
    lifecycle: Lifecycle<'a>,
    /// The lifecycle's time counts from here. Unlike the store's, it stops while the machine sleeps,
    /// so that a laptop that wakes up still deletes its nodes.
    began: Instant,
    results: Results,
    updates: Sender<Update>,
    /// The receipt for the latest submissions.
    receipt: Option<Receiver<()>>,
    /// The first failure to submit, which ends the run.
    error: Option<ServiceError>,
    is_interrupted: bool,
}

impl<'a> RemoteMode<'a> {
    fn new(shared: &'a Shared, tasks: &'a TaskList, updates: Sender<Update>) -> Self {
        Self {
            shared,
            tasks,
            lifecycle: Lifecycle::new(tasks.arrivals()),
            began: Instant::now(),
            results: Results::new(shared.store.now()),
            updates,
            receipt: None,
            error: None,
            is_interrupted: false,
        }
    }

    /// Stores as many of the due tasks as one step takes. The intake sends them on to the step.
    fn submit_due(&mut self, now: Duration) -> Result<(), ServiceError> {
        for _ in 0..REPORTS_IN_A_STEP / MOST_IN_ONE_WRITE {
            let due = self.lifecycle.due_tasks(now).take(MOST_IN_ONE_WRITE);
            let group: Vec<TaskId> = due.map(|submission| submission.task).collect();
            if group.is_empty() {
                break;
            }
            let new = group.iter().map(|&id| self.tasks.new_task(id));
            let new: Vec<_> = new.collect::<Result<_, _>>().map_err(ServiceError::Invalid)?;
            let rounded = new.into_iter().map(|task| self.shared.rounded(task));
            let stored = self.shared.intake.submit_all(rounded)?;
            self.results.add_ids(stored.into_iter().zip(group));
            // After an interrupt the tasks are stored only to be reported as canceled.
            self.receipt = (!self.is_interrupted).then(|| self.shared.sender.request_receipt());
        }
        Ok(())
    }

    fn check_receipt(&mut self) {
        match self.receipt.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => {}
            Some(Ok(())) => self.receipt = None,
            Some(Err(TryRecvError::Disconnected)) => self.fail(self.shared.why_not_recorded()),
        }
    }

    fn fail(&mut self, error: ServiceError) {
        self.error.get_or_insert(error);
        self.lifecycle.abort();
    }

    fn show(&self, update: Update) {
        // The receiver outlives the loop, unless its thread has panicked.
        let _ = self.updates.send(update);
    }

    fn finish(self) -> Result<Summary, ServiceError> {
        let left = self.shared.state.lock().summary(self.shared.store.now());
        self.error.map_or_else(|| Ok(self.results.into_summary(left)), Err)
    }
}

impl Mode for RemoteMode<'_> {
    fn wake_at(&mut self) -> Option<Duration> {
        let wait = self.lifecycle.wake_at()?.saturating_sub(self.began.elapsed());
        Some(self.shared.store.now().saturating_add(wait))
    }

    fn on_notice(&mut self, message: &str) {
        tracing::warn!("{message}");
    }

    /// The first interrupt deletes the nodes, and the second stops waiting for that.
    fn on_interrupt(&mut self) {
        if mem::replace(&mut self.is_interrupted, true) {
            self.lifecycle.skip_teardown();
        } else {
            self.lifecycle.stop();
            // Nothing may be bought while the remaining tasks are stored, to be canceled.
            self.shared.sender.send(Fact::Buying(Buying::Down));
            let notice = "interrupted: deleting the nodes; Ctrl-C again leaves them billing";
            self.show(Update::Notice(notice));
        }
    }

    fn due_facts(&mut self, _now: Duration) -> Vec<Fact> {
        let now = self.began.elapsed();
        if let Err(error) = self.submit_due(now) {
            self.fail(error);
        }
        let mut facts = self.lifecycle.advance(now);
        if facts.contains(&Fact::ShutDown) {
            // The run's routes then show the fleet as going down, as they do after `snugfit down`.
            facts.insert(0, Fact::Buying(Buying::Down));
        }
        facts
    }

    fn on_round(&mut self, round: Round, _actions: &[Action]) {
        round.logs.into_iter().for_each(|(_, log)| self.show(Update::Output(Box::new(log.report))));
        for event in round.events {
            log_event(self.shared, &event);
            self.show(Update::Event(self.results.translate(event)));
        }
        self.results.add(round.progress.tasks, round.progress.nodes);
    }

    fn review(&mut self, _now: Duration) -> ControlFlow<()> {
        self.check_receipt();
        let totals = self.shared.state.lock().totals();
        self.show(Update::Progress(self.results.with_ended(totals)));
        self.lifecycle.review(totals, self.began.elapsed())
    }

    /// A task that has ended or a node that has gone counts only once it is recorded.
    fn review_unrecorded(&mut self, _now: Duration) -> ControlFlow<()> {
        self.check_receipt();
        self.lifecycle.check_timeout(self.began.elapsed())
    }
}
