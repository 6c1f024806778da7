//! A lock for each resource, so that its changes are made one at a time. On Azure, a new change to
//! a machine pre-empts the one under way.

use std::{
    collections::BTreeSet,
    sync::{Condvar, Mutex, PoisonError},
};

use crate::{cloud::settings::azure::ResourceId, host::Locked, model::CloudError, rest::Deadline};

#[derive(Default)]
pub(super) struct ResourceLocks {
    taken: Mutex<BTreeSet<String>>,
    freed: Condvar,
}

#[must_use]
pub(super) struct ResourceGuard<'a> {
    locks: &'a ResourceLocks,
    name: String,
}

impl ResourceLocks {
    pub(super) fn lock(
        &self,
        id: &ResourceId,
        deadline: Deadline,
    ) -> Result<ResourceGuard<'_>, CloudError> {
        let name = id.name().to_lowercase();
        let taken = self.taken.locked();
        let waited = self.freed.wait_timeout_while(taken, deadline.left(), |it| it.contains(&name));
        let (mut taken, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match taken.insert(name.clone()) {
            true => Ok(ResourceGuard { locks: self, name }),
            false => Err(CloudError::OutcomeUnknown(format!("{name} is busy with another change"))),
        }
    }
}

impl Drop for ResourceGuard<'_> {
    fn drop(&mut self) {
        self.locks.taken.locked().remove(&self.name);
        self.locks.freed.notify_all();
    }
}
