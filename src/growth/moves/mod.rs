//! Choosing between the two moves: enlarge a volume, or attach another.

mod requested;

pub(crate) use requested::{Refusal, requested_move};

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::GrowthSettings;
use crate::{
    catalog::{Enlarging, VolumeType},
    model::{Space, VolumeId},
    units::{Bytes, Dollars},
};

/// With fewer attachments left than this, each takes a larger step. The last one takes this
/// many steps at once.
const AMPLE_ATTACHMENTS: u64 = 4;
/// Btrfs refuses to resize a device to less than this.
const SMALLEST_ENLARGED: Bytes = Bytes::mib(256);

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
    #[error("growth is switched off by cluster.instance.hdd.scale.enabled")]
    SwitchedOff,
    #[error("more would pass cluster.instance.hdd.scale.max.size ({0})")]
    Size(Bytes),
    #[error("another volume would pass cluster.instance.hdd.scale.max.devices ({0})")]
    Devices(usize),
    #[error("the cloud sells no volume within cluster.instance.hdd.scale.disk.max.size ({0})")]
    VolumeSize(Bytes),
    #[error("the node has no attachment slot left")]
    Attachments,
    #[error("more would pass limits.hourly_cost")]
    Cost,
}

/// The move that takes `growable` towards a total of `wanted`, which is more than it has.
///
/// A bound can make the step smaller than was wanted; a shortage of slots makes it larger.
pub(crate) fn next_move(
    growable: &Growable<'_>,
    wanted: Bytes,
    volume_type: &VolumeType,
    settings: &GrowthSettings,
    now: Duration,
) -> Result<Move, Bound> {
    let choice = Choice { growable, volume_type, settings };
    if growable.space == Space::Swap {
        return choice.add_swap();
    }
    if !settings.enabled {
        return Err(Bound::SwitchedOff);
    }
    let step = (wanted - growable.size())
        .max(settings.min_volume.unwrap_or_default())
        .max(volume_type.step)
        .round_up_to(volume_type.step);
    let room = choice.round_down(settings.max_size - growable.size());
    if room == Bytes::ZERO {
        return Err(Bound::Size(settings.max_size));
    }
    let step = step.min(room);
    match choice.best_to_enlarge(room, now) {
        Some(volume) if volume.size + step <= choice.largest_for(volume) => {
            choice.enlarge(volume, step, room)
        }
        Some(volume) => choice.attach(step, room).or_else(|_| choice.enlarge(volume, step, room)),
        None => choice.attach(step, room),
    }
}

impl Growable<'_> {
    fn size(&self) -> Bytes {
        self.local_disk + self.volumes.iter().map(|volume| volume.size).sum()
    }
}

impl GrowableVolume<'_> {
    fn has_allowance(&self, enlarging: Enlarging, now: Duration) -> bool {
        match enlarging {
            Enlarging::Never => false,
            Enlarging::Freely | Enlarging::NotAcross(_) => true,
            Enlarging::Rationed { times, window } => {
                let is_recent = |&&at: &&Duration| now.saturating_sub(at) < window;
                self.enlarged_at.iter().filter(is_recent).count() < times
            }
        }
    }
}

struct Choice<'a> {
    growable: &'a Growable<'a>,
    volume_type: &'a VolumeType,
    settings: &'a GrowthSettings,
}

impl Choice<'_> {
    /// Swap grows by whole volumes, each the size of the first.
    fn add_swap(&self) -> Result<Move, Bound> {
        let size =
            self.growable.volumes.first().map_or(self.volume_type.min_size, |first| first.size);
        if self.growable.free_attachments == 0 {
            return Err(Bound::Attachments);
        }
        if self.volume_type.hourly_price(size) > self.growable.dollars_left {
            return Err(Bound::Cost);
        }
        Ok(Move::Attach { size })
    }

    /// Of the volumes that can be enlarged now, the one that can take the largest step.
    fn best_to_enlarge(&self, room: Bytes, now: Duration) -> Option<&GrowableVolume<'_>> {
        let can_grow = |volume: &&GrowableVolume<'_>| {
            volume.may_enlarge
                && volume.has_allowance(self.volume_type.enlarging, now)
                && volume.size < self.largest_for(volume)
                && (volume.size + room).min(self.largest_volume()) >= SMALLEST_ENLARGED
        };
        self.growable.volumes.iter().filter(can_grow).min_by_key(|volume| volume.size)
    }

    fn enlarge(
        &self,
        volume: &GrowableVolume<'_>,
        step: Bytes,
        room: Bytes,
    ) -> Result<Move, Bound> {
        let budget = self.growable.dollars_left + self.volume_type.hourly_price(volume.size);
        let wanted = (volume.size + step).max(SMALLEST_ENLARGED);
        let ceiling = self.largest_for(volume).min(volume.size + room);
        let to = self.affordable(self.billed_size(wanted, ceiling), budget);
        if to <= volume.size {
            return Err(Bound::Cost);
        }
        Ok(Move::Enlarge { volume: volume.id, to })
    }

    /// `room` is what is left below the largest size of a scratch.
    fn attach(&self, step: Bytes, room: Bytes) -> Result<Move, Bound> {
        let Self { growable, volume_type, settings } = self;
        let devices = growable.volumes.len() + usize::from(growable.local_disk > Bytes::ZERO);
        let devices_left = settings.max_devices.saturating_sub(devices) as u64;
        let smallest = volume_type.min_size;
        let obstacles = [
            (devices_left == 0, Bound::Devices(settings.max_devices)),
            (growable.free_attachments == 0, Bound::Attachments),
            (room < smallest, Bound::Size(settings.max_size)),
            (self.largest_volume() < smallest, Bound::VolumeSize(settings.max_volume)),
            (volume_type.hourly_price(smallest) > growable.dollars_left, Bound::Cost),
        ];
        if let Some((_, bound)) = obstacles.into_iter().find(|&(is_met, _)| is_met) {
            return Err(bound);
        }
        let left = devices_left.min(growable.free_attachments).min(AMPLE_ATTACHMENTS);
        let size = self.billed_size(Bytes::new((step * AMPLE_ATTACHMENTS).get() / left), room);
        Ok(Move::Attach { size: self.affordable(size, growable.dollars_left).max(smallest) })
    }

    /// The size that a volume of `size` is billed as, capped by `ceiling` and the bounds.
    fn billed_size(&self, size: Bytes, ceiling: Bytes) -> Bytes {
        self.volume_type.round_up(size).unwrap_or(size).min(ceiling).min(self.largest_volume())
    }

    fn largest_volume(&self) -> Bytes {
        self.round_down(self.volume_type.max_size.min(self.settings.max_volume))
    }

    /// The most that `volume` can be enlarged to.
    fn largest_for(&self, volume: &GrowableVolume<'_>) -> Bytes {
        let ceiling = self.volume_type.enlarging.ceiling(volume.size);
        ceiling.map_or(self.largest_volume(), |ceiling| ceiling.min(self.largest_volume()))
    }

    fn round_down(&self, size: Bytes) -> Bytes {
        self.volume_type.step * (size.get() / self.volume_type.step.get())
    }

    /// The largest volume of at most `size` that costs no more than `budget`.
    fn affordable(&self, size: Bytes, budget: Dollars) -> Bytes {
        let step = self.volume_type.step;
        let (mut low, mut high) = (0, size.get() / step.get());
        while low < high {
            let middle = high - (high - low) / 2;
            if self.volume_type.hourly_price(step * middle) <= budget {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        step * low
    }
}

#[cfg(test)]
mod tests;
