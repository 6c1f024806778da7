//! SIGINT, SIGTERM and SIGHUP.

use std::io;

use rustix::process::Signal;
use signal_hook::iterator::Signals;

use crate::host::process;

/// Catches the signals that ask this process to end, and yields each instead.
pub(super) fn requests_to_end() -> io::Result<Signals> {
    // Under nohup, the process is meant to outlive its terminal.
    let hang_up = Some(Signal::HUP).filter(|&signal| !process::ignores(signal));
    Signals::new([Signal::INT, Signal::TERM].into_iter().chain(hang_up).map(Signal::as_raw))
}
