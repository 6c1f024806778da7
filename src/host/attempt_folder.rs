//! The folder that records an attempt, so that the attempt runs at most once and its end is known
//! to a process that did not start it.
//!
//! The process that runs the task claims the attempt first, and records the exit last. The records
//! have two formats. A server's own machine has a [`Journal`], which a full disk cannot refuse and
//! whose lock shows that a keeper is alive. A Slurm node has a file for each record, because there
//! the batch job claims the attempt with no lock to inherit.

use std::{
    fs::File,
    io,
    io::{ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    at,
    file::read_json,
    folder,
    journal::{Journal, Page},
    process::Identity,
    write_atomically,
};
use crate::model::Attempt;

const CLAIM_POLL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct AttemptFolder {
    path: PathBuf,
    format: Format,
}

#[derive(Debug)]
enum Format {
    /// The journal stays open once this process has taken charge of the attempt. Until then nothing
    /// is written, so an attempt that dies with its engine needs no journal.
    Journal(OnceLock<Journal>),
    Files,
}

/// How far an earlier process got with an attempt that has a journal.
#[derive(Debug)]
pub(crate) enum Progress {
    Unclaimed,
    /// This keeper has claimed the attempt and is still alive.
    Running(Identity),
    /// A keeper claimed the attempt and has gone, with or without recording an exit.
    Over,
}

/// Both formats.
impl AttemptFolder {
    /// The folder need not exist.
    pub(crate) fn with_journal(path: PathBuf) -> Self {
        Self { path, format: Format::Journal(OnceLock::new()) }
    }

    /// The folder need not exist.
    pub(crate) fn with_files(path: PathBuf) -> Self {
        Self { path, format: Format::Files }
    }

    /// The attempts that have a folder in `parent`.
    pub(crate) fn list(parent: &Path) -> Vec<Attempt> {
        let parse = |name: String| Attempt::from_name(&name);
        folder::ids_in(parent).into_iter().filter_map(parse).collect()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder, for this user alone, unless it exists.
    pub(crate) fn create(&self) -> io::Result<()> {
        folder::ensure_private(&self.path)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        if self.path.exists() { folder::remove(&self.path) } else { Ok(()) }
    }

    /// Marks the attempt as started for good. Returns false if another process has claimed it.
    pub(crate) fn claim(&self, claimant: &impl Serialize) -> io::Result<bool> {
        match &self.format {
            // Only the holder of the journal's lock can get this far.
            Format::Journal(_) => self.write(Page::Claim, claimant)?,
            Format::Files => match File::create_new(self.file_of(Page::Claim)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
                file => file?.write_all(&serde_json::to_vec(claimant)?)?,
            },
        }
        Ok(true)
    }

    /// A claim file counts even while it is still empty.
    pub(crate) fn is_claimed(&self) -> io::Result<bool> {
        match &self.format {
            Format::Journal(_) => Ok(self.claimant::<Identity>()?.is_some()),
            Format::Files => Ok(self.file_of(Page::Claim).exists()),
        }
    }

    pub(crate) fn claimant<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(Page::Claim)
    }

    /// A journal is flushed to disk before this returns.
    pub(crate) fn record_exit(&self, exit: &impl Serialize) -> io::Result<()> {
        self.write(Page::Exit, exit)?;
        self.open_journal().map_or(Ok(()), |journal| journal.0.sync_data())
    }

    pub(crate) fn exit<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(Page::Exit)
    }

    /// Records why snugfit is stopping the attempt.
    pub(crate) fn record_stop_reason(&self, reason: &impl Serialize) -> io::Result<()> {
        self.write(Page::StopReason, reason)
    }

    pub(crate) fn stop_reason<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(Page::StopReason)
    }

    /// Records what the agent measured of the attempt, which the agent gives out only once.
    pub(crate) fn record_usage(&self, usage: &impl Serialize) -> io::Result<()> {
        self.write(Page::Usage, usage)
    }

    pub(crate) fn usage<T: DeserializeOwned>(&self) -> Option<T> {
        self.read(Page::Usage).ok()?
    }

    /// Up to `most` bytes from the start of a text file, trimmed. A missing file counts as empty.
    pub(crate) fn read_text(&self, name: &str, most: usize) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.path.join(name))
            .and_then(|file| file.take(most as u64).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        text[..text.floor_char_boundary(most)].trim().to_owned()
    }

    /// Makes or empties a file in the folder that only this user can read.
    pub(crate) fn create_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let (path, mut options) = (self.path.join(name), File::options());
        options.write(true).create(true).truncate(true).mode(0o600).open(&path).map_err(at(&path))
    }

    fn read<T: DeserializeOwned>(&self, page: Page) -> io::Result<Option<T>> {
        match (&self.format, self.open_journal()) {
            (Format::Files, _) => Ok(read_json(&self.file_of(page))),
            (_, Some(journal)) => journal.read(page),
            (_, None) => self.find_journal()?.map_or(Ok(None), |journal| journal.read(page)),
        }
    }

    fn write(&self, page: Page, value: &impl Serialize) -> io::Result<()> {
        match &self.format {
            Format::Journal(open) => open.get().map_or(Ok(()), |it| it.write(page, value)),
            Format::Files => write_atomically(&self.file_of(page), &serde_json::to_vec(value)?),
        }
    }

    fn file_of(&self, page: Page) -> PathBuf {
        self.path.join(match page {
            Page::Claim => "claim.json",
            Page::StopReason => "ending.json",
            Page::Exit => "departure.json",
            Page::Usage => "usage.json",
        })
    }
}

/// The journal's lock. An engine takes it before it spawns a keeper, which inherits it. Whoever
/// gets the lock later therefore knows that no keeper is left.
impl AttemptFolder {
    /// The folder as a keeper sees it, with the file that [`Self::lock_for_keeper`] returned.
    pub(crate) fn of_keeper(path: PathBuf, journal: File) -> Self {
        Self { path, format: Format::Journal(Journal(journal).into()) }
    }

    /// Makes the folder and its journal, and returns the locked journal for a keeper to inherit.
    pub(crate) fn lock_for_keeper(&self) -> io::Result<File> {
        if let Some(journal) = self.open_journal() {
            return journal.0.try_clone();
        }
        self.create()?;
        let journal = Journal::open_or_create(&self.path)?;
        journal.await_lock()?;
        let copy = journal.0.try_clone();
        self.keep_open(journal);
        copy
    }

    /// Takes charge of the attempt, if an earlier process's keeper has claimed it.
    pub(crate) fn take_over(&self) -> io::Result<Progress> {
        let Some(journal) = self.find_journal()? else { return Ok(Progress::Unclaimed) };
        while !journal.try_lock()? {
            if let Some(keeper) = journal.read(Page::Claim)? {
                self.keep_open(journal);
                return Ok(Progress::Running(keeper));
            }
            thread::sleep(CLAIM_POLL);
        }
        if journal.read::<Identity>(Page::Claim)?.is_none() {
            return Ok(Progress::Unclaimed);
        }
        self.keep_open(journal);
        Ok(Progress::Over)
    }

    /// Blocks until the keeper that [`Self::take_over`] found has gone.
    pub(crate) fn await_keeper(&self) -> io::Result<()> {
        self.open_journal().map_or(Ok(()), Journal::await_lock)
    }

    /// The keeper that claimed the attempt, while the journal is still locked.
    pub(crate) fn live_keeper(&self) -> Option<Identity> {
        let journal = self.find_journal().ok()??;
        journal.read(Page::Claim).ok()?.filter(|_| matches!(journal.try_lock(), Ok(false)))
    }

    fn open_journal(&self) -> Option<&Journal> {
        match &self.format {
            Format::Journal(open) => open.get(),
            Format::Files => None,
        }
    }

    fn keep_open(&self, journal: Journal) {
        if let Format::Journal(open) = &self.format {
            open.get_or_init(|| journal);
        }
    }

    fn find_journal(&self) -> io::Result<Option<Journal>> {
        match Journal::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::process::getpid;

    use super::*;
    use crate::model::TaskId;

    #[test]
    fn files_keep_their_names_and_only_the_first_claim_wins() {
        let temp = tempfile::tempdir().unwrap();
        let folder = AttemptFolder::with_files(temp.path().to_owned());
        assert!(!folder.is_claimed().unwrap());
        assert_eq!(["first", "second"].map(|it| folder.claim(&it).unwrap()), [true, false]);
        assert!(folder.is_claimed().unwrap());
        assert_eq!(folder.exit::<u8>().unwrap(), None);
        folder.record_exit(&3).unwrap();
        folder.record_usage(&7).unwrap();
        let stored = ["claim.json", "departure.json", "usage.json"]
            .map(|name| fs::read_to_string(temp.path().join(name)).unwrap());
        assert_eq!(stored, ["\"first\"", "3", "7"]);
        assert_eq!((folder.exit().unwrap(), folder.usage()), (Some(3), Some(7)));
    }

    #[test]
    fn a_later_process_finds_a_live_keeper_and_then_its_exit() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("t1-1");
        let folder = || AttemptFolder::with_journal(path.clone());
        let keeper = AttemptFolder::of_keeper(path.clone(), folder().lock_for_keeper().unwrap());
        assert!(!folder().is_claimed().unwrap());
        keeper.claim(&Identity::of(getpid()).unwrap()).unwrap();

        let successor = folder();
        assert!(matches!(successor.take_over().unwrap(), Progress::Running(_)));
        assert!(folder().live_keeper().is_some());
        successor.record_stop_reason(&"canceled").unwrap();
        keeper.record_exit(&3).unwrap();
        drop(keeper);
        successor.await_keeper().unwrap();
        assert_eq!(successor.exit().unwrap(), Some(3));
        assert_eq!(folder().stop_reason().unwrap(), Some("canceled".to_owned()));
    }

    #[test]
    fn an_attempt_whose_keeper_has_gone_is_over_only_if_it_was_claimed() {
        let temp = tempfile::tempdir().unwrap();
        let folder = || AttemptFolder::with_journal(temp.path().to_owned());
        assert!(matches!(folder().take_over().unwrap(), Progress::Unclaimed));
        let journal = Journal::open_or_create(temp.path()).unwrap();
        assert!(matches!(folder().take_over().unwrap(), Progress::Unclaimed));
        journal.write(Page::Claim, &Identity::of(getpid()).unwrap()).unwrap();
        // A process that another test is spawning can hold a copy of the lock for a moment.
        journal.await_lock().unwrap();
        journal.0.unlock().unwrap();
        assert!(matches!(folder().take_over().unwrap(), Progress::Over));
    }

    #[test]
    fn nothing_is_recorded_of_an_attempt_that_has_no_journal() {
        let temp = tempfile::tempdir().unwrap();
        let folder = AttemptFolder::with_journal(temp.path().to_owned());
        folder.record_usage(&7).unwrap();
        assert_eq!((folder.usage::<u8>(), fs::read_dir(temp.path()).unwrap().count()), (None, 0));
    }

    #[test]
    fn folders_are_listed_by_attempt_and_text_is_cut_between_characters() {
        let (temp, attempt) =
            (tempfile::tempdir().unwrap(), Attempt { task: TaskId(7), number: 2 });
        let folder = AttemptFolder::with_files(temp.path().join(attempt.name()));
        folder.create().unwrap();
        fs::create_dir(temp.path().join("lost-found")).unwrap();
        assert_eq!(AttemptFolder::list(temp.path()), [attempt]);
        folder.create_file("errors").unwrap().write_all(" né\n".as_bytes()).unwrap();
        assert_eq!([3, 99].map(|most| folder.read_text("errors", most)), ["n", "né"]);
        folder.remove().unwrap();
        assert_eq!(folder.read_text("errors", 99), "");
    }
}
