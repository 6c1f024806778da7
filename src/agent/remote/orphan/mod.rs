//! Ending a node that is empty and has lost its server, so that it does not bill for ever.
//!
//! This runs in a process of its own on the node, because the agent may be dead or in a pod.

mod work;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use self::work::Work;
use crate::{
    catalog::EngineKind,
    host::{at, file::try_lock},
    units::Elapsed,
};

/// The agent keeps this file in its folder locked while the server answers.
const CONTACT: &str = "contact";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(20);

/// A lock that shows that the server answers the agent. It ends with the agent's process.
pub(super) struct Contact(File);

impl Contact {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let file = folder.join(CONTACT);
        File::options().append(true).create(true).open(&file).map(Self).map_err(at(&file))
    }

    pub(super) fn set(&self, is_answered: bool) {
        if let Err(error) = if is_answered { self.0.lock_shared() } else { self.0.unlock() } {
            tracing::warn!("cannot record whether the server answers: {error}");
        }
    }

    fn is_lost(&self) -> io::Result<bool> {
        let is_lost = try_lock(&self.0)?;
        self.0.unlock().map(|()| is_lost)
    }
}

pub(crate) struct OrphanWatch {
    /// `node.orphan_limit`.
    pub limit: Duration,
    pub engine: EngineKind,
    /// The agent's folders.
    pub state: PathBuf,
    pub folder: PathBuf,
}

impl OrphanWatch {
    /// Returns once the node has had neither a server nor a task for the whole limit.
    pub(crate) fn wait(&self) -> io::Result<()> {
        let contact = Contact::open(&self.folder)?;
        let work = Work { engine: self.engine, state: &self.state, folder: &self.folder };
        let mut last_use = Instant::now();
        let mut last_error = None;
        loop {
            thread::sleep((self.limit / 20).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL));
            let is_due = last_use.elapsed() >= self.limit;
            let is_unused = || Ok(contact.is_lost()? && !work.is_present()?);
            // If it is unknown whether the node has a task, it counts as in use.
            let is_unused = is_unused().unwrap_or_else(|error: io::Error| {
                if last_error.replace(error.to_string()) != last_error {
                    tracing::warn!("cannot tell whether this node is empty, so it stays: {error}");
                }
                false
            });
            if !is_unused {
                last_use = Instant::now();
            } else if is_due && work.close()? && contact.is_lost()? {
                tracing::warn!("no server and no task for {}: ending", Elapsed(self.limit));
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contact_lasts_while_an_agent_lives_and_is_answered() {
        let folder = tempfile::tempdir().unwrap();
        let [agent, watch] = [(); 2].map(|()| Contact::open(folder.path()).unwrap());
        assert!(watch.is_lost().unwrap());
        for is_answered in [true, true, false, true] {
            agent.set(is_answered);
            assert_eq!(watch.is_lost().unwrap(), !is_answered);
        }
    }
}
