//! Ending a run in good order on a signal.

use std::{
    io,
    sync::{Arc, OnceLock},
    thread,
};

use crate::{cli::signals, service::FactSender};

/// The first signal that asked the run to end.
pub(super) struct Interrupts(Arc<OnceLock<i32>>);

impl Interrupts {
    /// Turns each signal that would end the process into an interrupt of the loop.
    pub(super) fn forward_to(sender: FactSender) -> io::Result<Self> {
        let mut signals = signals::requests_to_end()?;
        let first = Arc::new(OnceLock::new());
        let interrupts = Self(Arc::clone(&first));
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                first.get_or_init(|| signal);
                sender.interrupt();
            }
        })?;
        Ok(interrupts)
    }

    /// The exit status of a run that was interrupted: 128 plus the signal's number.
    pub(super) fn status(&self) -> Option<u8> {
        self.0.get().map(|&signal| 128 + signal as u8)
    }
}
