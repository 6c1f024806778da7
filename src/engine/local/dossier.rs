//! An attempt's own folder: its job, the runner's report and, for a server, its journal.

use std::{
    fs::File,
    io,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{LocalSetup, gpus::Assignment, running};
use crate::{
    host::{
        at,
        file::read_json,
        folder,
        journal::{Journal, Page},
        keeper,
        keeper::Papers,
        process::Identity,
    },
    model::Attempt,
    protocol::{Job, JobReport},
};

const GPUS_FILE: &str = "gpus.json";
const COMPLAINTS_FILE: &str = "errors.log";
const LONGEST_COMPLAINT: u64 = 2000;

pub(super) struct Dossier(PathBuf);

impl Dossier {
    /// It need not exist.
    pub(super) fn of(place: &LocalSetup, attempt: Attempt) -> Self {
        Self(place.attempts.join(running::name(attempt)))
    }

    /// The attempts that have one.
    pub(super) fn all(place: &LocalSetup) -> Vec<Attempt> {
        let names: Vec<String> = folder::ids_in(&place.attempts);
        names.iter().filter_map(|name| running::named(name)).collect()
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn write_job(&self, job: &Job) -> io::Result<()> {
        folder::ensure_private(&self.0)?;
        let text = serde_json::to_vec(job)?;
        create(&Job::file(&self.0))?.write_all(&text).map_err(at(&self.0))
    }

    /// For the next server, which must not give them to another task.
    pub(super) fn write_gpus(&self, assignment: &Assignment) -> io::Result<()> {
        let text = serde_json::to_vec(assignment)?;
        create(&self.0.join(GPUS_FILE))?.write_all(&text).map_err(at(&self.0))
    }

    /// Those of an attempt that has ended are free.
    pub(super) fn gpus(&self) -> Option<Assignment> {
        let has_ended = Journal::open(&self.0).and_then(|it| it.read::<keeper::Exit>(Page::Exit));
        read_json(&self.0.join(GPUS_FILE)).filter(|_| !matches!(has_ended, Ok(Some(_))))
    }

    /// It is empty until the runner has news.
    pub(super) fn report(&self) -> JobReport {
        read_json(&JobReport::file(&self.0)).unwrap_or_default()
    }

    /// For the standard error of a keeper and a runner that have nobody to listen.
    pub(super) fn complaints_file(&self) -> io::Result<File> {
        create(&self.0.join(COMPLAINTS_FILE))
    }

    pub(super) fn complaints(&self) -> String {
        let mut text = Vec::new();
        // With none, the status must do.
        let _ = File::open(self.0.join(COMPLAINTS_FILE))
            .and_then(|file| file.take(LONGEST_COMPLAINT).read_to_end(&mut text));
        String::from_utf8_lossy(&text).trim().to_owned()
    }

    pub(super) fn papers(&self) -> Papers {
        let (secret, report) = (Job::file(&self.0), JobReport::file(&self.0));
        Papers { folder: self.0.clone(), secret, report }
    }

    /// Its keeper, if that is still alive.
    pub(super) fn keeper(&self) -> Option<Identity> {
        let journal = Journal::open(&self.0).ok()?;
        journal.read(Page::Claim).ok()?.filter(|_| matches!(journal.try_lock(), Ok(false)))
    }

    /// A runner that is killed leaves its container, which under docker even goes on running, or
    /// a part of its outputs.
    pub(super) fn clean_up(&self) {
        if Job::container_file(&self.0).exists() || Job::stage_out_file(&self.0).exists() {
            let mut command = Command::new(keeper::THIS_PROGRAM);
            command.args([Job::SUBCOMMAND, "--stage", "clean-up"]).arg(&self.0);
            // It says why it fails.
            let _ = command.stdin(Stdio::null()).status();
        }
    }

    /// Ends its task, should that still run.
    pub(super) fn discard(&self) {
        self.keeper().inspect(|keeper| keeper.signal(keeper::KILL));
        self.clean_up();
        // What is left is tried again at the next start, and when the site closes.
        let _ = folder::remove(&self.0);
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path).map_err(at(path))
}
