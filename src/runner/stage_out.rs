//! Storing a task's outputs at their URLs, in such a way that only its last attempt's outputs
//! remain.

mod deliver;
mod list;
mod outputs;
mod record;
mod send;
mod undo;

pub(super) use outputs::Outputs;

use std::{cell::RefCell, fs, io, path::Path, time::Duration};

use rustix::fs::statvfs;
use tokio::time::timeout;

use self::{deliver::Delivery, list::Lister, record::Unfinished, undo::Destinations};
use super::{
    files::AllowedFolders, plan, report::Reporter, stop, storage::Storage, unchanged::StagedInputs,
};
use crate::{
    host::{file::read_json, unless_gone},
    protocol::{Job, JobReport, Resource},
    units::Bytes,
};

/// Clean-up is kept short, because an engine waits for it before reporting the attempt's end.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(30);

impl Outputs<'_> {
    /// Before a retry starts, rolls back what earlier attempts have stored.
    pub(super) fn roll_back_before_retry(&self, reporter: &mut Reporter) -> Result<(), String> {
        let Some(retries) = self.job.retries.as_ref().filter(|it| it.is_retry) else {
            return Ok(());
        };
        reporter.share(|reporter| {
            let storage = &Storage::new(reporter)?;
            let destinations = self.destinations(retries, storage);
            let undo = destinations.roll_back(&retries.stored, destinations.sidecars());
            // Errors are ignored: stage-out tries again, and knows which leftovers it replaces.
            let _ = storage.wait(stop::or_stopped(undo));
            Ok(())
        })
    }

    /// Stores every output that it can, since the logs among them explain any failure. Returns the
    /// first error.
    pub(super) fn stage_out(
        &self,
        has_failed: bool,
        reporter: &mut Reporter,
    ) -> Result<(), String> {
        let Self { plan, tree, .. } = *self;
        if self.is_retried(&reporter.report) {
            reporter.note("its outputs are not stored, since it is run again with more".to_owned());
            return Ok(());
        }
        let staged = &StagedInputs::load(tree);
        let may_be_missing = has_failed || plan.has_optional_outputs;
        let (transfers, faults) = Lister { plan, tree, staged, reporter }.list_all(may_be_missing);
        let mut faults = reporter.share(|reporter| {
            let storage = &Storage::new(reporter)?;
            let delivery =
                Delivery { outputs: self, transfers: &transfers, has_failed, storage, reporter };
            let delivered = storage.wait(delivery.deliver(staged, faults));
            delivered.map_err(|error| format!("cannot send the outputs: {error}"))
        })?;
        faults.sort_by_key(|&(output, _)| output);
        let mut faults = faults.into_iter().map(|(_, fault)| fault);
        let first = faults.next();
        if stop::status().is_none() {
            faults.for_each(|fault| reporter.note(fault));
        }
        first.map_or(Ok(()), Err)
    }

    /// Whether another attempt is sure to follow. False in any doubt, since this one may be the
    /// last.
    fn is_retried(&self, report: &JobReport) -> bool {
        let Some(retries) = self.job.retries.as_ref().filter(|_| !self.plan.outputs.is_empty())
        else {
            return false;
        };
        match report.sure_shortage() {
            None => false,
            Some(Resource::Memory) => retries.follows_memory,
            // A scratch never shrinks under a task, so the task has not used more than its size.
            Some(Resource::Disk) => statvfs(self.tree.path()).is_ok_and(|it| {
                Some(Bytes::new(it.f_blocks) * it.f_frsize) <= retries.follows_disk_up_to
            }),
        }
    }
}

/// Rolls back the outputs of a runner that was killed in the middle of storing them.
pub(crate) fn undo_unfinished(folder: &Path) -> io::Result<()> {
    let file = Job::stage_out_file(folder);
    let Some(Unfinished { task, outputs, settings }) = read_json(&file) else { return Ok(()) };
    // Removed first, so that a repeated clean-up does not wait again for a store that does not
    // answer.
    unless_gone(fs::remove_file(&file))?;
    let outputs = &plan::outputs(&outputs, &settings).map_err(io::Error::other)?;
    let allowed = &AllowedFolders::new(&settings, &[folder]);
    let reporter = &RefCell::new(Reporter::resume(JobReport::file(folder)));
    let known = reporter.borrow().report.stored.clone();
    let storage = &Storage::new(reporter).map_err(io::Error::other)?;
    let destinations = Destinations { outputs, task: &task, allowed, storage };
    let undo = async {
        timeout(CLEAN_UP_TIMEOUT, destinations.roll_back(&known, destinations.sidecars())).await
    };
    let leftovers = storage.wait(undo)??;
    leftovers.into_iter().next().map_or(Ok(()), |(_, fault)| Err(io::Error::other(fault)))
}
