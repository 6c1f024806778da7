//! Launching and deleting nodes.

use reqwest::Method;

use super::{
    Azure, CLEAR_UP_TIME,
    disks::{NewDisk, name_taken},
    error::tells_of_absence,
    model::{Disk, Machine, Resource, ResourceId, State},
};
use crate::{
    cloud::calls::NodeCalls,
    model::{CloudError, Launch, NodeId},
    rest::Deadline,
};

impl NodeCalls for Azure {
    fn launch(&self, launch: &Launch, deadline: Deadline) -> Result<(), CloudError> {
        let id = self.id_for::<Machine>(launch.node)?;
        let disks = launch.volumes().map(|volume| self.new_disk(volume));
        let disks = disks.collect::<Result<Vec<_>, _>>()?;
        let _turn = self.turns.take(&id, deadline)?;
        let launched = match self.await_boot(&id, deadline) {
            Err(CloudError::NotFound) => match self.create(launch, &id, &disks, deadline) {
                // A lost reply, or a name that an earlier try took: the machine tells the rest.
                Err(doubt @ CloudError::OutcomeUnknown(_)) => {
                    match self.await_boot(&id, deadline) {
                        Err(error) if !error.is_definite() => Err(doubt),
                        outcome => outcome,
                    }
                }
                outcome => outcome,
            },
            outcome => outcome,
        };
        if launched.as_ref().is_err_and(CloudError::is_definite) {
            self.clear_up(&id, &disks);
        }
        launched
    }

    /// Never with `forceDeletion`, which can leave the network interface behind.
    fn delete_node(&self, node: NodeId, deadline: Deadline) -> Result<(), CloudError> {
        let machines: Vec<Machine> = self.find(&node, deadline)?;
        if machines.is_empty() {
            let boot_disks: Vec<Disk> = self.find(&node, deadline)?;
            return boot_disks.iter().try_for_each(|disk| self.delete_boot_disk(disk, deadline));
        }
        machines.iter().try_for_each(|it| self.delete::<Machine>(&it.id, it.state(), deadline))
    }
}

impl Azure {
    /// The disks come first, because those that a machine makes cannot have tags of their own.
    fn create(
        &self,
        launch: &Launch,
        id: &ResourceId,
        disks: &[NewDisk],
        deadline: Deadline,
    ) -> Result<(), CloudError> {
        let zones =
            self.settings.zone(launch.zone.as_deref(), self.catalog.volume_type().needs_zone())?;
        let body = self.machine_body(launch, id.name(), &zones, disks)?;
        for disk in disks {
            self.disks_for(&launch.node_type).create(disk, self.region()?, &zones, deadline)?;
        }
        // Without the condition, a repeat would update the machine, and drop its later disks.
        let request = self.arm.request::<Machine>(Method::PUT, id).header("if-none-match", "*");
        self.arm.change(&request.json(&body), deadline).map_err(|error| match error {
            // Nothing of this launch's own is missing, so it is something that a setting names.
            CloudError::OutcomeUnknown(text)
                if tells_of_absence(&text) && !text.contains(&self.name_for("")) =>
            {
                CloudError::Denied(text)
            }
            error => error,
        })
    }

    /// Follows a launch by the machine's own state, for want of the operation.
    fn await_boot(&self, id: &ResourceId, deadline: Deadline) -> Result<(), CloudError> {
        let is_known =
            |it: &Machine| it.state() != State::Changing || it.has_booted() || !self.owns(it);
        let machine = self.arm.get_once(id, deadline, is_known)?.ok_or(CloudError::NotFound)?;
        match machine.state() {
            _ if !self.owns(&machine) => Err(name_taken(id)),
            State::Deleting => Err(CloudError::Capacity(format!("{} is being deleted", id.name()))),
            // On a machine that has booted, what failed is some later change.
            State::Failed if !machine.has_booted() => {
                Err(match machine.failure().map(|failure| failure.typed_for_change(None)) {
                    Some(error) if error.is_definite() => error,
                    Some(error) => CloudError::Capacity(error.to_string()),
                    None => CloudError::Capacity("Azure could not make the machine".to_owned()),
                })
            }
            _ => Ok(()),
        }
    }

    /// A failed machine stays, with its disks, until it is deleted. The next offer should not wait
    /// for that, and whatever this misses is tagged, so the sweep finds it.
    fn clear_up(&self, id: &ResourceId, disks: &[NewDisk]) {
        let deadline = Deadline::after(CLEAR_UP_TIME);
        match self.arm.get::<Machine>(id, deadline) {
            Ok(Some(machine)) if self.owns(&machine) => {
                let _ = self.arm.delete::<Machine>(id, deadline);
            }
            _ => disks.iter().for_each(|disk| self.disks().discard(disk, deadline)),
        }
    }
}
