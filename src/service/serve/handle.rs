//! Starting and stopping a service, submitting tasks to it, and reading from it.

use std::{
    sync::{Arc, Mutex},
    thread::{Builder, JoinHandle},
    time::Duration,
};

use super::{Shared, stored_loop};
use crate::{
    config::Settings,
    control::State,
    engine::slurm::Controller,
    gateway::{NodeRegistry, Refusal},
    host::Locked,
    model::{Buying, Fact, NodeId, NodeSummary, TaskId},
    protocol::{AgentError, AttemptLog, node::Takeover},
    service::{Inbox, ServiceError, ServiceOptions, wiring::Backend},
    store::{NewTask, Selection, Store, StoreError},
    tes::State::{Initializing, Running},
};

/// How long a server that is stopping waits for its idle nodes on this machine to go.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(20);

/// A running autoscaler. Calls block, and may come from any thread.
#[derive(Clone)]
pub(crate) struct Service {
    pub(super) shared: Arc<Shared>,
    /// The loop's thread, unless the loop has been stopped or belongs to a run.
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Service {
    /// Carries on from whatever the state folder holds.
    pub(crate) fn open(options: ServiceOptions) -> Result<Self, ServiceError> {
        let inbox = Inbox::new();
        Self::start(Shared::recover(options, inbox.sender(), Backend::connect)?, inbox)
    }

    /// For a process that serves no route, and so can send no command to a node's agent.
    pub(crate) fn open_without_listening(
        options: ServiceOptions,
        cancels_tasks: bool,
    ) -> Result<Self, ServiceError> {
        let inbox = Inbox::new();
        let shared =
            Shared::recover(options, inbox.sender(), |options, store, settings, report| {
                if !cancels_tasks {
                    check_no_result_needs_a_server(store, settings)?;
                }
                let backend = Backend::connect(options, store, settings, report)?;
                backend.registry().inspect(|registry| registry.close());
                Ok(backend)
            });
        Self::start(shared?, inbox)
    }

    /// For a run, which runs the loop itself.
    pub(crate) fn without_thread(shared: Arc<Shared>) -> Self {
        Self { shared, thread: Arc::default() }
    }

    fn start(shared: Shared, inbox: Inbox) -> Result<Self, ServiceError> {
        let shared = Arc::new(shared);
        let thread = Builder::new().name("loop".to_owned()).spawn({
            let shared = Arc::clone(&shared);
            move || stored_loop::serve(&shared, inbox)
        })?;
        Ok(Self { shared, thread: Arc::new(Mutex::new(Some(thread))) })
    }

    /// Ends the loop. Running tasks carry on; with none, nothing is left on this machine.
    pub(crate) fn stop(&self) {
        let Shared { options, backend, sender, state, .. } = &*self.shared;
        let has_fleet = |state: &State| state.totals().has_fleet();
        if backend.is_this_machine() && state.lock().is_winding_down() {
            // This is not stored, so the next start buys again.
            sender.send(Fact::Buying(Buying::Down));
            let _ = self.shared.wait_until_recorded();
            state.wait_for(CLEAN_UP_TIMEOUT, |state| {
                (!state.is_winding_down() || !has_fleet(state)).then_some(())
            });
        }
        sender.interrupt();
        // A panic in the loop aborts the process, so the join cannot fail.
        let _ = self.thread.locked().take().map(JoinHandle::join);
        backend.controller().inspect(|controller| controller.stop());
        backend.clean_up_cluster();
        let state = state.lock();
        if let jobs @ 1.. = state.totals().cluster_jobs {
            tracing::warn!(jobs, "these carry on in the cluster, and the next start picks them up");
        }
        if !has_fleet(&state) {
            backend.close();
        } else if !options.is_dry_run {
            let (tasks, nodes) = (state.attempts_under_way().len(), state.totals().nodes);
            tracing::warn!(
                tasks,
                nodes,
                "these carry on, and the next start picks them up; `snugfit down --now` ends them"
            );
        }
    }

    /// Returns once the task is stored.
    pub(crate) fn submit(&self, task: NewTask) -> Result<TaskId, ServiceError> {
        self.shared.intake.submit(self.shared.rounded(task))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    /// The settings, with the preferences applied.
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.shared.settings()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.shared.options.is_dry_run
    }

    /// Whether tasks reserve what their kinds use.
    pub(crate) fn is_sizing(&self) -> bool {
        self.shared.backend.control_settings(&self.settings()).sizing.lowers()
    }

    /// Reads the state, and makes the loop wait meanwhile. Tasks that have ended and nodes that
    /// have gone are in the store instead.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&State, Duration) -> T) -> T {
        read(&self.shared.state.lock(), self.store().now())
    }

    /// Why nothing can be stored or done just now, if that is so.
    pub(crate) fn store_failure(&self) -> Option<String> {
        self.shared.state.store_failure()
    }

    /// The number of the task's attempt that is under way, and its log so far.
    pub(crate) fn live_log(&self, task: TaskId) -> Option<(u32, AttemptLog)> {
        let attempt = self.inspect(|state, _| state.attempt_at(task))?;
        Some((attempt.number, self.shared.backend.adapters()?.engine.log(attempt)?))
    }

    /// The node's bill so far, whether the node is still there or has gone.
    pub(crate) fn bill_of(&self, node: NodeId) -> Result<Option<NodeSummary>, StoreError> {
        match self.inspect(|state, now| state.open_bill(node, now)) {
            None => Ok(self.store().bills().settled(Duration::ZERO, Some(node))?.pop()),
            open => Ok(open),
        }
    }

    /// The nodes that may call the server. Only nodes that boot and join do so.
    pub(crate) fn registry(&self) -> Option<Arc<NodeRegistry>> {
        self.shared.backend.registry().cloned()
    }

    /// The controller of snugfit's own Slurm, if that is the engine.
    pub(crate) fn controller(&self) -> Option<&Controller> {
        self.shared.backend.controller()
    }

    /// Gives a new token to an agent that shows a credential by which the engine knows its node.
    pub(crate) fn reissue_token(&self, credential: &str) -> Result<Takeover, Refusal> {
        let backend = &self.shared.backend;
        let (adapters, registry) =
            backend.adapters().zip(backend.registry()).ok_or(Refusal::Unauthorized)?;
        let node = adapters.engine.authenticate_agent(credential).map_err(|error| {
            tracing::debug!("cannot review an agent's token: {error}");
            Refusal::Closed(AgentError("the token cannot be reviewed just now".to_owned()))
        })?;
        registry.reissue_token(node.ok_or(Refusal::Unauthorized)?)
    }
}

fn check_no_result_needs_a_server(store: &Store, settings: &Settings) -> Result<(), ServiceError> {
    let started = Selection { states: vec![Initializing, Running], ..Selection::default() };
    let engine = settings.policy.engine.capabilities();
    let has_agents = !settings.has_only_fixed_nodes();
    if !(engine.needs_server_for_results && has_agents)
        || store.tasks().ids(&started, None)?.is_empty()
    {
        return Ok(());
    }
    Err(ServiceError::Invalid(format!(
        "tasks are running under {}, and only a server can collect their results; start it, and \
         run `snugfit down` again",
        engine.title
    )))
}
