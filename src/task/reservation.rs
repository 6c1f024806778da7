//! The part of a request that buying and placing count.

use serde::{Deserialize, Serialize};

use super::Request;
use crate::units::{Bytes, Millicores};

/// The cpus and memory that are kept for a task on its node. Neither is above what it asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub cpus: Millicores,
    pub memory: Bytes,
}

impl Reservation {
    pub(crate) fn in_full(request: &Request) -> Self {
        Self { cpus: request.cpus, memory: request.memory }
    }

    /// Whether a task with this reservation may be ended for its node's sake, and start again.
    pub(crate) fn is_preemptible(self, request: &Request) -> bool {
        self.memory < request.memory
    }
}
