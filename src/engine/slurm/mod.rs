//! Slurm: dynamic nodes, TES tasks as batch jobs pinned to them, and the queue as direct work.

mod attempt;
mod checks;
mod commands;
mod direct;
mod names;
mod origin;
mod rows;
mod watch;

pub(crate) use checks::{Largest, checks};

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

use self::{
    attempt::Errand,
    direct::{Defaults, Reader},
    names::{FEATURE, Names},
    watch::Picture,
};
use super::{Engine, EngineError, Explanation, Key, Report, Scheduler, Snapshot, Work, patience};
use crate::{
    catalog::{Catalog, EngineKind},
    host::Locked,
    model::{Attempt, Backing, Fact, Launch, NodeId, Outcome, Start, Usable},
    protocol::{
        Agent, AttemptLog,
        slurm::{NodeDeclaration, SlurmCommand, SlurmNodes},
    },
    task::Activity,
    units::Bytes,
};

/// All that the engine is told.
pub(crate) struct Setup {
    pub store_id: String,
    /// `engine.selector`.
    pub partitions: Option<String>,
    pub catalog: Catalog,
    pub defaults: Defaults,
    /// How long a TES task's job may stay pending for want of the room that was kept for it.
    pub placement_deadline: Duration,
}

pub(crate) struct SlurmEngine(Arc<Shared>);

/// What the engine shares with its watch and with the thread of each attempt.
struct Shared {
    reader: Reader,
    catalog: Catalog,
    placement_deadline: Duration,
    agent: Arc<dyn Agent>,
    slurm_nodes: Arc<dyn SlurmNodes>,
    report: Report,
    books: Mutex<Books>,
    /// Rung with each new picture.
    changed: Condvar,
}

#[derive(Default)]
struct Books {
    /// None until Slurm has answered, and while it does not.
    picture: Option<Arc<Picture>>,
    nodes: BTreeMap<NodeId, Node>,
    /// The nodes of which the step has asked whether they are empty.
    closing: BTreeSet<NodeId>,
    /// One that was still booting can register between its release and its machine's end.
    released: BTreeSet<NodeId>,
    attempts: BTreeMap<Attempt, Entry>,
    /// By job, what is yet to be written.
    explanations: BTreeMap<String, Arc<str>>,
    withdrawals: BTreeSet<String>,
    /// The job names of attempts that were reported as ended before Slurm said so.
    abandoned: BTreeSet<String>,
}

struct Node {
    local_disk: Bytes,
    has_joined: bool,
    /// Since when Slurm has neither listed it nor had a job on it.
    missing_since: Option<Instant>,
}

struct Entry {
    node: NodeId,
    canceled_at: Option<Instant>,
    has_started: bool,
    log: AttemptLog,
    outcome: Option<Outcome>,
}

impl Entry {
    fn cancel(&mut self) {
        self.canceled_at.get_or_insert_with(Instant::now);
    }
}

impl SlurmEngine {
    pub(crate) fn start(
        setup: Setup,
        agent: Arc<dyn Agent>,
        slurm_nodes: Arc<dyn SlurmNodes>,
        report: Report,
    ) -> io::Result<Self> {
        let Setup { store_id, partitions, catalog, defaults, placement_deadline } = setup;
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
        let (books, changed) = Default::default();
        let shared = Arc::new(Shared {
            reader,
            catalog,
            placement_deadline,
            agent,
            slurm_nodes,
            report,
            books,
            changed,
        });
        let watched = Arc::downgrade(&shared);
        thread::Builder::new()
            .name("slurm".to_owned())
            .spawn(move || watch::keep_watch(&watched))?;
        Ok(Self(shared))
    }

    /// For a call that waits on a node.
    fn later(&self, work: impl FnOnce(&Shared) + Send + 'static) -> io::Result<()> {
        let shared = Arc::clone(&self.0);
        thread::Builder::new().spawn(move || work(&shared)).map(drop)
    }
}

impl Engine for SlurmEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let Shared { catalog, reader, books, .. } = &*self.0;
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
        let admitted = Node { local_disk, has_joined: false, missing_since: None };
        books.locked().nodes.entry(launch.node).or_insert(admitted);
        let Launch { node, scratch, swap, .. } = *launch;
        let started = self.later(move |Shared { slurm_nodes, agent, books, .. }| {
            let enlisted = slurm_nodes.ask(node, SlurmCommand::Declare(declared));
            let set_up = enlisted.and_then(|_| agent.set_up_node(node, scratch, swap));
            if let Some(error) = set_up.err().filter(|_| books.locked().nodes.contains_key(&node)) {
                tracing::warn!(%node, "cannot set the node up: {error}");
            }
        });
        // The node then misses its boot deadline and is replaced, and its type is not blamed.
        if let Err(error) = started {
            tracing::warn!(%node, "cannot set the node up: {error}");
        }
        Ok(None)
    }

    /// What is left of the node in Slurm goes once the watch sees it.
    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        let mut books = self.0.books.locked();
        books.nodes.remove(&node);
        books.released.insert(node);
        let is_listed = books.picture.as_ref().is_none_or(|it| it.nodes.contains_key(&node));
        drop(books);
        match commands::remove_node(&self.0.reader.names.node(node)) {
            Err(error) if is_listed => Err(EngineError(error.to_string())),
            // It may never have registered.
            _ => Ok(()),
        }
    }

    fn start(&self, start: Start, work: Work) {
        let (attempt, mut books) = (start.attempt, self.0.books.locked());
        if let Some(entry) = books.attempts.get(&attempt) {
            return self.0.report_again(attempt, entry);
        }
        let entry = Entry {
            node: start.node,
            canceled_at: None,
            has_started: false,
            log: AttemptLog::default(),
            outcome: None,
        };
        books.attempts.insert(attempt, entry);
        drop(books);
        let Work::Job(job) = work else {
            let refusal = "Slurm runs only a server's tasks".to_owned();
            return self.0.end(attempt, Outcome::NotStarted(refusal));
        };
        if let Err(error) = self.later(move |shared| Errand { shared, start, job }.run()) {
            self.0.books.locked().attempts.remove(&attempt);
            (self.0.report)(patience::no_thread(attempt, &error));
        }
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        self.0.books.locked().attempts.get(&attempt).map(|entry| entry.log.clone())
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        self.0.books.locked().attempts.get(&attempt)?.log.usage.activity
    }

    fn forget(&self, attempt: Attempt) {
        if let Some(Entry { node, .. }) = self.0.books.locked().attempts.remove(&attempt) {
            // Failing this, the folder goes with the node.
            let _ = self.later(move |shared| {
                drop(shared.slurm_nodes.ask(node, SlurmCommand::Discard(attempt)))
            });
        }
    }

    /// All that is left of the others is a small folder each, which goes with its node.
    fn forget_all_but(&self, _attempts: &BTreeSet<Attempt>) {}

    fn cancel(&self, attempt: Attempt) {
        let mut books = self.0.books.locked();
        if let Some(entry) = books.attempts.get_mut(&attempt) {
            return entry.cancel();
        }
        // Its start was deferred, but an earlier server may have submitted it.
        books.abandoned.insert(self.0.reader.names.job(attempt));
        let (outcome, measured) = (Outcome::Canceled, Default::default());
        (self.0.report)(Fact::Ended { attempt, outcome, measured });
    }

    fn close(&self, node: NodeId) {
        // Slurm may have put jobs on it, so the step must not take the wait for a node's silence.
        if !self.0.books.locked().closing.insert(node) {
            (self.0.report)(Fact::Closed { node, is_empty: false });
        }
    }

    /// Slurm kills what it has told to end, after its own `KillWait`.
    fn kill_all(&self) {
        self.0.books.locked().attempts.values_mut().for_each(Entry::cancel);
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }
}

impl Scheduler for SlurmEngine {
    fn direct_work(&self) -> Option<Snapshot> {
        let picture = self.0.books.locked().picture.clone()?;
        Some(Snapshot { tasks: self.0.reader.tasks(&picture.jobs), ..Snapshot::default() })
    }

    /// The tasks of an array share one comment.
    fn explain(&self, key: &Key, explanation: &Explanation) {
        let job = key.split(['_', '/']).next().unwrap_or_default();
        self.0.books.locked().explanations.insert(job.to_owned(), Arc::clone(&explanation.text));
    }

    fn withdraw(&self, key: &Key) {
        self.0.books.locked().withdrawals.extend(key.split('/').next().map(String::from));
    }
}

impl Shared {
    /// The first outcome stands.
    fn end(&self, attempt: Attempt, outcome: Outcome) {
        if let Some(entry) = self.books.locked().attempts.get_mut(&attempt) {
            entry.outcome.get_or_insert(outcome);
            self.report_again(attempt, entry);
        }
    }

    fn report_again(&self, attempt: Attempt, entry: &Entry) {
        if entry.has_started {
            (self.report)(Fact::Started(attempt));
        }
        if let Some(outcome) = entry.outcome.clone() {
            (self.report)(Fact::Ended { attempt, outcome, measured: entry.log.measured() });
        }
    }
}
