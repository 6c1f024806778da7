//! A task's state, as clients see it.

use serde::{Deserialize, Serialize};

/// TES has four more, which are never shown: clients hang or crash on them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
    utoipa::ToSchema,
)]
#[schema(as = tesState)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum State {
    Queued,
    /// It has a place on a node.
    Initializing,
    /// From its first start to its last end, the waits between attempts included.
    Running,
    Complete,
    ExecutorError,
    SystemError,
    Canceled,
}

impl State {
    /// The other four states of TES, which no task is ever in.
    pub(crate) const UNUSED: [&str; 4] = ["UNKNOWN", "PAUSED", "PREEMPTED", "CANCELING"];

    pub(crate) fn has_ended(self) -> bool {
        self > Self::Running
    }
}
