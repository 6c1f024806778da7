//! What the local engine is made with.

use std::{os::fd::OwnedFd, path::PathBuf};

use crate::{
    host::{attempt_folder::AttemptFolder, cgroup::Cgroup},
    model::Attempt,
};

/// This variable holds [`LocalSetup::run_id`] in every task, so that the task's processes can be
/// found without a cgroup.
pub(crate) const RUN_ID_VARIABLE: &str = "SNUGFIT_RUN_ID";

/// Where on this machine tasks run.
#[derive(Debug)]
pub(crate) struct LocalSetup {
    pub run_id: String,
    /// Holds the `TMPDIR` of each task that has no scratch.
    pub folder: PathBuf,
    /// A folder above the files of all scratch. Its filesystem must not fill.
    pub host_folder: PathBuf,
    /// The parent of the nodes' cgroups, each of which is named by its node's id.
    pub cgroup: Option<Cgroup>,
    /// This is false where each scratch is a plain folder.
    pub has_volumes: bool,
    /// Holds a folder for each attempt, which no task can reach.
    pub attempts: PathBuf,
    /// The local cloud's state folder, which has a folder for each node that exists.
    pub cloud_state: PathBuf,
    /// Whether tasks outlive this process, for the next one to pick up.
    pub is_durable: bool,
}

impl LocalSetup {
    pub(super) fn folder_of(&self, attempt: Attempt) -> AttemptFolder {
        AttemptFolder::with_journal(self.attempts.join(attempt.name()))
    }
}

/// The tasks' standard streams. By default they read nothing and write where snugfit does.
#[derive(Debug, Default)]
pub(crate) struct Streams {
    /// Whether tasks read snugfit's own standard input.
    pub has_input: bool,
    pub output: Option<OwnedFd>,
    pub errors: Option<OwnedFd>,
}
