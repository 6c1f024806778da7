//! Passing on a command's standard error, and keeping its end to search for a complaint.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    io::{IsTerminal, PipeReader, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::Command,
    sync::{Arc, Mutex},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::{host::Locked, protocol::ShortageMessage};

const CHUNK_BYTES: usize = 64 << 10;
/// A process that has become another user outlives its task, and can keep the pipe open.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
const DRAIN_POLL: Duration = Duration::from_millis(2);

pub(super) struct Relay {
    /// Locked while a chunk is passed on.
    kept: Arc<Mutex<VecDeque<u8>>>,
    thread: JoinHandle<()>,
}

impl Relay {
    /// Has `command` write to these streams, through a relay. A terminal is left to the command,
    /// which would behave differently without it.
    pub(super) fn connect(
        command: &mut Command,
        output: OwnedFd,
        errors: OwnedFd,
    ) -> io::Result<Option<Self>> {
        if errors.is_terminal() {
            command.stdout(output).stderr(errors);
            return Ok(None);
        }
        keep_open(command, errors.try_clone()?);
        let (output, errors) = (File::from(output), File::from(errors));
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
        let (reader, writer) = io::pipe()?;
        // Streams that lead to one place go through one pipe, so that their lines stay in order.
        let is_merged = identity(&output)? == identity(&errors)?;
        let output: OwnedFd = if is_merged { writer.try_clone()?.into() } else { output.into() };
        command.stdout(output).stderr(writer);
        let kept = Arc::default();
        let shared = Arc::clone(&kept);
        let thread = thread::Builder::new().spawn(move || pass_on(reader, errors, &shared))?;
        Ok(Some(Self { kept, thread }))
    }

    /// Call it once the command has ended. Time spent waiting for a slow reader does not count.
    pub(super) fn finish(self) -> Option<ShortageMessage> {
        let mut idle = Duration::ZERO;
        while !self.thread.is_finished() && idle < DRAIN_PATIENCE {
            drop(self.kept.locked());
            let since = Instant::now();
            thread::sleep(DRAIN_POLL);
            idle += since.elapsed();
        }
        ShortageMessage::find(self.kept.locked().make_contiguous())
    }
}

/// Whoever reads a killed run's `stream` then finds its end only once the tasks have gone too.
#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn keep_open(command: &mut Command, stream: OwnedFd) {
    // SAFETY: the closure only makes a system call. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&stream, FdFlags::empty())?)) };
}

/// When nobody reads any more, the pipe is closed, and the command finds its stream closed too.
fn pass_on(mut from: PipeReader, mut to: File, kept: &Mutex<VecDeque<u8>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(count) => &buffer[..count],
        };
        let mut kept = kept.locked();
        let excess = (kept.len() + chunk.len()).saturating_sub(ShortageMessage::SEARCHED_BYTES);
        kept.drain(..excess);
        kept.extend(chunk);
        if to.write_all(chunk).is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return;
        }
    }
}
