//! The server's private folder in the shared one: a copy of snugfit, and a folder for each attempt.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    host::{at, attempt_folder::AttemptFolder, file::read_json, folder, keeper, write_atomically},
    model::Attempt,
    protocol::{
        AttemptLog, Job, JobReport,
        node::LONGEST_TEXT,
        slurm::{ERRORS_FILE, RunnerExit},
    },
};

/// This file says that Slurm has accepted the attempt's job, which it forgets minutes after its end.
const SUBMITTED_FILE: &str = "submitted";

/// Whoever claims an attempt first decides whether it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Claimant {
    Job {
        id: String,
        node: String,
    },
    /// The server has taken the attempt back.
    Server,
}

/// What an attempt's folder says of it.
#[derive(Debug, Default)]
pub(super) struct Records {
    pub is_submitted: bool,
    pub claimant: Option<Claimant>,
    pub exit: Option<RunnerExit>,
    /// What the job and Slurm wrote to its standard error.
    pub errors: String,
    pub log: AttemptLog,
}

pub(super) struct SharedFolder {
    path: PathBuf,
}

impl SharedFolder {
    /// Makes the folder, unless an earlier server has.
    pub(super) fn open(shared_dir: &Path, store_id: &str) -> io::Result<Self> {
        let parent = shared_dir.canonicalize().map_err(at(shared_dir))?;
        let shared = Self { path: parent.join(format!("snugfit-{store_id}")) };
        shared.ensure().map(|()| shared)
    }

    /// Others may be able to write to the parent, and whoever controls this folder runs programs as
    /// this user.
    fn ensure(&self) -> io::Result<()> {
        folder::ensure_private(&self.path)?;
        let found = fs::symlink_metadata(&self.path).map_err(at(&self.path))?;
        let is_own = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if is_own && found.mode() & 0o077 == 0 {
            return Ok(());
        }
        Err(at(&self.path)(io::Error::other("it is not a folder that only this user can open")))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn of(&self, attempt: Attempt) -> AttemptFolder {
        AttemptFolder::with_files(self.path.join(attempt.name()))
    }

    pub(super) fn attempts(&self) -> Vec<Attempt> {
        AttemptFolder::list(&self.path)
    }

    /// The copy of this very program, which is made if need be. Each build has its own name, so
    /// that pending jobs outlive an upgrade.
    pub(super) fn program(&self) -> io::Result<PathBuf> {
        self.ensure()?;
        let own = fs::metadata(keeper::THIS_PROGRAM)?;
        let copy = self.path.join(format!("snugfit-{:x}-{:x}", own.size(), own.mtime()));
        if !copy.exists() {
            let draft = copy.with_added_extension("draft");
            fs::copy(keeper::THIS_PROGRAM, &draft).map_err(at(&draft))?;
            fs::File::open(&draft)?.sync_all().map_err(at(&draft))?;
            fs::rename(&draft, &copy).map_err(at(&copy))?;
        }
        Ok(copy)
    }

    pub(super) fn prepare(&self, attempt: Attempt, job: &Job) -> io::Result<()> {
        let (own, mut job) = (self.of(attempt), job.clone());
        // The shared folder is often one that tasks may use, and this one has other tasks' secrets.
        job.settings.hidden_paths.push(self.path.clone());
        own.create()?;
        write_atomically(&Job::file(own.path()), &serde_json::to_vec(&job)?)
    }

    pub(super) fn mark_submitted(&self, attempt: Attempt) -> io::Result<()> {
        self.of(attempt).create_file(SUBMITTED_FILE).map(drop)
    }

    /// Makes sure that the attempt never starts. Returns false if a job has started it already.
    pub(super) fn take_back(&self, attempt: Attempt) -> io::Result<bool> {
        let own = self.of(attempt);
        own.create()?;
        Ok(own.claim(&Claimant::Server)? || self.is_taken_back(attempt))
    }

    pub(super) fn is_taken_back(&self, attempt: Attempt) -> bool {
        self.of(attempt).claimant().is_ok_and(|it| it == Some(Claimant::Server))
    }

    /// Fails if the folder cannot be read, which says nothing of the attempt.
    pub(super) fn read(&self, attempt: Attempt) -> io::Result<Records> {
        let own = self.of(attempt);
        // Opening a folder makes NFS drop what it has cached of the files that were missing in it.
        match fs::read_dir(own.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.path.exists() => {
                return Ok(Records::default());
            }
            opened => drop(opened.map_err(at(own.path()))?),
        }
        // A claim is empty for a moment, and only a job's can be seen then.
        let unnamed = || Claimant::Job { id: "?".to_owned(), node: "?".to_owned() };
        let claimant = own.claimant().ok().flatten();
        let report = read_json(&JobReport::file(own.path())).unwrap_or_default();
        Ok(Records {
            is_submitted: own.path().join(SUBMITTED_FILE).exists(),
            claimant: claimant.or(own.is_claimed()?.then(unnamed)),
            exit: own.exit().unwrap_or_default(),
            errors: own.read_text(ERRORS_FILE, LONGEST_TEXT),
            log: AttemptLog { report, usage: own.usage().unwrap_or_default() },
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::model::TaskId;

    #[test]
    fn a_folder_that_is_a_link_or_is_open_to_others_is_refused() {
        let shared = tempfile::tempdir().unwrap();
        let path = SharedFolder::open(shared.path(), "a").unwrap().path;
        symlink(&path, shared.path().join("snugfit-b")).unwrap();
        assert!(SharedFolder::open(shared.path(), "b").is_err());
        assert!(SharedFolder::open(shared.path(), "a").is_ok());
        fs::set_permissions(path, fs::Permissions::from_mode(0o750)).unwrap();
        assert!(SharedFolder::open(shared.path(), "a").is_err());
    }

    #[test]
    fn an_attempt_is_either_started_or_taken_back_and_never_both() {
        let shared = tempfile::tempdir().unwrap();
        let folder = SharedFolder::open(shared.path(), "a").unwrap();
        let [early, late] = [1, 2].map(|task| Attempt { task: TaskId(task), number: 1 });
        let job = Claimant::Job { id: "7".to_owned(), node: "n1".to_owned() };
        assert!(folder.take_back(early).unwrap() && folder.take_back(early).unwrap());
        assert!(!folder.of(early).claim(&job).unwrap());

        folder.of(late).create().unwrap();
        assert!(folder.of(late).claim(&job).unwrap() && !folder.take_back(late).unwrap());
        assert_eq!(folder.read(late).unwrap().claimant, Some(job));
    }
}
