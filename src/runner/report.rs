//! Building a job's report, and writing it to its file.

use std::{
    cell::RefCell,
    io,
    io::Write,
    mem,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::stop;
use crate::{
    host::{
        file::{is_disk_full, read_json},
        write_atomically,
    },
    protocol::JobReport,
    tes::OutputLog,
};

// These limits exist because the server stores the report and returns it whole.
const MAX_NOTES: usize = 50;
const MAX_LISTED_OUTPUTS: usize = 10_000;
/// How long the final report waits for space on a full disk.
const DISK_FULL_TIMEOUT: Duration = Duration::from_hours(1);
const DISK_FULL_POLL: Duration = Duration::from_millis(250);

/// A reporter that concurrent transfers share.
pub(super) type SharedReporter = RefCell<Reporter>;

#[derive(Default)]
pub(super) struct Reporter {
    pub report: JobReport,
    file: PathBuf,
    /// Whether each report is also printed as a line of standard output, which a pod's log keeps.
    pub is_printed: bool,
}

impl Reporter {
    pub(super) fn new(file: PathBuf) -> Self {
        Self { report: JobReport::default(), file, is_printed: false }
    }

    /// Continues from the report that an earlier stage left in `file`, if there is one.
    pub(super) fn resume(file: PathBuf) -> Self {
        Self { report: read_json(&file).unwrap_or_default(), file, is_printed: false }
    }

    pub(super) fn share<T>(&mut self, work: impl FnOnce(&SharedReporter) -> T) -> T {
        let shared = RefCell::new(mem::take(self));
        let result = work(&shared);
        *self = shared.into_inner();
        result
    }

    pub(super) fn note(&mut self, note: String) {
        let notes = &mut self.report.notes;
        match notes.len() {
            _ if notes.contains(&note) => {}
            ..MAX_NOTES => notes.push(note),
            MAX_NOTES => notes.push("further notes are left out".to_owned()),
            _ => {}
        }
    }

    pub(super) fn output(&mut self, output: OutputLog) {
        match self.report.outputs.len() {
            ..MAX_LISTED_OUTPUTS => self.report.outputs.push(output),
            _ => self.note(format!("only the first {MAX_LISTED_OUTPUTS} outputs are listed")),
        }
    }

    /// Saves the final report, and waits for space if the disk is full. Without this report, a task
    /// that has done all its work counts as failed.
    pub(super) fn save_last(&self) -> io::Result<()> {
        let deadline = Instant::now() + DISK_FULL_TIMEOUT;
        loop {
            let may_wait = stop::status().is_none() && Instant::now() < deadline;
            match self.save() {
                Err(error) if may_wait && is_disk_full(&error) => thread::sleep(DISK_FULL_POLL),
                saved => return saved,
            }
        }
    }

    fn save(&self) -> io::Result<()> {
        let text = serde_json::to_string(&self.report)?;
        if self.is_printed {
            writeln!(io::stdout(), "{text}")?;
        }
        write_atomically(&self.file, text.as_bytes())
    }

    /// Saves the report so far. Errors are ignored: lost progress must not fail a task, and
    /// [`Self::save_last`] writes the final report.
    pub(super) fn publish(&self) {
        let _ = self.save();
    }
}
