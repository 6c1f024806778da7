//! The Slurm engine's answers to the service.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use super::{
    attempt::AttemptContext,
    commands::Commands,
    direct::{Defaults, Reader, job_ids},
    names::{FEATURE, Names},
    shared::{ActiveAttempt, Node, Shared, State},
    watch,
};
use crate::{
    catalog::{Catalog, EngineKind},
    engine::{
        DirectEnd, Engine, EngineError, Explanation, FactCallback, Key, Scheduler, Snapshot, Work,
    },
    host::Locked,
    model::{Attempt, Backing, Fact, Launch, Measurements, NodeId, Outcome, Start, Usable},
    protocol::{
        Agent, AttemptLog, DirectId,
        slurm::{NodeDeclaration, SlurmCommand, SlurmNodes},
    },
    task::Activity,
    units::Bytes,
};

/// What the engine is made with.
pub(crate) struct Setup {
    pub store_id: String,
    pub commands: Commands,
    /// `engine.selector`.
    pub partitions: Option<String>,
    pub catalog: Catalog,
    pub defaults: Defaults,
    /// How long a TES task's job may stay pending for want of the room that was kept for it.
    pub placement_deadline: Duration,
    /// `sizing.enabled`.
    pub is_sizing: bool,
}

pub(crate) struct SlurmEngine(Arc<Shared>);

impl SlurmEngine {
    pub(crate) fn start(
        setup: Setup,
        agent: Arc<dyn Agent>,
        slurm_nodes: Arc<dyn SlurmNodes>,
        report: FactCallback,
    ) -> io::Result<Self> {
        let Setup {
            store_id,
            commands,
            partitions,
            catalog,
            defaults,
            placement_deadline,
            is_sizing,
        } = setup;
        let reader = Reader {
            names: Names::new(&store_id, rustix::process::geteuid().as_raw()),
            partitions: partitions
                .iter()
                .flat_map(|list| list.split(','))
                .map(|it| it.trim().into())
                .collect(),
            node_types: catalog.node_types().iter().map(|it| it.name.clone()).collect(),
            defaults,
        };
        let (state, changed) =
            (Mutex::new(State::new(Arc::clone(&report), is_sizing)), Condvar::new());
        let shared = Arc::new(Shared {
            commands,
            reader,
            catalog,
            placement_deadline,
            agent,
            slurm_nodes,
            report,
            direct_logs: Default::default(),
            state,
            changed,
        });
        let watched = Arc::downgrade(&shared);
        thread::Builder::new()
            .name("slurm".to_owned())
            .spawn(move || watch::poll_forever(&watched))?;
        Ok(Self(shared))
    }

    /// Runs a call that waits for a node on a thread of its own.
    fn in_background(&self, work: impl FnOnce(&Shared) + Send + 'static) -> io::Result<()> {
        let shared = Arc::clone(&self.0);
        thread::Builder::new().spawn(move || work(&shared)).map(drop)
    }
}

impl Engine for SlurmEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let Shared { catalog, reader, state, .. } = &*self.0;
        let node_type = catalog.node_type(&launch.node_type);
        let node_type =
            node_type.ok_or_else(|| EngineError("its type has left the catalog".to_owned()))?;
        let local_disk = catalog.usable(node_type, EngineKind::Slurm).local_disk;
        let features =
            [FEATURE, &node_type.name, &launch.market.to_string(), &node_type.arch.to_string()]
                .map(String::from);
        let declared = NodeDeclaration {
            node: launch.node,
            name: reader.names.node(launch.node),
            scratch: launch.scratch.map(|scratch| scratch.id),
            cpus: node_type.usable_cpus.unwrap_or(node_type.cpus),
            memory: node_type.usable_memory.unwrap_or(node_type.memory),
            disk: launch.scratch.map_or(Bytes::ZERO, |scratch| match scratch.backing {
                Backing::LocalDisk(size) => size,
                Backing::Volume(volume) => EngineKind::Slurm.scratch_on(volume.size),
            }),
            gpus: node_type.gpus,
            features: features.into(),
        };
        let admitted =
            Node { local_disk, has_joined: false, awaits_direct_job: false, missing_since: None };
        state.locked().nodes.entry(launch.node).or_insert(admitted);
        let Launch { node, scratch, swap, .. } = *launch;
        let started = self.in_background(move |Shared { slurm_nodes, agent, state, .. }| {
            let sent = slurm_nodes.ask(node, SlurmCommand::Declare(declared));
            let set_up = sent.and_then(|_| agent.set_up_node(node, scratch, swap));
            if let Some(error) = set_up.err().filter(|_| state.locked().nodes.contains_key(&node)) {
                tracing::warn!(%node, "cannot set the node up: {error}");
            }
        });
        // The node then misses its boot deadline and is replaced, and its type is not blamed.
        if let Err(error) = started {
            tracing::warn!(%node, "cannot set the node up: {error}");
        }
        Ok(None)
    }

    /// Whatever is left of the node in Slurm is deleted when a later poll sees it.
    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        let mut state = self.0.state.locked();
        state.nodes.remove(&node);
        state.released.insert(node);
        let is_listed = state.snapshot.as_ref().is_none_or(|it| it.nodes.contains_key(&node));
        drop(state);
        match self.0.commands.remove_node(&self.0.reader.names.node(node)) {
            Err(error) if is_listed => Err(EngineError(error.to_string())),
            // The node may never have registered.
            _ => Ok(()),
        }
    }

    fn start(&self, start: Start, work: Work) {
        let (attempt, node) = (start.attempt, start.node);
        let run = move |shared: &Shared| {
            let outcome = match work {
                Work::Job(job) => AttemptContext { shared, start, job }.run(),
                Work::Command(_) => Outcome::NotStarted("Slurm runs only a server's tasks".into()),
            };
            shared.end(attempt, outcome);
        };
        let launch = || self.in_background(run).map(|()| ActiveAttempt::default());
        self.0.state.locked().attempts.start(attempt, node, launch);
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        self.0.state.locked().log(attempt).cloned().or_else(|| self.0.direct_logs.get(attempt))
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        self.0.state.locked().log(attempt)?.usage.activity
    }

    fn forget(&self, attempt: Attempt) {
        self.0.direct_logs.forget(attempt);
        let Some(node) = self.0.state.locked().attempts.forget(attempt) else { return };
        let command = SlurmCommand::Discard(attempt);
        // If this fails, the folder is deleted with the node.
        let _ = self.in_background(move |shared| drop(shared.slurm_nodes.ask(node, command)));
    }

    /// Each of the other attempts has left only a small folder, which is deleted with its node.
    fn forget_all_but(&self, _attempts: &BTreeSet<Attempt>) {}

    fn cancel(&self, attempt: Attempt) {
        let mut state = self.0.state.locked();
        if !state.attempts.contains(attempt) {
            // The attempt's start was deferred, but an earlier server may have submitted its job.
            state.abandoned.insert(self.0.reader.names.job(attempt));
        }
        if let Some(active) = state.attempts.cancel(attempt) {
            active.cancel();
        }
    }

    fn close(&self, node: NodeId) {
        // Slurm may have put jobs on the node, so a repeated call is answered while it drains. The
        // step would otherwise take the wait for a node's silence.
        if !self.0.state.locked().closing.insert(node) {
            (self.0.report)(Fact::Closed { node, is_empty: false });
        }
    }

    /// Slurm kills a job that it has signaled after its own `KillWait`.
    fn kill_all(&self) {
        self.0.state.locked().attempts.stop_all(ActiveAttempt::cancel);
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }
}

impl Scheduler for SlurmEngine {
    fn direct_work(&self) -> Option<Snapshot> {
        let snapshot = self.0.state.locked().snapshot.clone()?;
        let (tasks, shares_cpus) =
            (self.0.reader.tasks(&snapshot.jobs), snapshot.sharing.offers_fractions());
        Some(Snapshot { tasks, shares_cpus, ..Snapshot::default() })
    }

    /// The tasks of an array share one comment.
    fn explain(&self, key: &Key, explanation: &Explanation) {
        let job = key.split(['_', '/']).next().unwrap_or_default();
        self.0.state.locked().explanations.insert(job.to_owned(), Arc::clone(&explanation.text));
    }

    fn steer(&self, node: NodeId, keys: &[Key]) {
        if let Some(node) = self.0.state.locked().nodes.get_mut(&node) {
            node.awaits_direct_job = !keys.is_empty();
        }
    }

    fn measure(&self, ends: &[DirectEnd]) -> Vec<Measurements> {
        let snapshot = self.0.state.locked().snapshot.clone().filter(|_| !ends.is_empty());
        let ids = snapshot.as_ref().map(|it| job_ids(&it.jobs)).unwrap_or_default();
        let id_of = |key: &str| {
            let job = key.split('/').next()?;
            DirectId::of_job(ids.get(job).copied().unwrap_or(job))
        };
        self.0.direct_logs.measure(&self.0.agent, ends, id_of)
    }

    fn withdraw(&self, key: &Key) {
        self.0.state.locked().withdrawals.extend(key.split('/').next().map(String::from));
    }
}
