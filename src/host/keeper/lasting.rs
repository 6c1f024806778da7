//! What a keeper that outlives snugfit writes down for whoever comes after.

use std::{
    fs,
    fs::File,
    io,
    os::fd::{AsFd, RawFd},
    path::PathBuf,
    thread,
    time::Duration,
};

use rustix::process::getpid;
use serde::{Deserialize, Serialize};

use super::Exit;
use crate::host::{
    journal::{Journal, Page},
    process::Identity,
};

/// While the disk refuses even to overwrite, as a full copy-on-write filesystem may.
const WRITE_AGAIN: Duration = Duration::from_millis(500);

/// The files of a lasting keeper's attempt. Its standard input is the locked journal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Papers {
    pub folder: PathBuf,
    /// Removed when the task ends.
    pub secret: PathBuf,
    /// Put on disk before the task's end is.
    pub report: PathBuf,
}

/// From here on the attempt counts as started, and is never started again.
pub(super) fn claim() -> io::Result<Journal> {
    let journal = Journal(io::stdin().as_fd().try_clone_to_owned()?.into());
    journal.write(Page::Claim, &Identity::of(getpid())?)?;
    Ok(journal)
}

/// Returns only once the end is written, since nobody else knows it.
pub(super) fn record(journal: &Journal, papers: &Papers, exit: &Exit) {
    // The engine removes the secret too, and a task may have written no report.
    let _ = fs::remove_file(&papers.secret);
    let _ = File::open(&papers.report).and_then(|report| report.sync_all());
    while journal.write(Page::Exit, exit).and_then(|()| journal.0.sync_data()).is_err() {
        thread::sleep(WRITE_AGAIN);
    }
    for folder in papers.folder.ancestors().take(2) {
        // Not every filesystem can sync a folder.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
}

/// Closes what snugfit itself had inherited, such as the lock of a `flock` around it.
#[expect(unsafe_code, reason = "inherited descriptors have no owner to drop")]
pub(super) fn close_inherited() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.flat_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is among them, and is closed by now.
    let is_open = |number: &RawFd| fs::read_link(format!("/proc/self/fd/{number}")).is_ok();
    for number in open.into_iter().filter(|&number| number > 2).filter(is_open) {
        // SAFETY: it is open, and this process has one thread and has opened nothing itself yet.
        unsafe { rustix::io::close(number) };
    }
    Ok(())
}
