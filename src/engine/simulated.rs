//! The engine through which tests drive a paid cloud's nodes. It runs nothing: it prepares each
//! attempt's scratch through the node's agent, and the test plays the task.
//!
//! For the first attempt at `t7` the engine writes `t7.1.started` in its folder, with the node and
//! the scratch as JSON. The attempt ends once `t7.1.ended` holds an [`Outcome`], such as
//! `{"Exited": 0}`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    error::Error,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use serde_json::json;

use super::{Engine, EngineError, FactCallback, Work, attempt_table::AttemptTable};
use crate::{
    catalog::{Catalog, EngineKind},
    host::{Locked, write_atomically},
    model::{Attempt, Fact, Launch, NodeId, Outcome, ScratchSpec, Start, TaskScratch, Usable},
    protocol::{Agent, AttemptLog, RunningTask, Usage},
};

/// Setting this variable to a folder replaces the configured engine with this one.
const FOLDER_VARIABLE: &str = "SNUGFIT_TEST_ENGINE";
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct SimulatedEngine {
    folder: PathBuf,
    catalog: Arc<Catalog>,
    /// The engine whose overhead on a node is assumed.
    kind: EngineKind,
    agent: Arc<dyn Agent>,
    report: FactCallback,
    shared_scratch: Arc<Mutex<BTreeMap<NodeId, ScratchSpec>>>,
    attempts: Arc<Mutex<AttemptTable<()>>>,
}

impl SimulatedEngine {
    /// The folder that a test has named, if any.
    pub(crate) fn folder() -> Option<PathBuf> {
        env::var_os(FOLDER_VARIABLE).map(PathBuf::from)
    }

    pub(crate) fn new(
        folder: PathBuf,
        catalog: Catalog,
        kind: EngineKind,
        agent: Arc<dyn Agent>,
        report: FactCallback,
    ) -> Self {
        tracing::warn!("{FOLDER_VARIABLE} is set: nodes are bought, but no task runs");
        let attempts = Arc::new(Mutex::new(AttemptTable::new(Arc::clone(&report))));
        let (catalog, shared_scratch) = (Arc::new(catalog), Arc::default());
        Self { folder, catalog, kind, agent, report, shared_scratch, attempts }
    }

    fn file(&self, Attempt { task, number }: Attempt, stage: &str) -> PathBuf {
        self.folder.join(format!("{task}.{number}.{stage}"))
    }

    fn outcome(&self, attempt: Attempt) -> Option<Outcome> {
        serde_json::from_slice(&fs::read(self.file(attempt, "ended")).ok()?).ok()
    }

    fn begin(&self, start: &Start) -> Result<(), Box<dyn Error>> {
        let Start { attempt, node, .. } = *start;
        let started = self.file(attempt, "started");
        if !started.exists() {
            let spec = match start.scratch {
                TaskScratch::None => None,
                TaskScratch::Shared(_) => self.shared_scratch.locked().get(&node).copied(),
                TaskScratch::Own(spec) => Some(spec),
            };
            let folder = spec.map(|spec| self.agent.make_scratch(node, spec)).transpose()?;
            let scratch = spec.map(|spec| spec.id);
            self.agent.enter(RunningTask {
                attempt,
                node,
                scratch,
                cgroup: None,
                allocation: None,
                memory: None,
            })?;
            let place = json!({"node": node.to_string(), "scratch": folder});
            write_atomically(&started, place.to_string().as_bytes())?;
        }
        self.attempts.locked().mark_started(attempt);
        Ok(())
    }

    fn run(&self, start: &Start) -> Result<(Outcome, AttemptLog), Box<dyn Error>> {
        let attempt = start.attempt;
        self.begin(start)?;
        let outcome = loop {
            match self.outcome(attempt) {
                Some(outcome) => break outcome,
                None => thread::sleep(POLL),
            }
        };
        let mut peak_scratch = None;
        if outcome != Outcome::Lost {
            peak_scratch = self.agent.leave(attempt)?.peak_scratch;
            if let TaskScratch::Own(spec) = start.scratch {
                self.agent.remove_scratch(spec.id)?;
            }
        }
        let usage = Usage { peak_scratch, ..Usage::default() };
        Ok((outcome, AttemptLog { usage, ..AttemptLog::default() }))
    }
}

impl Engine for SimulatedEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let Launch { node, scratch, swap, .. } = *launch;
        let usable = self.catalog.usable_by_name(&launch.node_type, self.kind);
        let usable = usable.ok_or_else(|| EngineError("its type is unknown".to_owned()))?;
        self.shared_scratch.locked().extend(scratch.map(|scratch| (node, scratch)));
        let Self { agent, report, .. } = self.clone();
        thread::spawn(move || match agent.set_up_node(node, scratch, swap) {
            Ok(_) => report(Fact::Joined { node, usable }),
            Err(error) => tracing::warn!(%node, "cannot set up the node: {error}"),
        });
        Ok(None)
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.shared_scratch.locked().remove(&node);
        Ok(self.agent.tear_down_node(node)?)
    }

    fn start(&self, start: Start, _: Work) {
        let (engine, attempt, node) = (self.clone(), start.attempt, start.node);
        let run = move || {
            let (outcome, log) = engine.run(&start).unwrap_or_else(|error| {
                let canceled = engine.outcome(attempt).filter(|it| *it == Outcome::Canceled);
                let outcome = canceled.unwrap_or_else(|| Outcome::RunnerFailed(error.to_string()));
                (outcome, AttemptLog::default())
            });
            engine.attempts.locked().end(attempt, outcome, log);
        };
        self.attempts.locked().start(attempt, node, || thread::Builder::new().spawn(run).map(drop));
    }

    fn log(&self, _: Attempt) -> Option<AttemptLog> {
        None
    }

    fn forget(&self, attempt: Attempt) {
        self.attempts.locked().forget_if_ended(attempt);
    }

    fn forget_all_but(&self, _: &BTreeSet<Attempt>) {}

    fn cancel(&self, attempt: Attempt) {
        let outcome = json!(Outcome::Canceled).to_string();
        if let Err(error) = write_atomically(&self.file(attempt, "ended"), outcome.as_bytes()) {
            tracing::warn!("cannot cancel {}: {error}", attempt.task);
        }
    }

    fn close(&self, node: NodeId) {
        let is_empty = self.attempts.locked().is_node_empty(node);
        (self.report)(Fact::Closed { node, is_empty });
    }

    fn kill_all(&self) {}
}
