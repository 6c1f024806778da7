//! The files in which Cromwell's and Nextflow's scripts keep a command's status and streams.

use std::{
    io,
    io::{Read, Write},
    path::PathBuf,
};

use super::{
    files::{PathScope, Tree},
    plan::Client,
    runtime::end_of,
};
use crate::{protocol::ShortageMessage, tes::Document};

/// How much of a status file is read, which is more than any status takes.
const STATUS_BYTES: u64 = 32;

/// A workflow engine's script round the user's command.
pub(super) struct Wrapper {
    status_file: PathBuf,
    stream_files: Vec<PathBuf>,
    /// Whether the script exits with 0 whatever the command's status.
    hides_status: bool,
}

impl Wrapper {
    pub(super) fn of(document: &Document) -> Option<Self> {
        let outputs = document.outputs.as_deref().unwrap_or_default();
        let client = Client::of(outputs);
        let streams: &[&str] = match client {
            Client::Cromwell => &["stderr", "stdout"],
            Client::Nextflow => &[".command.err", ".command.out", ".command.log"],
            Client::Other => return None,
        };
        let status_file = client.status_file(outputs)?.to_owned();
        let stream_files = streams.iter().map(|name| status_file.with_file_name(name)).collect();
        Some(Self { status_file, stream_files, hides_status: client == Client::Cromwell })
    }

    /// The status of a command that failed inside a script that exited with 0.
    pub(super) fn hidden_failure(&self, tree: &Tree) -> Option<i32> {
        let file = tree.find(&self.status_file).ok().filter(|_| self.hides_status)?.read().ok()?;
        let text = io::read_to_string(file.take(STATUS_BYTES)).ok()?;
        text.trim().parse().ok().filter(|&status| status != 0)
    }

    pub(super) fn shortage_message(&self, tree: &Tree) -> Option<ShortageMessage> {
        self.stream_files.iter().find_map(|path| {
            let file = tree.find(path).ok()?.read().ok()?;
            ShortageMessage::find(&end_of(&file, ShortageMessage::SEARCHED_BYTES).ok()?)
        })
    }

    /// Writes `status` to the status file. The script may have been ended before it wrote one, or
    /// may have written 0.
    pub(super) fn record_failure(&self, tree: &Tree, status: i32) -> io::Result<()> {
        write!(tree.create(&self.status_file, false)?, "{status}")
    }
}
