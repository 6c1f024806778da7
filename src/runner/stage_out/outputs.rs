//! A task's outputs, with the folders that they are read from and may be stored in.

use std::path::Path;

use super::undo::Destinations;
use crate::{
    protocol::{Job, Retries},
    runner::{
        files::{AllowedFolders, Tree},
        plan::Plan,
        storage::Storage,
    },
};

/// What stage-out works with.
pub(in crate::runner) struct Outputs<'a> {
    pub job: &'a Job,
    /// The job's own folder.
    pub folder: &'a Path,
    pub plan: &'a Plan<'a>,
    pub tree: &'a Tree,
    pub allowed: &'a AllowedFolders,
}

impl Outputs<'_> {
    pub(super) fn destinations<'a>(
        &'a self,
        retries: &'a Retries,
        storage: &'a Storage<'a>,
    ) -> Destinations<'a> {
        Destinations {
            outputs: &self.plan.outputs,
            task: &retries.task,
            allowed: self.allowed,
            storage,
        }
    }
}
