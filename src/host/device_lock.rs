//! Locks on numbered devices, such as cpus and GPUs, that hold across all of this machine's snugfit
//! processes.

use std::os::fd::OwnedFd;

use super::system;

/// Devices that no other process can lock until this is dropped or its process ends.
pub(crate) struct DeviceLock {
    numbers: Vec<usize>,
    _sockets: Vec<OwnedFd>,
}

impl DeviceLock {
    /// Locks the first `count` free devices among `candidates`. `None` if too few are free.
    pub(crate) fn first_free(
        kind: &str,
        candidates: impl IntoIterator<Item = usize>,
        count: usize,
    ) -> Option<Self> {
        let take =
            |number| Some((number, system::lock_name(&format!("snugfit/{kind}/{number}")).ok()?));
        let (numbers, sockets): (Vec<_>, _) =
            candidates.into_iter().filter_map(take).take(count).unzip();
        (numbers.len() == count).then_some(Self { numbers, _sockets: sockets })
    }

    pub(crate) fn numbers(&self) -> &[usize] {
        &self.numbers
    }
}
