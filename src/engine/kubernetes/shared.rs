//! What the Kubernetes engine shares with its watches and with the thread of each attempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use tokio::sync::Semaphore;

use super::{
    cluster::Cluster, config::EngineConfig, handle::Handle, lag::Lag, snapshot::ClusterSnapshot,
};
use crate::{
    engine::{
        Explanation, FactCallback, Key, attempt_table::AttemptTable, direct_logs::DirectLogs,
    },
    model::{NodeId, Usable},
    protocol::Agent,
    units::Gpus,
};

const REVIEWS_AT_ONCE: usize = 8;
const WRITES_AT_ONCE: usize = 8;
/// Few Events are written at once, to leave the API server free for the writes that place pods.
const EVENTS_AT_ONCE: usize = 2;

pub(super) struct Shared {
    pub config: EngineConfig,
    pub cluster: Cluster,
    pub agent: Arc<dyn Agent>,
    pub report: FactCallback,
    /// This is locked before `state`.
    pub snapshot: Mutex<ClusterSnapshot>,
    pub state: Mutex<State>,
    pub outbox: Outbox,
    pub direct_logs: DirectLogs,
    /// Limits token reviews, because anyone who reaches the server can cause one.
    pub reviews: Semaphore,
}

pub(super) struct State {
    pub nodes: BTreeMap<NodeId, Admitted>,
    pub released: BTreeMap<NodeId, Released>,
    pub steering: BTreeMap<NodeId, Steering>,
    pub lag: Lag,
    pub attempts: AttemptTable<Arc<Handle>>,
    /// When dead Nodes were last looked for.
    pub cleared_at: Option<Instant>,
}

pub(super) struct Admitted {
    pub estimate: Usable,
    pub gpus: Gpus,
    pub phase: Phase,
}

/// A node that was given up lately. Its kubelet can still register until its machine has stopped.
pub(super) struct Released {
    pub at: Instant,
    /// The uid of the Node whose deletion has been sent, so that it is not sent at every poll.
    pub deleted: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The node is new or was picked up after a restart, and has not yet been seen to take pods.
    Booting,
    Joined,
    Unusable,
}

/// What has yet to be written, or is being written.
pub(super) struct Outbox {
    /// Each pod's explanation, with the time at which it is to be written next.
    pub explanations: Mutex<BTreeMap<Key, (Explanation, Instant)>>,
    pub withdrawing: Mutex<BTreeSet<Key>>,
    pub writes: Semaphore,
    pub events: Semaphore,
}

impl Default for Outbox {
    fn default() -> Self {
        let (explanations, withdrawing) = Default::default();
        let (writes, events) = (Semaphore::new(WRITES_AT_ONCE), Semaphore::new(EVENTS_AT_ONCE));
        Self { explanations, withdrawing, writes, events }
    }
}

/// Left to itself the scheduler spreads pods, and a small one can take the room of a large one. So
/// a new node is tainted until the pods that it was bought for, and only they, have been let onto
/// it.
pub(super) struct Steering {
    pub keys: Vec<Key>,
    pub since: Instant,
    pub tolerated: BTreeSet<Key>,
    /// The pods that could not be given the toleration, and are not waited for.
    pub refused: BTreeSet<Key>,
    pub lifted_at: Option<Instant>,
}

impl Shared {
    pub(super) fn new(
        config: EngineConfig,
        cluster: Cluster,
        agent: Arc<dyn Agent>,
        report: FactCallback,
    ) -> Self {
        let (nodes, released, steering, lag, snapshot, outbox, direct_logs) = Default::default();
        let attempts = AttemptTable::new(Arc::clone(&report));
        let state =
            Mutex::new(State { nodes, released, steering, lag, attempts, cleared_at: None });
        let reviews = Semaphore::new(REVIEWS_AT_ONCE);
        Self { config, cluster, agent, report, snapshot, state, outbox, direct_logs, reviews }
    }

    /// If no thread can be started the work is dropped, and the step asks again.
    pub(super) fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let shared = Arc::clone(self);
        let _ = thread::Builder::new().spawn(move || work(&shared));
    }
}
