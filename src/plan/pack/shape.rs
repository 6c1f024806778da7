//! Tasks that the search need not tell apart.

use std::cmp::Ordering;

use crate::task::Request;

/// A request that some tasks share.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    pub request: Request,
    /// Shapes with the same number are admitted to the same offers. The numbers start at zero.
    pub terms: usize,
    /// A position in the caller's list of groups.
    pub group: usize,
}

impl Shape {
    /// Largest disk first, as quotes place them, so that a load can be priced without sorting it.
    pub(super) fn placement_order(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (&self.request, &other.request);
        theirs
            .disk
            .cmp(&ours.disk)
            .then_with(|| theirs.cmp(ours))
            .then(self.group.cmp(&other.group))
    }
}
