//! Passing on a command's standard error, and keeping its end to search for a shortage message.

use std::{
    fs::File,
    io,
    io::IsTerminal,
    os::{
        fd::OwnedFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::{host::pipe_tail::PipeTail, protocol::ShortageMessage};

/// A process that has become another user outlives its task, and can keep the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Relay(PipeTail);

impl Relay {
    /// Makes `command` write to these streams through a relay. A terminal is given straight to the
    /// command, which would behave differently without it.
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
        // Streams that lead to one place go through one pipe, so that their lines stay in order.
        let is_merged = identity(&output)? == identity(&errors)?;
        let (tail, writer) = PipeTail::open(ShortageMessage::SEARCHED_BYTES, Some(errors))?;
        let output: OwnedFd = if is_merged { writer.try_clone()?.into() } else { output.into() };
        command.stdout(output).stderr(writer);
        Ok(Some(Self(tail)))
    }

    /// Call this once the command has ended. Time spent waiting for a slow reader does not count
    /// for the timeout.
    pub(super) fn finish(self) -> Option<ShortageMessage> {
        self.0.await_drained(DRAIN_TIMEOUT);
        ShortageMessage::find(&self.0.last(ShortageMessage::SEARCHED_BYTES))
    }
}

/// Lets the task inherit `stream`. Whoever reads a killed run's output then sees its end only once
/// the tasks have gone too.
#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn keep_open(command: &mut Command, stream: OwnedFd) {
    // SAFETY: the closure only makes a system call. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&stream, FdFlags::empty())?)) };
}
