//! The loop as a server runs it: tasks come at any time, and every decision is stored first.

mod act;
mod awaited;
mod backend;
mod commands;
mod cycle;
mod direct;
mod dry_run;
mod error;
mod intake;
mod local_host;
mod local_run;
mod operating;
mod pairing;
mod remote_run;
mod run_folder;
mod stalls;
mod task_list;

pub(crate) use backend::Backend;
pub(crate) use error::ServiceError;
pub(crate) use local_host::LocalHost;
pub(crate) use local_run::{Adapters, Driver, Post, RunObserver};
pub(crate) use pairing::check_pair;
pub(crate) use remote_run::RemoteRun;
pub(crate) use task_list::{TaskList, Venue};

use std::{
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread::{Builder, JoinHandle},
    time::Duration,
};

use self::{
    intake::Intake,
    local_run::{Message, TEARDOWN_PATIENCE, holds_any},
};
use crate::{
    config::{Recipe, Settings},
    control::{ControlSettings, State},
    engine::Report,
    gateway::{NodeRegistry, Refusal},
    host::Locked,
    model::{Buying, Fact, TaskId},
    protocol::{AgentError, AttemptLog, RunnerSettings, node::Takeover},
    store::{NewTask, Store, StoreError},
};

/// How long a server that is stopping waits for its idle nodes on this machine to go.
const TIDYING_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct ServiceOptions {
    pub state_dir: PathBuf,
    pub recipe: Recipe,
    pub runner: RunnerSettings,
    pub is_dry_run: bool,
    /// The run that this service is for. It hears of each round, and direct tasks are not served.
    pub onlooker: Option<Post>,
}

/// A running autoscaler. Calls block, and may come from any thread.
#[derive(Clone)]
pub(crate) struct Service {
    shared: Arc<Shared>,
    intake: Intake,
    cycle: Arc<Mutex<Option<JoinHandle<()>>>>,
}

/// What the service shares with its loop.
struct Shared {
    options: ServiceOptions,
    store: Store,
    backend: Backend,
    post: Post,
    /// Held from a step until that is stored, so that readers never find the two at odds.
    state: Mutex<State>,
    stepped: Condvar,
    settings: Mutex<Arc<Settings>>,
    /// Why the latest round could not be stored. Nothing is acted on until it is.
    stall: Mutex<Option<String>>,
}

impl Service {
    /// Carries on from whatever the state folder holds.
    pub(crate) fn open(options: ServiceOptions) -> Result<Self, ServiceError> {
        Self::open_with(options, Backend::connect)
    }

    pub(crate) fn open_with(
        options: ServiceOptions,
        connect: impl FnOnce(
            &ServiceOptions,
            &Store,
            &Settings,
            Report,
        ) -> Result<Backend, ServiceError>,
    ) -> Result<Self, ServiceError> {
        let open = if options.is_dry_run { Store::open_for_dry_run } else { Store::open };
        let store = open(&options.state_dir)?;
        store.check_clock();
        let preferences = store.preferences()?;
        let settings = options.recipe.assemble(&preferences)?;
        for (key, value) in &preferences {
            tracing::info!("{key} is {value}, a stored preference that overrides the settings");
        }
        State::check(&settings.catalog, &settings.policy)?;
        let ledger = store.ledger()?;
        let unheard = store.submissions_after(ledger.last_task())?;

        let (post, inbox) = mpsc::channel();
        let post = Post(post);
        post.fact(Fact::Buying(store.buying()?));
        unheard.into_iter().for_each(|task| post.fact(Fact::Submitted(task)));
        let reporter = post.clone();
        let report: Report = Arc::new(move |fact| reporter.fact(fact));
        let backend = connect(&options, &store, &settings, Arc::clone(&report))?;
        let settings = backend.confine(settings);
        operating::remember_start(&store, &options)?;
        let control = control_settings(&settings, &backend);
        let mut state =
            State::recover(&settings.catalog, &settings.policy, control, ledger, store.now())?;
        commands::allow_for_slips(&mut state, &options.recipe, &backend, &preferences);
        backend.pick_up(&state, &report);

        let intake = Intake::start(store.clone(), post.clone())?;
        let shared = Arc::new(Shared {
            options,
            store,
            backend,
            post,
            state: Mutex::new(state),
            stepped: Condvar::new(),
            settings: Mutex::new(Arc::new(settings)),
            stall: Mutex::default(),
        });
        let cycle = Builder::new().name("loop".to_owned()).spawn({
            let (shared, intake) = (Arc::clone(&shared), intake.clone());
            move || cycle::run(&shared, &intake, &inbox)
        })?;
        Ok(Self { shared, intake, cycle: Arc::new(Mutex::new(Some(cycle))) })
    }

    /// Ends the loop. Running tasks carry on; with none, nothing is left on this machine.
    pub(crate) fn stop(&self) {
        let Shared { options, backend, post, state, stepped, .. } = &*self.shared;
        let holds_any = |state: &State| state.tally().nodes + state.tally().volumes > 0;
        if backend.is_this_machine() && state.locked().is_winding_down() {
            // This is not stored, so the next start buys again.
            post.fact(Fact::Buying(Buying::Down));
            let _ = self.await_storing();
            let is_tidying = |state: &mut State| state.is_winding_down() && holds_any(state);
            let waited = stepped.wait_timeout_while(state.locked(), TIDYING_PATIENCE, is_tidying);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
        }
        post.interrupt();
        // The loop does not unwind.
        let _ = self.cycle.locked().take().map(JoinHandle::join);
        let state = state.locked();
        if !holds_any(&state) {
            backend.close();
        } else if !options.is_dry_run && options.onlooker.is_none() {
            let (tasks, nodes) = (state.attempts_under_way().len(), state.tally().nodes);
            tracing::warn!(
                tasks,
                nodes,
                "these carry on, and the next start picks them up; `snugfit down --now` ends them"
            );
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    /// The nodes that may call the server. Only a paid cloud has any.
    pub(crate) fn roll(&self) -> Option<Arc<NodeRegistry>> {
        self.shared.backend.roll().cloned()
    }

    /// Hands a node to the agent that the engine knows to be on it by this credential.
    pub(crate) fn relieve(&self, credential: &str) -> Result<Takeover, Refusal> {
        let backend = &self.shared.backend;
        let (adapters, roll) = backend.adapters().zip(backend.roll()).ok_or(Refusal::Stranger)?;
        let node = adapters.engine.vouch_for(credential).map_err(|error| {
            tracing::debug!("cannot review an agent's token: {error}");
            Refusal::Closed(AgentError("the token cannot be reviewed just now".to_owned()))
        })?;
        roll.relieve(node.ok_or(Refusal::Stranger)?)
    }

    /// With the preferences applied.
    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.shared.settings.locked())
    }

    /// Returns once the task is stored.
    pub(crate) fn submit(&self, task: NewTask) -> Result<TaskId, ServiceError> {
        self.intake.submit(self.rounded(task))
    }

    /// Stores all or none, with one wait for the disk.
    fn submit_all(&self, tasks: Vec<NewTask>) -> Result<Vec<TaskId>, StoreError> {
        self.intake.submit_all(tasks.into_iter().map(|task| self.rounded(task)))
    }

    fn rounded(&self, mut task: NewTask) -> NewTask {
        self.settings().policy.round(&mut task.request);
        task
    }

    /// The attempt that is under way, by its number, with what it has said so far.
    pub(crate) fn live_log(&self, task: TaskId) -> Option<(u32, AttemptLog)> {
        let attempt = self.inspect(|state, _| state.attempt_at(task))?;
        Some((attempt.number, self.shared.backend.adapters()?.engine.log(attempt)?))
    }

    /// The loop waits meanwhile. Tasks that have ended and nodes that have gone are in the store.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&State, Duration) -> T) -> T {
        look(&self.shared.state.locked(), self.store().now())
    }

    /// Why nothing can be stored or done just now, if that is so.
    pub(crate) fn stall(&self) -> Option<String> {
        self.shared.stall.locked().clone()
    }

    /// Returns once the loop has stored its answer to all that was posted before.
    fn await_storing(&self) -> Result<(), ServiceError> {
        let (receipt, received) = mpsc::channel();
        if self.stall().is_none() {
            self.shared.post.send(Message::Receipt(receipt));
        } else {
            drop(receipt);
        }
        received.recv().map_err(|_| match self.stall() {
            Some(cause) => ServiceError::Unavailable(format!("{cause}, and try again")),
            None => ServiceError::stopping(),
        })
    }
}

fn control_settings(settings: &Settings, backend: &Backend) -> ControlSettings {
    let is_dry_run = backend.adapters().is_none();
    let calls_outlive_server = !backend.is_this_machine();
    ControlSettings {
        zones: backend.zones(),
        is_dry_run,
        calls_outlive_server,
        ..settings.control.clone()
    }
}
