//! The life of a volume, and what it costs.

use std::{fmt::Display, time::Duration};

use super::{
    State,
    calls::{Sequel, Subject},
    ledger::{Node, Volume, VolumePhase, next},
};
use crate::{
    model::{CloudCall, CloudError, EventKind, NodeId, Space, TaskId, VolumeId, VolumeSpec},
    plan::OfferId,
    units::{Bytes, Dollars},
};

impl State {
    /// Records a volume, which counts against the hourly limit from now on.
    pub(super) fn add_volume(
        &mut self,
        node: NodeId,
        offer: OfferId,
        space: Space,
        size: Bytes,
        phase: VolumePhase,
    ) -> VolumeSpec {
        let id = VolumeId(next(&mut self.ledger.last_ids.volume));
        let volume = Volume {
            node,
            space,
            volume_type: self.planner.offer(offer).volume_type.name.clone(),
            size,
            phase,
            announced: size,
            billed_since: None,
            enlarged_at: Vec::new(),
            may_enlarge: true,
            in_doubt_until: Duration::ZERO,
        };
        self.census.volume_price += self.committed_price(&volume);
        self.ledger.volumes.insert(id, volume);
        self.ledger.nodes.entry(node).and_modify(|node| node.volumes.push(id));
        VolumeSpec { id, size }
    }

    /// What a volume takes of the hourly limit.
    pub(super) fn committed_price(&self, volume: &Volume) -> Dollars {
        self.planner.volume_types().named(&volume.volume_type).hourly_price(volume.committed_size())
    }

    /// What a node takes of the hourly limit, with the volumes that it has now.
    pub(super) fn present_price(&self, node: &Node) -> Dollars {
        let volumes = node.volumes.iter().map(|id| self.committed_price(&self.ledger.volumes[id]));
        self.planner.offer(node.offer).price + volumes.sum()
    }

    /// What a volume has cost since its latest change.
    pub(super) fn unbooked_cost(&self, volume: &Volume, until: Duration) -> Dollars {
        let billed_for =
            volume.billed_since.map(|since| until.saturating_sub(since)).unwrap_or_default();
        self.planner
            .volume_types()
            .named(&volume.volume_type)
            .hourly_price(volume.size)
            .over(billed_for)
    }

    /// Books a volume's cost so far, and changes it.
    pub(super) fn edit_volume(&mut self, id: VolumeId, change: impl FnOnce(&mut Volume)) {
        let Some(mut volume) = self.take_volume(id) else { return };
        volume.billed_since = volume.billed_since.and(Some(self.now));
        change(&mut volume);
        self.census.volume_price += self.committed_price(&volume);
        self.ledger.volumes.insert(id, volume);
    }

    fn take_volume(&mut self, id: VolumeId) -> Option<Volume> {
        let volume = self.ledger.volumes.remove(&id)?;
        let cost = self.unbooked_cost(&volume, self.now);
        self.ledger.nodes.entry(volume.node).and_modify(|node| node.disk_cost += cost);
        self.ledger.past_nodes.entry(volume.node).and_modify(|node| node.disk_cost += cost);
        self.census.volume_price -= self.committed_price(&volume);
        Some(volume)
    }

    fn forget_volume(&mut self, id: VolumeId) {
        let Some(volume) = self.take_volume(id) else { return };
        self.ledger
            .nodes
            .entry(volume.node)
            .and_modify(|node| node.volumes.retain(|&other| other != id));
        self.freed.insert(volume.node);
        self.is_allowance_wider |= self.planner.policy().max_hourly_cost.is_some();
    }

    /// A space's volumes, oldest first, but for those being deleted.
    pub(super) fn volumes_of(
        &self,
        node: NodeId,
        space: Space,
    ) -> impl Iterator<Item = (VolumeId, &Volume)> {
        let ids = self.ledger.nodes.get(&node).into_iter().flat_map(|node| &node.volumes);
        let volumes = ids.map(|id| (*id, &self.ledger.volumes[id]));
        volumes.filter(move |(_, volume)| {
            volume.space == space && volume.phase != VolumePhase::Deleting
        })
    }

    /// Makes a planned volume, for the task that waits for it or else for growth.
    pub(super) fn attach(&mut self, id: VolumeId, task: Option<TaskId>) {
        let now = self.now;
        self.edit_volume(id, |volume| {
            (volume.phase, volume.billed_since) = (VolumePhase::Attaching(task), Some(now))
        });
        let Some(&Volume { node, size, .. }) = self.ledger.volumes.get(&id) else { return };
        self.call(CloudCall::Attach { node, volume: VolumeSpec { id, size } });
    }

    pub(super) fn on_attach_reply(
        &mut self,
        id: VolumeId,
        result: &Result<(), CloudError>,
    ) -> Sequel {
        let Some(&Volume { node, space, size, phase: VolumePhase::Attaching(task), .. }) =
            self.ledger.volumes.get(&id)
        else {
            return Sequel::Settled;
        };
        match (result, task) {
            (Ok(()), _) => {
                self.edit_volume(id, |volume| volume.phase = VolumePhase::Ready);
                match task {
                    Some(task) => self.advance(task),
                    None => self.supply_volumes(node, space),
                }
                return Sequel::Settled;
            }
            (Err(CloudError::NotFound), _) => {
                // The node has gone, though no listing has shown it yet.
                self.delete_volume(id);
                self.note_setback_on(node, "disappeared from the cloud");
                self.close(node);
            }
            (Err(error), Some(task)) if error.is_definite() && self.undo_learned_disk(task) => {
                self.replan(task);
            }
            (Err(CloudError::Unsupported), Some(task)) if self.undo_learned_disk(task) => {
                self.replan(task);
            }
            (Err(error @ (CloudError::Invalid(_) | CloudError::Unsupported)), Some(task)) => {
                self.unplace(task);
                self.fail(task, format!("could not get its {size} volume: {error}"));
            }
            (Err(error @ (CloudError::Invalid(_) | CloudError::Unsupported)), None) => {
                self.delete_volume(id);
                self.growth_failed(node, space, error, true);
            }
            (Err(error), None) => {
                self.growth_failed(node, space, error, false);
                return Sequel::Repeat;
            }
            (Err(CloudError::Throttled | CloudError::OutcomeUnknown(_)), Some(_)) => {
                return Sequel::Repeat;
            }
            (Err(error), Some(task)) => {
                let message = format!("waits for a {size} volume: {error}");
                self.report_once(EventKind::TaskWaiting, Some(task), &message.into());
                return Sequel::Repeat;
            }
        }
        Sequel::Replaced
    }

    /// Deletes a scratch whose task has ended or moved.
    pub(super) fn release_scratch(&mut self, node: NodeId, space: Space) {
        let volumes: Vec<VolumeId> = self.volumes_of(node, space).map(|(id, _)| id).collect();
        volumes.into_iter().for_each(|id| self.delete_volume(id));
        self.ledger.nodes.entry(node).and_modify(|node| drop(node.troubles.remove(&space)));
    }

    fn delete_volume(&mut self, id: VolumeId) {
        match self.ledger.volumes.get(&id).map(|volume| volume.phase) {
            None | Some(VolumePhase::Deleting) => {}
            Some(VolumePhase::Planned) => self.forget_volume(id),
            Some(_) => {
                // An enlargement under way may still take effect.
                self.edit_volume(id, |volume| {
                    (volume.size, volume.phase) = (volume.committed_size(), VolumePhase::Deleting)
                });
                self.call(CloudCall::DeleteVolume(id));
            }
        }
    }

    /// Volumes that were set to go with a node have gone with it; the others are deleted one by one.
    pub(super) fn drop_volumes_of(&mut self, node: NodeId) {
        for id in self.ledger.nodes.get(&node).map(|node| node.volumes.clone()).unwrap_or_default()
        {
            if matches!(
                self.ledger.volumes[&id].phase,
                VolumePhase::Ready | VolumePhase::Enlarging { .. }
            ) {
                self.ledger.calls.remove(&Subject::Volume(id));
                self.forget_volume(id);
            } else {
                self.delete_volume(id);
            }
        }
    }

    pub(super) fn on_delete_volume_reply(
        &mut self,
        id: VolumeId,
        result: &Result<(), CloudError>,
        sent_at: Duration,
    ) -> Sequel {
        let may_return = self.settings.calls_outlive_server
            && self.ledger.volumes.get(&id).is_some_and(|it| sent_at < it.in_doubt_until);
        match result {
            Ok(()) | Err(CloudError::NotFound) if may_return => return Sequel::Repeat,
            Ok(()) if !self.ledger.volumes.contains_key(&id) => {
                let message = format!(
                    "deleted volume {id}, which carried the ownership tag but was not in use"
                );
                self.report(EventKind::OrphanDeleted, None, None, message);
            }
            Ok(()) | Err(CloudError::NotFound) => self.forget_volume(id),
            Err(error) => return self.keep_deleting(&format_args!("volume {id}"), error),
        }
        Sequel::Settled
    }

    /// Giving up on a deletion would leave a bill running, so even a refusal is repeated, and shown.
    pub(super) fn keep_deleting(&mut self, what: &dyn Display, error: &CloudError) -> Sequel {
        if let CloudError::Denied(_) | CloudError::Invalid(_) | CloudError::Unsupported = error {
            let message = format!("could not delete {what}, which is still billed: {error}");
            self.report_once(EventKind::DeleteFailed, None, &message.into());
        }
        Sequel::Repeat
    }
}
