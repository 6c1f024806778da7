//! The record of what an attempt is about to store, from which a retry rolls it back.
//!
//! The report carries the record to the next attempt. A machine that is lost sends no report, so a
//! copy is kept beside the outputs while they are being stored.

use std::{
    cell::Cell,
    collections::BTreeSet,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::{Deserialize, Serialize};

use super::{
    list::{Content, Transfer},
    undo::{Destinations, Sidecar, is_copy},
};
use crate::{
    host::write_atomically,
    protocol::{Job, RunnerSettings, Stored, StoredKind},
    runner::{files::PathScope, location::Place, report::SharedReporter, storage::is_marked},
    tes,
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// The record goes into the next attempt's job, which Kubernetes and Azure Batch limit to 1 MiB.
const MAX_IN_REPORT_BYTES: usize = 256 << 10;

/// The parts of the job that clean-up needs. The keeper removes the job file when the runner ends.
#[derive(Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub task: String,
    pub outputs: Vec<tes::Output>,
    pub settings: RunnerSettings,
}

pub(super) struct Record<'a> {
    destinations: &'a Destinations<'a>,
    reporter: &'a SharedReporter,
    stored: Vec<Stored>,
    is_in_report: bool,
    /// Where the record's copy is kept. `None` if no copy could be written.
    sidecar: Option<Sidecar>,
    has_upload: Cell<bool>,
    unfinished: PathBuf,
}

impl<'a> Record<'a> {
    /// Writes the record. Each transfer comes with a flag: whether it replaces one of the task's
    /// inputs.
    pub(super) async fn begin(
        destinations: &'a Destinations<'a>,
        (job, folder): (&Job, &Path),
        sidecar: Option<Sidecar>,
        transfers: impl Iterator<Item = (&Transfer, bool)>,
        reporter: &'a SharedReporter,
    ) -> Self {
        let (mut stored, mut folders) = (Vec::new(), BTreeSet::new());
        for (transfer, is_input) in transfers {
            stored.extend(new_folders(destinations, transfer, &mut folders));
            let kind = kind_of(destinations, transfer, is_input).await;
            stored.extend(kind.map(|kind| entry(transfer.output, &transfer.below, kind)));
        }
        let is_in_report =
            serde_json::to_vec(&stored).is_ok_and(|text| text.len() <= MAX_IN_REPORT_BYTES);
        if is_in_report {
            reporter.borrow_mut().report.stored.clone_from(&stored);
            reporter.borrow().publish();
        }
        let unfinished = Job::stage_out_file(folder);
        let (outputs, settings) = (job.document.outputs.clone(), job.settings.clone());
        let task = destinations.task.to_owned();
        let text = serde_json::to_vec(&Unfinished {
            task,
            outputs: outputs.unwrap_or_default(),
            settings,
        });
        // If this file cannot be written, the retry does the clean-up instead.
        let _ = text.map(|text| write_atomically(&unfinished, &text));
        let has_upload = Cell::new(false);
        let mut record =
            Self { destinations, reporter, stored, is_in_report, sidecar, has_upload, unfinished };
        if let Err(error) = record.write_sidecar().await {
            record.sidecar = None;
            reporter.borrow_mut().note(format!(
                "no record of the outputs can be kept beside them, so a retry would not remove \
                 them if this machine were lost now: {error}"
            ));
        }
        record
    }

    pub(super) fn task(&self) -> &str {
        self.destinations.task
    }

    async fn write_sidecar(&self) -> io::Result<()> {
        let Some(sidecar) = &self.sidecar else { return Ok(()) };
        // Try a deletion first: credentials that may write but not delete would leave the record
        // for ever.
        self.destinations.remove_sidecar(sidecar, false).await?;
        self.destinations.write(&sidecar.record, &self.stored).await
    }

    pub(super) async fn add_upload(&self, transfer: &Transfer, id: &str) {
        let upload = entry(transfer.output, &transfer.below, StoredKind::Upload(id.to_owned()));
        self.report_upload(Some(upload.clone()));
        self.reporter.borrow().publish();
        if let Some(sidecar) = &self.sidecar {
            self.has_upload.set(true);
            // An error is ignored, since the report also holds the upload's id.
            let _ = self.destinations.write(&sidecar.upload, &[upload]).await;
        }
    }

    fn report_upload(&self, upload: Option<Stored>) {
        let stored = &mut self.reporter.borrow_mut().report.stored;
        stored.pop_if(|last| matches!(last.kind, StoredKind::Upload(_)));
        stored.extend(upload);
    }

    /// Commits the outputs. With `may_be_retried`, enough is kept for a retry to roll them back.
    pub(super) async fn finish(
        &self,
        transfers: &[Transfer],
        may_be_retried: bool,
    ) -> io::Result<()> {
        // From here on, clean-up must not roll the outputs back.
        let _ = fs::remove_file(&self.unfinished);
        let (Destinations { allowed, task, .. }, mut committed) = (self.destinations, Ok(()));
        for transfer in transfers.iter().filter(|it| matches!(it.content, Content::File { .. })) {
            if let Place::Local(path) = &transfer.to.place
                && let Ok(Some(replacement)) = allowed.replacement(path, task)
            {
                committed = committed.and(replacement.commit());
            }
        }
        let removed = match &self.sidecar {
            Some(_) if may_be_retried && !self.is_in_report => {
                let note = format!(
                    "the record `.snugfit-{task}.record` stays among the outputs, for a retry"
                );
                self.reporter.borrow_mut().note(note);
                Ok(())
            }
            Some(sidecar) => self.destinations.remove_sidecar(sidecar, self.has_upload.get()).await,
            None => Ok(()),
        };
        committed.and(removed)
    }

    /// Rolls back this attempt's outputs. What is not done by the time that the runner must exit is
    /// left to clean-up.
    pub(super) async fn roll_back(&self) -> io::Result<()> {
        let sidecars = self.sidecar.iter().cloned().collect();
        if self.destinations.roll_back(&self.stored, sidecars).await?.is_empty() {
            self.reporter.borrow_mut().report.outputs.clear();
            fs::remove_file(&self.unfinished)?;
        }
        Ok(())
    }
}

fn entry(output: usize, below: &Path, kind: StoredKind) -> Stored {
    Stored {
        output,
        below: percent_encode(below.as_os_str().as_bytes(), ESCAPED).to_string(),
        kind,
    }
}

/// The local folders that a transfer will create, from its output's URL down.
fn new_folders(
    Destinations { outputs, allowed, .. }: &Destinations<'_>,
    transfer: &Transfer,
    seen: &mut BTreeSet<PathBuf>,
) -> Vec<Stored> {
    let Place::Local(top) = &outputs[transfer.output].to.place else { return Vec::new() };
    let is_file = matches!(transfer.content, Content::File { .. });
    let folders = transfer.below.ancestors().skip(is_file.into());
    let is_new =
        |below: &&Path| seen.insert(top.join(below)) && allowed.find(&top.join(below)).is_err();
    let new: Vec<_> = folders.take_while(is_new).collect();
    new.into_iter().rev().map(|below| entry(transfer.output, below, StoredKind::Folder)).collect()
}

/// How to record a transfer. `None` if there will be nothing to roll back.
async fn kind_of(
    Destinations { allowed, storage, task, .. }: &Destinations<'_>,
    transfer: &Transfer,
    is_input: bool,
) -> Option<StoredKind> {
    match (&transfer.to.place, transfer.content) {
        (Place::Local(path), Content::File { size, modified }) => {
            let former = allowed
                .replacement(path, task)
                .ok()
                .flatten()
                .and_then(|replacement| replacement.metadata());
            let is_needed = is_input || former.is_some_and(|it| is_copy(&it, size, modified));
            Some(StoredKind::File { size, modified, is_needed })
        }
        (Place::Object { .. }, _) if is_input => None,
        (Place::Object { bucket, key }, Content::File { size, .. }) if !is_marked(bucket, size) => {
            let former = storage.head(bucket, key).await.ok()?.and_then(|object| object.tag);
            Some(StoredKind::Unmarked { size, former })
        }
        (Place::Object { .. }, Content::File { .. }) => Some(StoredKind::Object),
        (Place::Object { .. }, Content::Folder { is_empty }) => {
            is_empty.then_some(StoredKind::Marker)
        }
        _ => None,
    }
}
