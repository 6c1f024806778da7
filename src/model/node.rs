//! What every module knows of a node: its size, its market and its state.

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use crate::units::{Bytes, Millicores};

/// What tasks can have of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usable {
    /// Processor capacity.
    pub cpus: Millicores,
    /// Memory.
    pub memory: Bytes,
    /// Scratch on the disk that comes with the machine.
    pub local_disk: Bytes,
}

/// What an engine puts on every node before any task, as Kubernetes does with DaemonSets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Overhead {
    pub cpus: Millicores,
    pub memory: Bytes,
}

/// How a node is paid for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Market {
    /// At the list price, and never taken back.
    OnDemand,
    /// Cheaper, and can be taken back at short notice.
    Spot,
}

/// A node that is `draining` takes no more tasks, and is removed once it is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum NodeState {
    Starting,
    Ready,
    Draining,
    Removing,
}
