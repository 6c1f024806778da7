//! Ctrl-C and its kin.

use std::{
    io,
    sync::{Arc, OnceLock},
    thread,
};

use rustix::process::Signal;
use signal_hook::iterator::Signals;

use crate::{driver::Post, host::process};

/// The first signal that asked the run to end.
pub(super) struct Interrupts(Arc<OnceLock<i32>>);

impl Interrupts {
    /// From now on, passes each such signal to the driver instead of dying of it.
    pub(super) fn forward_to(post: Post) -> io::Result<Self> {
        // Under nohup, the run is meant to outlive its terminal.
        let hang_up = Some(Signal::HUP).filter(|&signal| !process::ignores(signal));
        let wanted = [Signal::INT, Signal::TERM].into_iter().chain(hang_up);
        let mut signals = Signals::new(wanted.map(Signal::as_raw))?;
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
