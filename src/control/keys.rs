//! Ids that only the control step uses.

use std::{fmt, num::ParseIntError, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    model::{CloudCall, NodeId, NotAnId, VolumeId},
    units::{Bytes, Millicores},
};

/// What a cloud call changes. Each resource has at most one call at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum CloudResource {
    Node(NodeId),
    Volume(VolumeId),
}

impl CloudResource {
    pub(super) fn of(call: &CloudCall) -> Self {
        match call {
            CloudCall::Launch(launch) => Self::Node(launch.node),
            CloudCall::DeleteNode(node) => Self::Node(*node),
            CloudCall::Attach { volume, .. } | CloudCall::Enlarge(volume) => {
                Self::Volume(volume.id)
            }
            CloudCall::DeleteVolume(volume) => Self::Volume(*volume),
        }
    }
}

impl fmt::Display for CloudResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Volume(volume) => volume.fmt(f),
        }
    }
}

impl FromStr for CloudResource {
    type Err = NotAnId;
    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.parse().map(Self::Node).or_else(|_| text.parse().map(Self::Volume))
    }
}

/// A queue of identical waiting tasks. The id of a queue that has emptied is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueueId(pub u64);

/// A kind of task, numbered in the order in which kinds were first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct KindId(pub usize);

/// A kind of task, with the size of request that its user wrote. Use is learned by class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub kind: KindId,
    pub cpus: Millicores,
    pub memory: Bytes,
}

impl fmt::Display for KindId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for KindId {
    type Err = ParseIntError;
    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}
