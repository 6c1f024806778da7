//! Answering agents that want more scratch or swap: one growth at a time, within the limits.

use super::{
    State,
    calls::Sequel,
    ledger::{Node, Trouble, Volume, VolumePhase},
};
use crate::{
    growth::{Bound, Growable, GrowableVolume, Move, next_move},
    model::{
        Action, Backing, CloudCall, CloudError, EventKind, NodeId, Space, Supply, TaskId, VolumeId,
        VolumeSpec,
    },
    units::Bytes,
};

impl State {
    pub(super) fn on_space_wanted(&mut self, id: NodeId, space: Space, wanted: Bytes) {
        let Some(node) = self.ledger.nodes.get(&id) else { return };
        let size = self.size_of(node, space);
        if self.is_growing(id, space) || size == Bytes::ZERO {
            return;
        }
        if size >= wanted {
            return self.supply_volumes(id, space);
        }
        if let Some(Trouble { failure: Some(failure), is_final: true, .. }) =
            node.troubles.get(&space)
        {
            return self.refuse(id, space, failure.clone());
        }
        let (growable, offer) = (self.growable(node, space), self.planner.offer(node.offer));
        match next_move(&growable, wanted, &offer.volume_type, &self.settings.growth, self.now) {
            Ok(chosen) => self.make_move(id, space, chosen),
            Err(bound) => {
                if bound == Bound::Cost {
                    self.ledger.unaffordable.insert((id, space), wanted);
                }
                let failure = self.note_failure(id, space, &bound, false);
                self.refuse(id, space, failure);
            }
        }
    }

    pub(super) fn make_move(&mut self, node: NodeId, space: Space, chosen: Move) {
        match chosen {
            Move::Attach { size } => {
                let Some(offer) = self.ledger.nodes.get(&node).map(|it| it.offer) else { return };
                let volume = self.add_volume(node, offer, space, size, VolumePhase::Planned);
                self.edit_volume(volume.id, |volume| volume.announced = Bytes::ZERO);
                self.attach(volume.id, None);
            }
            Move::Enlarge { volume, to } => {
                self.edit_volume(volume, |volume| volume.phase = VolumePhase::Enlarging { to });
                self.call(CloudCall::Enlarge(VolumeSpec { id: volume, size: to }));
            }
        }
    }

    pub(super) fn is_growing(&self, node: NodeId, space: Space) -> bool {
        self.volumes_of(node, space).any(|(_, volume)| volume.phase != VolumePhase::Ready)
    }

    /// Growth that the hourly limit refused comes before new nodes, once some of the limit is free.
    pub(super) fn retry_unaffordable_growth(&mut self) {
        for ((node, space), wanted) in std::mem::take(&mut self.ledger.unaffordable) {
            if !self.users_of(node, space).is_empty() {
                self.on_space_wanted(node, space, wanted);
            }
        }
    }

    pub(super) fn local_part(node: &Node, space: Space) -> Bytes {
        match node
            .launch
            .scratch
            .filter(|scratch| space == Space::Scratch(scratch.id))
            .map(|s| s.backing)
        {
            Some(Backing::LocalDisk(size)) => size,
            _ => Bytes::ZERO,
        }
    }

    pub(super) fn size_of(&self, node: &Node, space: Space) -> Bytes {
        Self::local_part(node, space)
            + self.volumes_of(node.launch.node, space).map(|(_, volume)| volume.size).sum()
    }

    pub(super) fn growable(&self, node: &Node, space: Space) -> Growable<'_> {
        let volumes = self.volumes_of(node.launch.node, space).map(|(id, volume)| GrowableVolume {
            id,
            size: volume.size,
            enlarged_at: &volume.enlarged_at,
            may_enlarge: volume.may_enlarge,
        });
        let attachments = u64::from(self.planner.offer(node.offer).node_type.max_data_disks);
        Growable {
            space,
            local_disk: Self::local_part(node, space),
            volumes: volumes.collect(),
            free_attachments: attachments.saturating_sub(node.volumes.len() as u64),
            dollars_left: self.dollars_left(),
        }
    }

    pub(super) fn supply_volumes(&mut self, node: NodeId, space: Space) {
        let volumes =
            self.volumes_of(node, space).map(|(id, volume)| VolumeSpec { id, size: volume.size });
        let supply = Supply::Volumes(volumes.collect());
        self.actions.push(Action::Supply { node, space, supply });
    }

    fn refuse(&mut self, node: NodeId, space: Space, failure: String) {
        self.actions.push(Action::Supply { node, space, supply: Supply::Refused(failure) });
    }

    pub(super) fn on_enlarge_reply(
        &mut self,
        id: VolumeId,
        result: &Result<(), CloudError>,
    ) -> Sequel {
        let Some(&Volume { node, space, size, phase: VolumePhase::Enlarging { to }, .. }) =
            self.ledger.volumes.get(&id)
        else {
            return Sequel::Settled;
        };
        let now = self.now;
        match result {
            Ok(()) => {
                self.edit_volume(id, |volume| {
                    (volume.size, volume.phase) = (to, VolumePhase::Ready);
                    volume.enlarged_at.push(now);
                });
                self.supply_volumes(node, space);
            }
            Err(error @ (CloudError::Throttled | CloudError::OutcomeUnknown(_))) => {
                self.growth_failed(node, space, error, false);
                return Sequel::Repeat;
            }
            // Whatever the objection, a new volume may still be had.
            Err(_) => {
                self.edit_volume(id, |volume| {
                    (volume.phase, volume.may_enlarge) = (VolumePhase::Ready, false)
                });
                let had = self
                    .ledger
                    .nodes
                    .get(&node)
                    .map_or(Bytes::ZERO, |node| self.size_of(node, space));
                self.on_space_wanted(node, space, had + (to - size));
            }
        }
        Sequel::Settled
    }

    pub(super) fn growth_failed(
        &mut self,
        node: NodeId,
        space: Space,
        error: &CloudError,
        is_final: bool,
    ) {
        let failure =
            self.note_failure(node, space, &format_args!("the cloud answered: {error}"), is_final);
        if is_final {
            self.refuse(node, space, failure);
        }
    }

    pub(super) fn on_space_usable(&mut self, node: NodeId, space: Space, supplied: Bytes) {
        let Some(mut total) =
            self.ledger.nodes.get(&node).map(|node| Self::local_part(node, space))
        else {
            return;
        };
        let volumes: Vec<_> =
            self.volumes_of(node, space).map(|(id, v)| (id, v.announced, v.size)).collect();
        for (id, announced, size) in volumes {
            total += size;
            if total > supplied || announced >= size {
                continue;
            }
            let what = describe(node, space);
            let (kind, message) = match (space, announced) {
                (Space::Swap, _) => {
                    (EventKind::SwapAdded, format!("added {size} of {what}, making {total}"))
                }
                (_, Bytes::ZERO) => {
                    (EventKind::DiskAttached, format!("attached {size} to {what}, making {total}"))
                }
                _ => (
                    EventKind::DiskGrown,
                    format!("grew {what} from {} to {supplied}", supplied - (size - announced)),
                ),
            };
            self.edit_volume(id, |volume| volume.announced = size);
            self.edit_trouble(node, space, |trouble| trouble.failure = None);
            self.report_on_space(kind, node, space, message);
        }
    }

    fn users_of(&self, node: NodeId, space: Space) -> Vec<TaskId> {
        let uses = |&task: &TaskId| {
            let own = self.placement(task).and_then(|placement| placement.own_scratch);
            space == Space::Swap
                || own.map_or_else(
                    || self.ledger.nodes[&node].shares(space),
                    |own| space == Space::Scratch(own.id),
                )
        };
        self.tasks_on(node).into_iter().filter(uses).collect()
    }

    /// Holds and failures are told on every task that they strike; new space only once.
    pub(super) fn report_on_space(
        &mut self,
        kind: EventKind,
        node: NodeId,
        space: Space,
        message: String,
    ) {
        let users = self.users_of(node, space);
        if matches!(kind, EventKind::TaskHeld | EventKind::TaskReleased | EventKind::GrowthFailed)
            && users.len() > 1
        {
            users
                .into_iter()
                .for_each(|task| self.report(kind, Some(node), Some(task), message.clone()));
        } else {
            self.report(
                kind,
                Some(node),
                users.first().copied().filter(|_| users.len() == 1),
                message,
            );
        }
    }
}

pub(super) fn describe(node: NodeId, space: Space) -> String {
    match space {
        Space::Scratch(scratch) => format!("scratch {scratch} on {node}"),
        Space::Swap => format!("swap on {node}"),
    }
}
