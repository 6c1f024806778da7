//! One id type for each kind of thing, so that they cannot be mixed up.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an id")]
pub(crate) struct NotAnId;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub(crate) struct $name(pub u64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl std::str::FromStr for $name {
            type Err = NotAnId;
            fn from_str(text: &str) -> Result<Self, NotAnId> {
                let id = text.strip_prefix($prefix).and_then(|number| number.parse().ok()).map(Self);
                id.filter(|id| id.to_string() == text).ok_or(NotAnId)
            }
        }
    };
}

id!(
    /// Chosen by whoever submits the task. Lower ids are served first.
    TaskId,
    "t"
);
id!(
    /// Chosen before the launch and never reused, so it is also the launch's idempotency token.
    NodeId,
    "n"
);
id!(
    /// Chosen before the volume is made and never reused. A device is found by it.
    VolumeId,
    "v"
);
id!(
    /// A filesystem over one or more volumes, owned by a node or by one task.
    ScratchId,
    "s"
);

/// One try at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub task: TaskId,
    /// Counts from 1.
    pub number: u32,
}

impl Attempt {
    /// The attempt's part in the names of folders and jobs, such as `t7-1`.
    pub(crate) fn name(self) -> String {
        format!("{}-{}", self.task, self.number)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (task, number) = name.split_once('-')?;
        Some(Self { task: task.parse().ok()?, number: number.parse().ok()? })
    }
}

/// Something on a node that is made of volumes and can grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Space {
    Scratch(ScratchId),
    Swap,
}
