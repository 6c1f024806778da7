//! Where a standalone agent gets more space.

use std::{io, time::Duration};

use crate::{
    growth::Bound,
    host::scratch::ScratchBackend,
    model::{ScratchId, Space},
    units::Bytes,
};

/// The one space that a standalone agent watches.
pub(super) const SPACE: Space = Space::Scratch(ScratchId(1));

pub(crate) trait Supplier {
    /// How long the first growth is expected to take.
    fn delivery(&self) -> Duration;

    /// Why this supplier cannot grow the filesystem, if it cannot.
    fn obstacle(&self, scratch: &ScratchBackend) -> io::Result<Option<String>>;

    /// The bound that already rules out more, if there is one. This asks no cloud.
    fn bound(&self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<Option<Bound>>;

    /// Takes the total size of the filesystem's devices towards `wanted`. An error is a refusal.
    fn supply(&mut self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<()>;
}
