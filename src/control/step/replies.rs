//! Handing the cloud's reply to whatever made the call.

use super::{call_status::CallStatus, nodes, volumes};
use crate::{
    control::{keys::CloudResource, state::State},
    model::{CloudCall, CloudError},
};

pub(super) fn on_reply(state: &mut State, call: &CloudCall, result: &Result<(), CloudError>) {
    let Some(delivery) = state.fleet.take_reply(call, result, &mut state.effects) else { return };
    let status = match call {
        CloudCall::Launch(launch) => nodes::on_launch_reply(state, launch.node, result, delivery),
        CloudCall::DeleteNode(node) => nodes::on_delete_reply(state, *node, result, delivery),
        CloudCall::Attach { volume, .. } => volumes::on_attach_reply(state, volume.id, result),
        CloudCall::Enlarge(volume) => volumes::on_enlarge_reply(state, volume.id, result),
        CloudCall::DeleteVolume(id) => volumes::on_delete_reply(state, *id, result, delivery),
    };
    let resource = CloudResource::of(call);
    match status {
        CallStatus::Settled => state.fleet.settle_call(resource),
        CallStatus::Repeat => state.fleet.repeat_call_later(resource, &mut state.effects),
        CallStatus::Replaced => {}
    }
}
