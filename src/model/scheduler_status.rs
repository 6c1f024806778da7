//! What an engine's scheduler says of a direct task.

use std::{sync::Arc, time::Duration};

use super::NodeId;

/// Where an engine's scheduler has a task. The same is told again and again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SchedulerStatus {
    /// With the scheduler's own reason, if it gives one.
    Pending(Option<Arc<str>>),
    /// Pending, and rightly so even beside its node, as while the rest of its gang's nodes boot.
    Deferred,
    /// Pending on a demand that no node of snugfit's would meet, in words for its owner.
    Unservable(Arc<str>),
    On(NodeId),
    /// On a node that is not snugfit's.
    Elsewhere,
    /// With this status, or removed before it ended; and how long it ran, by its scheduler.
    Over(Option<i32>, Option<Duration>),
}
