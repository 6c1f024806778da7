//! An attempt of a server, which outlives it and is started at most once.
//!
//! The journal is locked before the keeper is spawned, and the keeper inherits the lock. Whoever
//! holds it later therefore knows that no keeper is left, and the journal says how far one got.

use std::{
    io, io::ErrorKind, os::unix::process::ExitStatusExt, process::Stdio, thread, time::Duration,
};

use super::Errand;
use crate::{
    engine::local::{reserve, running},
    host::{
        file, folder, headroom,
        journal::{Journal, Page},
        keeper::{Exit, Tie},
        process,
        process::Identity,
    },
    protocol::{Usage, state_folder::TOKEN_VARIABLE},
};

/// Marks an attempt's processes, so that they can be found without their keeper or a cgroup.
const ATTEMPT_VARIABLE: &str = "SNUGFIT_ATTEMPT_ID";
const CLAIM_POLL: Duration = Duration::from_millis(5);
const ROOM_POLL: Duration = Duration::from_millis(250);

impl Errand<'_> {
    /// Follows the attempt to its end, whoever started it. Gives nothing if nobody saw that end.
    pub(super) fn see_through(&self) -> io::Result<Option<Exit>> {
        let exit = self.pick_up().and_then(|journal| match journal {
            Some(journal) => journal.read(Page::Exit),
            None if self.may_start => self.start_when_there_is_room(),
            None => Ok(None),
        });
        if !matches!(exit, Ok(Some(_))) {
            // What has outlived its keeper must not run beside the next attempt.
            process::kill_marked(ATTEMPT_VARIABLE, &self.mark());
        }
        exit
    }

    /// The agent tells it only once, so it is written down for a successor.
    pub(super) fn recorded_usage(&self, ask: impl FnOnce() -> Usage) -> Usage {
        let journal = self.running.journal.get();
        let recorded = journal.and_then(|journal| journal.read(Page::Usage).ok()?);
        recorded.unwrap_or_else(|| {
            let usage = ask();
            // The outcome does not wait for it.
            let _ = journal.map(|journal| journal.write(Page::Usage, &usage));
            usage
        })
    }

    /// If an earlier server started the attempt, waits for its keeper to end and gives the journal.
    fn pick_up(&self) -> io::Result<Option<&Journal>> {
        let journal = match Journal::open(self.dossier().path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        journal.read(Page::Ending)?.into_iter().for_each(|ending| self.running.recall(ending));
        while !journal.try_lock()? {
            let Some(keeper) = journal.read(Page::Claim)? else {
                thread::sleep(CLAIM_POLL);
                continue;
            };
            let journal = self.running.journal.get_or_init(|| journal);
            self.running.adopt(keeper);
            self.report_start();
            // The agent knows both already, unless it has lost its record or its mounts.
            let _ = self.scratch().and_then(|_| self.enter());
            return journal.await_lock().map(|()| Some(journal));
        }
        if journal.read::<Identity>(Page::Claim)?.is_none() {
            return Ok(None);
        }
        self.report_start();
        Ok(Some(self.running.journal.get_or_init(|| journal)))
    }

    /// A full disk is no fault of the task's, and costs it only time.
    fn start_when_there_is_room(&self) -> io::Result<Option<Exit>> {
        while self.running.ending().is_none() {
            if !reserve::is_short(self.shared) {
                match self.start_keeper() {
                    Err(error) if self.is_disk_full(&error) => {}
                    // A scratch turns so when the disk under its volumes was full. Its node must go.
                    Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => break,
                    ended => return ended,
                }
            }
            thread::sleep(ROOM_POLL);
        }
        Ok(None)
    }

    fn is_disk_full(&self, error: &io::Error) -> bool {
        file::is_disk_full(error) || headroom::is_full(&self.shared.place.host_folder)
    }

    /// After an error the task has not run.
    fn start_keeper(&self) -> io::Result<Option<Exit>> {
        let dossier = self.dossier();
        let journal = self.locked_journal()?;
        let mut command = self.prepare(Tie::Lasting(dossier.papers()))?;
        self.give_share(&mut command)?;
        command
            .env(ATTEMPT_VARIABLE, self.mark())
            .env_remove(TOKEN_VARIABLE)
            .stdin(journal.0.try_clone()?)
            .stdout(Stdio::null())
            .stderr(dossier.complaints_file()?);
        let status = self.running.run(command, || self.report_start())?;
        match journal.read::<Identity>(Page::Claim) {
            Ok(None) if status.signal().is_none() => Err(io::Error::other(dossier.complaints())),
            _ => Ok(journal.read(Page::Exit).unwrap_or_default()),
        }
    }

    fn locked_journal(&self) -> io::Result<&Journal> {
        if let Some(journal) = self.running.journal.get() {
            return Ok(journal);
        }
        let dossier = self.dossier();
        folder::ensure_private(dossier.path())?;
        let journal = Journal::lay_out(dossier.path())?;
        journal.await_lock()?;
        Ok(self.running.journal.get_or_init(|| journal))
    }

    fn mark(&self) -> String {
        format!("{}/{}", self.shared.place.run_id, running::name(self.start.attempt))
    }
}
