//! The cloud's replies about volumes.

use super::{
    attempts::fail,
    call_status::{CallStatus, keep_deleting},
    growth,
    placement::{advance, close_node, note_failed_node, requeue, unplace},
};
use crate::{
    control::{
        fleet::{Delivery, Volume, VolumePhase},
        reason::Failure,
        state::State,
    },
    model::{CloudError, EventKind, TaskId, VolumeId},
    units::Bytes,
};

pub(super) fn on_attach_reply(
    state: &mut State,
    id: VolumeId,
    result: &Result<(), CloudError>,
) -> CallStatus {
    let Some(&Volume { node, space, size, phase: VolumePhase::Attaching(task), .. }) =
        state.fleet.volume(id)
    else {
        return CallStatus::Settled;
    };
    match (result, task) {
        (Ok(()), _) => {
            state.fleet.confirm_attached(id, state.now());
            match task {
                Some(task) => advance(state, task),
                None => state.fleet.supply(node, space, &mut state.effects),
            }
            CallStatus::Settled
        }
        // The node has gone, though no listing has shown it yet.
        (Err(CloudError::NotFound), _) => {
            state.fleet.delete_volume(id, &mut state.effects);
            note_failed_node(state, node, "disappeared from the cloud");
            close_node(state, node);
            CallStatus::Replaced
        }
        (Err(error), Some(task)) => on_own_volume_refused(state, task, size, error),
        (Err(error @ (CloudError::Invalid(_) | CloudError::Unsupported)), None) => {
            state.fleet.delete_volume(id, &mut state.effects);
            growth::on_cloud_error(state, node, space, error, true);
            CallStatus::Replaced
        }
        (Err(error), None) => {
            growth::on_cloud_error(state, node, space, error, false);
            CallStatus::Repeat
        }
    }
}

/// Taking the task off its node deletes the volume, which replaces the call.
fn on_own_volume_refused(
    state: &mut State,
    task: TaskId,
    size: Bytes,
    error: &CloudError,
) -> CallStatus {
    let may_be_the_size = error.is_definite() || *error == CloudError::Unsupported;
    match error {
        _ if may_be_the_size && state.tasks.undo_learning(task, state.now()) => {
            requeue(state, task)
        }
        CloudError::Invalid(_) | CloudError::Unsupported => {
            unplace(state, task);
            fail(state, task, Failure::NoVolume { size, error: error.clone() });
        }
        CloudError::Throttled | CloudError::OutcomeUnknown(_) => return CallStatus::Repeat,
        _ => {
            let message = format!("waits for a {size} volume: {error}");
            state.effects.report_once(EventKind::TaskWaiting, Some(task), &message);
            return CallStatus::Repeat;
        }
    }
    CallStatus::Replaced
}

pub(super) fn on_enlarge_reply(
    state: &mut State,
    id: VolumeId,
    result: &Result<(), CloudError>,
) -> CallStatus {
    let Some(&Volume { node, space, size, phase: VolumePhase::Enlarging { to }, .. }) =
        state.fleet.volume(id)
    else {
        return CallStatus::Settled;
    };
    match result {
        Ok(()) => {
            state.fleet.confirm_enlarged(id, state.now());
            state.fleet.supply(node, space, &mut state.effects);
        }
        Err(error @ (CloudError::Throttled | CloudError::OutcomeUnknown(_))) => {
            growth::on_cloud_error(state, node, space, error, false);
            return CallStatus::Repeat;
        }
        // Whatever the objection, a new volume may still be had.
        Err(_) => {
            state.fleet.give_up_enlarging(id, state.now());
            let had =
                state.fleet.node(node).map_or(Bytes::ZERO, |it| state.fleet.size_of(it, space));
            growth::on_wanted(state, node, space, had + (to - size));
        }
    }
    CallStatus::Settled
}

pub(super) fn on_delete_reply(
    state: &mut State,
    id: VolumeId,
    result: &Result<(), CloudError>,
    delivery: Delivery,
) -> CallStatus {
    let volume = state.fleet.volume(id);
    let may_yet_be_made = state.settings.calls_outlive_server
        && volume.is_some_and(|volume| delivery.sent_at < volume.in_doubt_until);
    match result {
        Ok(()) | Err(CloudError::NotFound) if may_yet_be_made => return CallStatus::Repeat,
        Ok(()) if volume.is_none() => {
            let message =
                format!("deleted volume {id}, which carried the ownership tag but was not in use");
            state.effects.report(EventKind::OrphanDeleted, None, None, message);
        }
        Ok(()) | Err(CloudError::NotFound) => state.fleet.forget_volume(id, &mut state.effects),
        Err(error) => return keep_deleting(format_args!("volume {id}"), error, &mut state.effects),
    }
    CallStatus::Settled
}
