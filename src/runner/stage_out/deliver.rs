//! The order of a stage-out: roll back earlier attempts, write a record of the outputs, store them,
//! and remove the record.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    io, iter,
    time::Duration,
};

use super::{
    Outputs,
    list::{Content, Faults, Transfer},
    record::Record,
    send::Sender,
    undo::{Destinations, Sidecar},
};
use crate::{
    protocol::Retries,
    runner::{
        files::PathScope, location::Place, report::SharedReporter, stop, storage::Storage,
        unchanged::StagedInputs,
    },
    tes::OutputLog,
    units::Bytes,
};

/// A stopped runner has 5 seconds in all, of which a multipart upload may have taken 3.
const GRACE: Duration = Duration::from_millis(1500);

pub(super) struct Delivery<'a> {
    pub outputs: &'a Outputs<'a>,
    pub transfers: &'a [Transfer],
    /// Whether any executor has failed.
    pub has_failed: bool,
    pub storage: &'a Storage<'a>,
    pub reporter: &'a SharedReporter,
}

/// When a transfer is made. This order does the least harm if the attempt is lost midway.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The file is an unchanged input whose destination is its own URL, so it is not sent.
    Skip,
    First,
    /// The file replaces one of the task's inputs.
    Late,
    /// The status file, which a workflow engine takes to mean that the other outputs are stored.
    Last,
}

impl Delivery<'_> {
    /// Stores the outputs. Returns `faults`, the errors from listing them, with any new errors
    /// added.
    pub(super) async fn deliver(
        &self,
        staged: &StagedInputs,
        mut faults: Faults,
    ) -> io::Result<Faults> {
        let Outputs { job, folder, .. } = *self.outputs;
        let Some(retries) = &job.retries else {
            return Ok(self.send(&self.schedule(staged, false).await?, None, faults).await);
        };
        let destinations = &self.outputs.destinations(retries, self.storage);
        let sidecar = self.sidecar(destinations);
        faults.extend(self.roll_back_earlier(destinations, retries, sidecar.as_ref()).await?);
        let may_be_retried = retries.follows_memory || retries.follows_disk_up_to.is_some();
        let schedule = self.schedule(staged, may_be_retried && self.has_failed_overall()).await?;
        if schedule.is_empty() {
            return Ok(faults);
        }
        let made = schedule.iter().filter(|&&(_, phase)| phase != Phase::Skip);
        let made = made.map(|&(transfer, phase)| (transfer, phase == Phase::Late));
        let begun = Record::begin(destinations, (job, folder), sidecar, made, self.reporter);
        let record = stop::or_stopped_after(GRACE, async { Ok(begun.await) }).await?;
        let faults = self.send(&schedule, Some(&record), faults).await;
        let may_be_retried = may_be_retried && (self.has_failed || !faults.is_empty());
        let ended = match stop::status() {
            Some(_) => stop::or_stopped_after(GRACE, record.roll_back()).await,
            None => {
                stop::or_stopped_after(GRACE, record.finish(self.transfers, may_be_retried)).await
            }
        };
        if let Err(error) = ended {
            let note = format!("files named `.snugfit-…` may be left among the outputs: {error}");
            self.reporter.borrow_mut().note(note);
        }
        Ok(faults)
    }

    /// A failure that `ignore_error` let pass does not count once a later executor has succeeded.
    fn has_failed_overall(&self) -> bool {
        let report = &self.reporter.borrow().report;
        self.has_failed && (report.executors.is_empty() || report.failing_status().is_some())
    }

    fn sidecar(&self, destinations: &Destinations<'_>) -> Option<Sidecar> {
        let Transfer { output, below, content, .. } = self.transfers.first()?;
        let is_file = matches!(content, Content::File { .. }) && below.as_os_str().is_empty();
        destinations.sidecar(&destinations.outputs[*output], !is_file)
    }

    /// Rolls back earlier attempts. An output that cannot be removed is an error, unless this
    /// attempt replaces it.
    async fn roll_back_earlier(
        &self,
        destinations: &Destinations<'_>,
        retries: &Retries,
        sidecar: Option<&Sidecar>,
    ) -> io::Result<Faults> {
        let sidecars = match retries.is_retry {
            true => destinations.sidecars(),
            // Azure Batch runs an attempt again under the same number after a reboot.
            false => sidecar.into_iter().cloned().collect(),
        };
        let leftovers = stop::or_stopped(destinations.roll_back(&retries.stored, sidecars)).await?;
        let mut leftovers: BTreeMap<_, _> = leftovers.into_iter().collect();
        self.transfers.iter().for_each(|transfer| drop(leftovers.remove(&transfer.to.place)));
        Ok(leftovers.into_values().map(|fault| (usize::MAX, fault)).collect())
    }

    /// The transfers to make, in order. With `keeps_inputs`, outputs that would replace an input
    /// are left out, since a retry may need that input.
    async fn schedule(
        &self,
        staged: &StagedInputs,
        keeps_inputs: bool,
    ) -> io::Result<Vec<(&Transfer, Phase)>> {
        let Outputs { plan, tree, .. } = *self.outputs;
        let inputs: BTreeSet<_> =
            plan.inputs.iter().filter_map(|input| Some((input.place()?, &input.path))).collect();
        let sources: BTreeSet<_> = inputs.iter().map(|&(place, _)| place).collect();
        let mut schedule = Vec::new();
        for transfer @ Transfer { path, to, content, .. } in self.transfers {
            let mut around = iter::successors(Some(to.place.clone()), Place::parent);
            let is_among_inputs = around.any(|place| sources.contains(&place));
            let phase = match content {
                Content::Folder { .. } => Phase::First,
                _ if plan.status_file.as_ref() == Some(path) => Phase::Last,
                _ if inputs.contains(&(&to.place, path)) && staged.is_unchanged(tree, path) => {
                    Phase::Skip
                }
                _ if is_among_inputs && stop::or_stopped(self.may_exist(&to.place)).await? => {
                    Phase::Late
                }
                _ => Phase::First,
            };
            match phase {
                Phase::Late if keeps_inputs => self.reporter.borrow_mut().note(format!(
                    "`{}` does not replace the input `{to}`, since the task failed",
                    path.display()
                )),
                _ => schedule.push((transfer, phase)),
            }
        }
        schedule.sort_by_key(|&(_, phase)| phase);
        Ok(schedule)
    }

    async fn may_exist(&self, place: &Place) -> io::Result<bool> {
        Ok(match place {
            Place::Local(path) => self.outputs.allowed.find(path).is_ok(),
            Place::Object { bucket, key } => {
                !matches!(self.storage.head(bucket, key).await, Ok(None))
            }
            Place::Web(_) => false,
        })
    }

    /// Makes the transfers, and lists in the report those that are done.
    async fn send(
        &self,
        schedule: &[(&Transfer, Phase)],
        record: Option<&Record<'_>>,
        faults: Faults,
    ) -> Faults {
        let (Outputs { tree, allowed, .. }, storage) = (self.outputs, self.storage);
        let (faults, sizes) = (RefCell::new(faults), RefCell::default());
        let sender = Sender { tree, allowed, storage, record, faults, sizes };
        let size = |transfer: &Transfer| match transfer.content {
            Content::File { size, .. } => Some((transfer.to.place.clone(), size)),
            Content::Folder { .. } => None,
        };
        for these in schedule.chunk_by(|one, other| one.1 == other.1) {
            let (phase, these) = (these[0].1, these.iter().map(|&(transfer, _)| transfer));
            match phase {
                Phase::Skip => sender.sizes.borrow_mut().extend(these.filter_map(size)),
                // A status file of 0 would claim success while outputs are missing.
                Phase::Last if !self.has_failed && !sender.faults.borrow().is_empty() => {}
                _ => sender.send_all(these.collect()).await,
            }
        }
        let sizes = sender.sizes.take();
        for Transfer { path, to, .. } in self.transfers {
            if let Some(&size) = sizes.get(&to.place) {
                let (url, path) = (to.to_string(), path.to_string_lossy().into_owned());
                self.reporter.borrow_mut().output(OutputLog { url, path, size: Bytes::new(size) });
            }
        }
        sender.faults.take()
    }
}
