//! One change at a time to each resource: on Azure, a machine's next change pre-empts its last.

use std::{
    collections::BTreeSet,
    sync::{Condvar, Mutex, PoisonError},
};

use super::model::ResourceId;
use crate::{host::Locked, model::CloudError, rest::Deadline};

#[derive(Default)]
pub(super) struct Turns {
    taken: Mutex<BTreeSet<String>>,
    freed: Condvar,
}

#[must_use]
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    name: String,
}

impl Turns {
    pub(super) fn take(&self, id: &ResourceId, deadline: Deadline) -> Result<Turn<'_>, CloudError> {
        let name = id.name().to_lowercase();
        let taken = self.taken.locked();
        let waited = self.freed.wait_timeout_while(taken, deadline.left(), |it| it.contains(&name));
        let (mut taken, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match taken.insert(name.clone()) {
            true => Ok(Turn { turns: self, name }),
            false => Err(CloudError::OutcomeUnknown(format!("{name} is busy with another change"))),
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.taken.locked().remove(&self.name);
        self.turns.freed.notify_all();
    }
}
