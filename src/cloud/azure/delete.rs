//! Deleting machines and disks, whichever state folder made them.

use std::sync::atomic::Ordering;

use super::{
    Azure,
    model::{Disk, Machine, Resource, State},
};
use crate::{
    cloud::{Ownership, settings::azure::ResourceId},
    model::CloudError,
    rest::Deadline,
};

impl Azure {
    /// Deletes a boot disk, or its machine if that still exists: a listing can miss a machine and
    /// still show its boot disk.
    pub(super) fn delete_boot_disk(
        &self,
        disk: &Disk,
        deadline: Deadline,
    ) -> Result<(), CloudError> {
        if let Some(holder) = &disk.managed_by
            && let Some(machine) = self.arm.get_settled::<Machine>(holder, deadline)?
            && self.owns(&machine)
            && machine.tags().get(Ownership::ID_TAG) == disk.tags().get(Ownership::ID_TAG)
        {
            return self.delete::<Machine>(&machine.id, machine.state(), deadline);
        }
        self.delete_disk(disk, deadline)
    }

    pub(super) fn delete_disk(&self, disk: &Disk, deadline: Deadline) -> Result<(), CloudError> {
        if let Some(holder) = &disk.managed_by {
            let _lock = self.locks.lock(holder, deadline)?;
            match self.arm.get_settled::<Machine>(holder, deadline)? {
                Some(machine) if self.owns(&machine) => {
                    self.disks().detach(&machine, &disk.id, deadline)?;
                }
                Some(_) => {
                    return Err(CloudError::Invalid(format!(
                        "{} is attached to {}, which lacks this cluster's tag; detach it",
                        disk.id.name(),
                        holder.name()
                    )));
                }
                None => {}
            }
        }
        self.delete::<Disk>(&disk.id, disk.state(), deadline)
    }

    /// Deletes a resource. Unless waits are skipped, this waits for the end, since a deletion can
    /// fail, and the quota is held until then.
    pub(super) fn delete<T: Resource>(
        &self,
        id: &ResourceId,
        state: State,
        deadline: Deadline,
    ) -> Result<(), CloudError> {
        let skips_waits = || self.skips_waits.load(Ordering::Relaxed);
        if state == State::Deleting
            && (skips_waits() || self.arm.get_settled::<T>(id, deadline)?.is_none())
        {
            return Ok(());
        }
        let pending = self.arm.delete::<T>(id, deadline)?;
        if skips_waits() { Ok(()) } else { self.arm.finish(pending, deadline) }
    }
}
