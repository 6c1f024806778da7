//! Ending a run in good order on a signal.

use std::{
    io,
    sync::{Arc, OnceLock},
    thread,
};

use crate::{cli::signals, service::Post};

/// The first signal that asked the run to end.
pub(super) struct Interrupts(Arc<OnceLock<i32>>);

impl Interrupts {
    /// From now on, passes each such signal to the driver instead of dying of it.
    pub(super) fn forward_to(post: Post) -> io::Result<Self> {
        let mut signals = signals::requests_to_end()?;
        let first = Arc::new(OnceLock::new());
        let interrupts = Self(Arc::clone(&first));
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                first.get_or_init(|| signal);
                post.interrupt();
            }
        })?;
        Ok(interrupts)
    }

    /// The exit status of a run that was interrupted: 128 plus the signal's number.
    pub(super) fn status(&self) -> Option<u8> {
        self.0.get().map(|&signal| 128 + signal as u8)
    }
}
