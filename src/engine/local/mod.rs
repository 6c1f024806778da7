//! Running tasks on this machine, each under a keeper and, where there are any, in a cgroup.

mod attempt;
mod dossier;
mod gpus;
mod reserve;
mod running;
mod share;

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, PoisonError, atomic::AtomicBool},
    thread,
};

use attempt::Errand;
use dossier::Dossier;
use gpus::GpuTable;
use running::Running;

use super::{Engine, EngineError, Report, Work, outcome::Ending, patience};
use crate::{
    catalog::{Catalog, EngineKind},
    host::{Locked, cgroup::Cgroup, headroom, process, process::ProcessTable},
    model::{Attempt, Fact, Launch, NodeId, Outcome, Start, Usable},
    protocol::{Agent, AgentError, AttemptLog, node_folder},
    task::Activity,
    units::Bytes,
};

/// Set to [`LocalSetup::run_id`] in every task, so that its processes can be found without a cgroup.
pub(crate) const RUN_ID_VARIABLE: &str = "SNUGFIT_RUN_ID";

/// Where on this machine tasks run.
#[derive(Debug)]
pub(crate) struct LocalSetup {
    pub run_id: String,
    /// Holds the `TMPDIR` of each task that has no scratch.
    pub folder: PathBuf,
    /// A folder above the files of all scratch. Its filesystem must not fill.
    pub host_folder: PathBuf,
    /// The parent of the nodes' cgroups, each of which is named by its node's id.
    pub cgroup: Option<Cgroup>,
    /// False where scratch is plain folders.
    pub has_volumes: bool,
    /// Holds a folder for each attempt, which no task can reach.
    pub attempts: PathBuf,
    /// The local cloud's books, which say what nodes there are.
    pub cloud_state: PathBuf,
    /// Whether tasks outlive this process, for the next one to pick up.
    pub is_durable: bool,
}

/// The tasks' standard streams. By default they read nothing and write where snugfit does.
#[derive(Debug, Default)]
pub(crate) struct Streams {
    /// Whether they read snugfit's own input.
    pub has_input: bool,
    pub output: Option<OwnedFd>,
    pub errors: Option<OwnedFd>,
}

pub(crate) struct LocalEngine(Arc<Shared>);

/// What the engine shares with the thread of each attempt.
struct Shared {
    place: LocalSetup,
    streams: Streams,
    catalog: Catalog,
    agent: Arc<dyn Agent>,
    report: Report,
    /// On the host's own disk.
    free_at_start: Bytes,
    /// Whether that disk is so full that tasks that write to it are ended.
    is_short_of_room: AtomicBool,
    books: Mutex<Books>,
    gpus: Mutex<GpuTable>,
    /// Rung when an attempt ends or a node's set-up does.
    changed: Condvar,
}

#[derive(Default)]
struct Books {
    nodes: BTreeMap<NodeId, Node>,
    running: BTreeMap<Attempt, Arc<Running>>,
    ended: BTreeMap<Attempt, Ended>,
    /// The runner's notes that `run` has printed.
    notes_shown: BTreeSet<String>,
}

#[derive(Default)]
struct Node {
    set_ups_in_progress: u32,
    /// There is none until the node is set up.
    outfit: Option<Outfit>,
    is_closed: bool,
}

/// What a node offers all of its tasks.
#[derive(Clone)]
struct Outfit {
    scratch: Option<PathBuf>,
    has_swap: bool,
}

struct Ended {
    outcome: Outcome,
    log: AttemptLog,
}

impl Books {
    fn attempts_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Running>> {
        self.running.values().filter(move |running| running.node == node)
    }
}

impl LocalEngine {
    pub(crate) fn new(
        place: LocalSetup,
        streams: Streams,
        catalog: Catalog,
        agent: Arc<dyn Agent>,
        report: Report,
    ) -> std::io::Result<Self> {
        let (books, changed, is_short_of_room) = Default::default();
        let free_at_start = headroom::measure(&place.host_folder)?.free;
        let recorded = |attempt| Some((attempt, Dossier::of(&place, attempt).gpus()?));
        let gpus = GpuTable::of_this_machine(
            Dossier::all(&place).into_iter().filter_map(recorded).collect(),
        );
        let shared = Arc::new(Shared {
            gpus: Mutex::new(gpus),
            place,
            streams,
            catalog,
            agent,
            report,
            free_at_start,
            is_short_of_room,
            books,
            changed,
        });
        reserve::guard(&shared)?;
        Ok(Self(shared))
    }
}

impl Engine for LocalEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let Shared { books, agent, catalog, changed, .. } = &*self.0;
        {
            let mut books = books.locked();
            let node = books.nodes.entry(launch.node).or_default();
            if node.is_closed {
                return Ok(None);
            }
            if !node_folder(&self.0.place.cloud_state, launch.node).exists() {
                return Err(EngineError("it has gone, as after a reboot".to_owned()));
            }
            node.set_ups_in_progress += 1;
        }
        let measured = agent.set_up_node(launch.node, launch.scratch, launch.swap);
        let has_swap = launch.swap.is_some() && self.0.place.has_volumes;
        books.locked().nodes.entry(launch.node).and_modify(|node| {
            node.set_ups_in_progress -= 1;
            node.outfit =
                measured.clone().ok().map(|found| Outfit { scratch: found.mount, has_swap });
        });
        changed.notify_all();
        // A slice has what its catalog says, but never more memory than the machine.
        let (memory, slice) =
            (measured?.memory, catalog.usable_by_name(&launch.node_type, EngineKind::Local));
        Ok(slice.map(|slice| Usable { memory: slice.memory.min(memory), ..slice }))
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        let mut books = self.0.books.locked();
        books.nodes.entry(node).or_default().is_closed = true;
        books.attempts_on(node).for_each(|running| running.kill(Ending::Canceled));
        // Its devices must outlast whatever may still be formatting or writing to them.
        let is_busy = |books: &mut Books| {
            books.nodes.get(&node).is_some_and(|node| node.set_ups_in_progress > 0)
                || books.attempts_on(node).next().is_some()
        };
        drop(self.0.changed.wait_while(books, is_busy).unwrap_or_else(PoisonError::into_inner));
        self.0.agent.tear_down_node(node)?;
        let mut books = self.0.books.locked();
        // A late set-up is refused by the cloud's books too, once the node is out of them.
        let is_on_the_books = |&id: &NodeId| node_folder(&self.0.place.cloud_state, id).exists();
        books.nodes.retain(|id, node| node.set_ups_in_progress > 0 || is_on_the_books(id));
        Ok(())
    }

    fn start(&self, start: Start, work: Work) {
        let attempt = start.attempt;
        let mut books = self.0.books.locked();
        if self.0.report_again(&books, attempt) {
            return;
        }
        let node = books.nodes.get(&start.node);
        let outfit = node.and_then(|node| node.outfit.clone());
        let may_start = outfit.is_some() && node.is_some_and(|node| !node.is_closed);
        let running = Arc::new(Running::new(&start, self.0.place.cgroup.as_ref()));
        books.running.insert(attempt, Arc::clone(&running));
        let shared = Arc::clone(&self.0);
        let spawned = thread::Builder::new().spawn(move || {
            let (shared, running) = (&*shared, &*running);
            let ended = Errand { shared, running, start, work, outfit, may_start }.run();
            shared.end(&mut shared.books.locked(), attempt, ended);
        });
        if let Err(error) = spawned {
            books.running.remove(&attempt);
            (self.0.report)(patience::no_thread(attempt, &error));
        }
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        let books = self.0.books.locked();
        if let Some(ended) = books.ended.get(&attempt) {
            return Some(ended.log.clone());
        }
        let has_started = books.running.get(&attempt)?.keeper().is_some();
        drop(books);
        let mut report = Dossier::of(&self.0.place, attempt).report();
        if !has_started && reserve::is_short(&self.0) {
            report.notes.push(reserve::WAITING.to_owned());
        }
        Some(AttemptLog { report, usage: self.0.agent.usage(attempt).unwrap_or_default() })
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        let keeper = self.0.books.locked().running.get(&attempt)?.keeper()?.id()?;
        let of_cgroup = self.0.agent.usage(attempt).ok().and_then(|usage| usage.activity);
        Some(of_cgroup.unwrap_or_else(|| process::activity(ProcessTable::snapshot().tree(keeper))))
    }

    fn forget(&self, attempt: Attempt) {
        let ended = self.0.books.locked().ended.remove(&attempt);
        if ended.is_some() {
            Dossier::of(&self.0.place, attempt).discard();
        }
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        for attempt in Dossier::all(&self.0.place).into_iter().filter(|it| !attempts.contains(it)) {
            // A task that the agent does not let go of leaves with its node.
            let _ = self.0.agent.leave(attempt);
            Dossier::of(&self.0.place, attempt).discard();
            self.0.gpus.locked().release(attempt);
        }
    }

    fn cancel(&self, attempt: Attempt) {
        let mut books = self.0.books.locked();
        if let Some(running) = books.running.get(&attempt) {
            running.ask_to_end(Ending::Canceled);
        } else if !self.0.report_again(&books, attempt) {
            self.0.end(&mut books, attempt, Ended::early(Outcome::Canceled));
        }
    }

    fn close(&self, node: NodeId) {
        let mut books = self.0.books.locked();
        books.nodes.entry(node).or_default().is_closed = true;
        (self.0.report)(Fact::Closed { node, is_empty: books.attempts_on(node).next().is_none() });
    }

    fn kill_all(&self) {
        self.0.books.locked().running.values().for_each(|running| running.kill(Ending::Canceled));
    }
}

impl Shared {
    fn end(&self, books: &mut Books, attempt: Attempt, ended: Ended) {
        books.running.remove(&attempt);
        self.gpus.locked().release(attempt);
        books.ended.insert(attempt, ended);
        self.report_again(books, attempt);
        self.changed.notify_all();
    }

    /// Reports where an attempt stands, and says whether it is known.
    fn report_again(&self, books: &Books, attempt: Attempt) -> bool {
        if let Some(Ended { outcome, log }) = books.ended.get(&attempt) {
            let (outcome, measured) = (outcome.clone(), log.measured());
            (self.report)(Fact::Ended { attempt, outcome, measured });
            return true;
        }
        let running = books.running.get(&attempt);
        if running.is_some_and(|running| running.keeper().is_some()) {
            (self.report)(Fact::Started(attempt));
        }
        running.is_some()
    }
}

impl Ended {
    /// Of an attempt that never ran.
    fn early(outcome: Outcome) -> Self {
        Self { outcome, log: AttemptLog::default() }
    }
}

impl From<AgentError> for EngineError {
    fn from(error: AgentError) -> Self {
        Self(error.0)
    }
}
