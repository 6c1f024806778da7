//! Choosing between the two moves: enlarge a volume, or attach another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::GrowthSettings;
use crate::{
    catalog::VolumeType,
    ids::{Space, VolumeId},
    units::{Bytes, Dollars},
};

/// A scratch or a node's swap, as the fleet's records have it.
#[derive(Clone, Debug)]
pub(crate) struct Growable<'a> {
    pub space: Space,
    /// The part that is the machine's own disk.
    pub local_disk: Bytes,
    /// Oldest first.
    pub volumes: Vec<GrowableVolume<'a>>,
    pub free_attachments: u64,
    /// What the hourly limit still allows.
    pub dollars_left: Dollars,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GrowableVolume<'a> {
    pub id: VolumeId,
    pub size: Bytes,
    pub enlarged_at: &'a [Duration],
    /// False once the cloud has refused to enlarge it.
    pub may_enlarge: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Enlarge { volume: VolumeId, to: Bytes },
    Attach { size: Bytes },
}

/// The bound that stops growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Bound {
    #[error("the node has no attachment slot left")]
    Attachments,
}

/// The move that takes `growable` towards a total of `wanted`, which is more than it has.
pub(crate) fn next_move(
    growable: &Growable<'_>,
    wanted: Bytes,
    volume_type: &VolumeType,
    _settings: &GrowthSettings,
    _now: Duration,
) -> Result<Move, Bound> {
    let size = growable.local_disk + growable.volumes.iter().map(|volume| volume.size).sum();
    let step = volume_type.round_up(wanted - size).filter(|_| growable.free_attachments > 0);
    step.map(|size| Move::Attach { size }).ok_or(Bound::Attachments)
}
