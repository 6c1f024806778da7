//! What the local engine shares with its disk monitor and with the thread of each attempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, atomic::AtomicBool},
};

use super::{
    gpus::GpuTable,
    handle::Handle,
    setup::{LocalSetup, Streams},
};
use crate::{
    catalog::Catalog,
    engine::{FactCallback, attempt_table::AttemptTable},
    model::NodeId,
    protocol::Agent,
    units::Bytes,
};

pub(super) struct Shared {
    pub setup: LocalSetup,
    pub streams: Streams,
    pub catalog: Catalog,
    pub agent: Arc<dyn Agent>,
    pub report: FactCallback,
    /// The free space on the host's own disk when the engine was made.
    pub free_at_start: Bytes,
    /// Whether that disk is so full that tasks that write to it are stopped.
    pub is_short_of_room: AtomicBool,
    /// This is locked before `gpus` and before any [`Handle`].
    pub state: Mutex<State>,
    pub gpus: Mutex<GpuTable>,
    /// Notified when an attempt or a node's setup ends.
    pub changed: Condvar,
}

pub(super) struct State {
    pub nodes: BTreeMap<NodeId, Node>,
    pub attempts: AttemptTable<Arc<Handle>>,
    /// The runner's notes that `run` has printed.
    pub notes_shown: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Node {
    pub setups_in_progress: u32,
    /// This is `None` until the node is set up.
    pub setup: Option<NodeSetup>,
    pub is_closed: bool,
}

/// What a node offers all of its tasks.
#[derive(Clone)]
pub(super) struct NodeSetup {
    pub scratch: Option<PathBuf>,
    pub has_swap: bool,
}
