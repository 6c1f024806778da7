//! A move that a user has asked for. Unlike automatic growth, it is made in full or not at all.

use std::time::Duration;

use super::{Bound, Choice, Growable, Move};
use crate::{
    catalog::{Enlarging, VolumeType},
    growth::GrowthSettings,
    units::Bytes,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(
        "operation not supported: this cloud does not enlarge a disk that is in use; \
         attach another instead (`snugfit disk attach`)"
    )]
    Unsupported,
    #[error(
        "no volume of this scratch can be enlarged by that much now; \
         attach another instead (`snugfit disk attach`)"
    )]
    NoneToEnlarge,
    #[error(transparent)]
    Bound(#[from] Bound),
}

/// Adds at least `step` to a scratch, whether or not it may grow by itself.
pub(crate) fn requested_move(
    growable: &Growable<'_>,
    step: Bytes,
    is_enlargement: bool,
    volume_type: &VolumeType,
    settings: &GrowthSettings,
    now: Duration,
) -> Result<Move, Refusal> {
    if is_enlargement && volume_type.enlarging == Enlarging::Never {
        return Err(Refusal::Unsupported);
    }
    let choice = Choice { growable, volume_type, settings };
    let room = choice.round_down(settings.max_size - growable.size());
    if step > room {
        return Err(Bound::Size(settings.max_size).into());
    }
    let step = step.round_up_to(volume_type.step);
    let (chosen, before) = if is_enlargement {
        let volume = choice.best_to_enlarge(room, now);
        let volume = volume.filter(|volume| volume.size + step <= choice.largest_for(volume));
        let volume = volume.ok_or(Refusal::NoneToEnlarge)?;
        (choice.enlarge(volume, step, room)?, volume.size)
    } else {
        let size = volume_type.round_up(step).filter(|&size| size <= choice.largest_volume());
        let size = size.ok_or(Bound::VolumeSize(choice.largest_volume()))?;
        // The size is also the ceiling, so that a shortage of slots does not raise it.
        (choice.attach(size, size.min(room))?, Bytes::ZERO)
    };
    let (Move::Enlarge { to: after, .. } | Move::Attach { size: after }) = chosen;
    if after < before + step { Err(Bound::Cost.into()) } else { Ok(chosen) }
}
