//! Kubernetes: nodes for the pods that fit nowhere, and TES tasks as Jobs.

mod access;
mod attempt;
mod cluster;
mod constraints;
mod demand;
mod ending;
mod jobs;
mod lag;
mod manifest;
mod nodes;
mod origin;
mod picture;
mod pod;
mod running;
mod scheduler;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use access::examine;
pub(crate) use settings::KubernetesSettings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Pod},
};
use kube::runtime::watcher;
use tokio::sync::Semaphore;

use self::{
    cluster::{Cluster, Shelf, watch},
    lag::Lag,
    nodes::Admitted,
    picture::{Picture, SeenNode, Watched},
    pod::SeenPod,
    running::Running,
    scheduler::{Outbox, Steering},
    settings::{Labels, OS_LABEL, STORE_LABEL},
};
use super::{Engine, EngineError, Report, Scheduler, Work, patience};
use crate::{
    catalog::Catalog,
    host::Locked,
    model::{Attempt, Fact, Launch, NodeId, Outcome, Start, Usable},
    protocol::{Agent, AttemptLog, Job, PodLayout},
    task::Activity,
    units::Bytes,
};

const ROUND: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
const REVIEWS_AT_ONCE: usize = 8;

/// The scratch to plan for a pod of a kind, given the ephemeral storage that it asks for.
pub(crate) type DiskFor = Box<dyn Fn(&str, Option<Bytes>) -> Bytes + Send + Sync>;

/// All that the engine is told.
pub(crate) struct Setup {
    pub settings: KubernetesSettings,
    pub cluster_name: String,
    pub store_id: String,
    pub catalog: Catalog,
    pub placement_deadline: Duration,
    pub disk_for: DiskFor,
    pub layout_of: fn(&Job) -> Result<PodLayout, String>,
}

/// The setup, with what follows from it.
struct Terms {
    setup: Setup,
    namespace: String,
    /// Those that every node has.
    labels: Labels,
}

impl Terms {
    fn new(setup: Setup, default_namespace: &str) -> Self {
        let Setup { settings, cluster_name, store_id, .. } = &setup;
        let namespace = settings.namespace.as_deref().unwrap_or(default_namespace).to_owned();
        let mut labels = settings.common_labels(cluster_name, store_id);
        labels.insert(OS_LABEL.to_owned(), "linux".to_owned());
        Self { setup, namespace, labels }
    }

    /// Selects this server's nodes and Jobs. Another state folder has the same ids for others.
    fn own_things(&self) -> String {
        format!("{STORE_LABEL}={}", self.setup.store_id)
    }
}

pub(crate) struct KubernetesEngine(Arc<Shared>);

struct Shared {
    terms: Terms,
    cluster: Cluster,
    agent: Arc<dyn Agent>,
    report: Report,
    /// Whoever locks both locks this first.
    picture: Mutex<Picture>,
    books: Mutex<Books>,
    outbox: Outbox,
    /// Anyone who reaches the server can cause a review.
    reviews: Semaphore,
}

#[derive(Default)]
struct Books {
    nodes: BTreeMap<NodeId, Admitted>,
    steering: BTreeMap<NodeId, Steering>,
    lag: Lag,
    running: BTreeMap<Attempt, Arc<Running>>,
    ended: BTreeMap<Attempt, (Outcome, AttemptLog)>,
    /// When dead Nodes were last looked for.
    cleared_at: Option<Instant>,
}

impl KubernetesEngine {
    /// A cluster that cannot be reached is tried again and again, and nothing is decided meanwhile.
    pub(crate) fn open(
        setup: Setup,
        agent: Arc<dyn Agent>,
        report: Report,
    ) -> Result<Self, EngineError> {
        let cluster = Cluster::connect(setup.settings.context.as_deref())?;
        let terms = Terms::new(setup, cluster.client.default_namespace());
        let (picture, books, outbox) = Default::default();
        let reviews = Semaphore::new(REVIEWS_AT_ONCE);
        let shared =
            Arc::new(Shared { terms, cluster, agent, report, picture, books, outbox, reviews });
        shared.watch_all();
        let tended = Arc::downgrade(&shared);
        let tend = move || {
            while let Some(shared) = tended.upgrade() {
                shared.tend();
                thread::sleep(ROUND);
            }
        };
        thread::Builder::new().spawn(tend).map_err(|error| EngineError(error.to_string()))?;
        Ok(Self(shared))
    }
}

impl Shared {
    fn watch_all(self: &Arc<Self>) {
        let Self { cluster, terms, .. } = &**self;
        let (all, shared) = (watcher::Config::default(), Arc::clone(self));
        let own = all.clone().labels(&terms.own_things());
        let see = move |pod: Pod, _: Option<&SeenPod>| SeenPod::new(pod, &shared.terms);
        cluster.runtime.spawn(watch(
            cluster.all(),
            all.clone(),
            see,
            self.shelf(|it| &mut it.pods),
        ));
        let shelf = self.shelf(|it| &mut it.nodes);
        cluster.runtime.spawn(watch(cluster.all::<Node>(), own, SeenNode::new, shelf));
        let shelf = self.shelf(|it| &mut it.daemon_sets);
        cluster.runtime.spawn(watch(cluster.all::<DaemonSet>(), all, picture::template, shelf));
    }

    fn shelf<T: 'static>(
        self: &Arc<Self>,
        part: fn(&mut Picture) -> &mut Watched<T>,
    ) -> impl Shelf<T> + Send + use<T> {
        let shared = Arc::clone(self);
        move |change: &mut dyn FnMut(&mut Watched<T>)| change(part(&mut shared.picture.locked()))
    }

    /// Acts on what the watches show.
    fn tend(self: &Arc<Self>) {
        let picture = self.picture.locked();
        if picture.is_fresh() {
            let mut books = self.books.locked();
            self.tend_nodes(&picture, &mut books);
            self.tend_steering(&picture, &mut books);
            self.tend_events(&picture);
            self.show_pods(&picture, &books);
        }
    }

    /// With no thread to be had, the step asks again.
    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let shared = Arc::clone(self);
        let _ = thread::Builder::new().spawn(move || work(&shared));
    }

    /// Reports where an attempt stands, and says whether it is known.
    fn report_again(&self, books: &Books, attempt: Attempt) -> bool {
        if let Some((outcome, log)) = books.ended.get(&attempt) {
            let (outcome, measured) = (outcome.clone(), log.measured());
            (self.report)(Fact::Ended { attempt, outcome, measured });
            return true;
        }
        let running = books.running.get(&attempt);
        if running.is_some_and(|running| running.has_started()) {
            (self.report)(Fact::Started(attempt));
        }
        running.is_some()
    }

    fn end(&self, books: &mut Books, attempt: Attempt, outcome: Outcome, log: AttemptLog) {
        books.running.remove(&attempt);
        books.ended.insert(attempt, (outcome, log));
        self.report_again(books, attempt);
    }
}

impl Engine for KubernetesEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        self.0.admit(launch).map(|()| None)
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.0.release(node)
    }

    fn start(&self, start: Start, work: Work) {
        let (attempt, mut books) = (start.attempt, self.0.books.locked());
        if self.0.report_again(&books, attempt) {
            return;
        }
        let running = Arc::new(Running::new(&start, &self.0.terms));
        books.running.insert(attempt, Arc::clone(&running));
        let shared = Arc::clone(&self.0);
        let spawned = thread::Builder::new().spawn(move || {
            let (outcome, log) = attempt::run(&shared, &running, &start, &work);
            shared.end(&mut shared.books.locked(), attempt, outcome, log);
        });
        if let Err(error) = spawned {
            books.running.remove(&attempt);
            (self.0.report)(patience::no_thread(attempt, &error));
        }
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        let books = self.0.books.locked();
        if let Some((_, log)) = books.ended.get(&attempt) {
            return Some(log.clone());
        }
        let running = Arc::clone(books.running.get(&attempt)?);
        drop(books);
        Some(running.live_log(&self.0))
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        let is_running = self.0.books.locked().running.contains_key(&attempt);
        is_running.then(|| self.0.agent.usage(attempt).ok()?.activity)?
    }

    fn forget(&self, attempt: Attempt) {
        if self.0.books.locked().ended.remove(&attempt).is_some() {
            let job = manifest::job_name(attempt, &self.0.terms);
            self.0.in_background(move |shared| shared.delete_job(&job, || true));
        }
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        let attempts = attempts.clone();
        self.0.in_background(move |shared| shared.delete_jobs_but(attempts));
    }

    fn cancel(&self, attempt: Attempt) {
        let mut books = self.0.books.locked();
        if let Some(running) = books.running.get(&attempt) {
            running.end_as(Outcome::Canceled);
        } else if !self.0.report_again(&books, attempt) {
            self.0.end(&mut books, attempt, Outcome::Canceled, AttemptLog::default());
        }
    }

    fn close(&self, node: NodeId) {
        self.0.in_background(move |shared| match shared.cordon_and_look(node) {
            Ok(is_empty) => (shared.report)(Fact::Closed { node, is_empty }),
            // Pods may have been put on it, so the step must not take this for a node's silence.
            Err(error) => {
                tracing::warn!(%node, "it stays until it is seen to be empty: {error}");
                (shared.report)(Fact::Closed { node, is_empty: false });
            }
        });
    }

    fn kill_all(&self) {
        self.0.books.locked().running.values().for_each(|it| it.end_as(Outcome::Canceled));
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }

    fn authenticate_agent(&self, credential: &str) -> Result<Option<NodeId>, EngineError> {
        self.0.node_of_agent(credential)
    }
}
