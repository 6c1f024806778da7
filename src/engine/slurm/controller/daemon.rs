//! A program that runs for as long as the server does, and is started again when it ends.

use std::{
    io,
    process::{Child, Command},
    sync::{mpsc, mpsc::RecvTimeoutError},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    host::pipe_tail::PipeTail,
    units::{Elapsed, printable},
};

const POLL: Duration = Duration::from_millis(50);
const START_TIMEOUT: Duration = Duration::from_mins(2);
/// The controller saves its state before it ends.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const KEPT_BYTES: usize = 4096;
const LINES_SHOWN: usize = 3;

/// Dropping a daemon stops its program, and waits for that.
pub(super) struct Daemon {
    stop: mpsc::Sender<()>,
    supervisor: Option<JoinHandle<()>>,
}

impl Daemon {
    /// Returns once `is_ready`. A program that ends before that is not started again.
    pub(super) fn start(
        name: &'static str,
        command: impl Fn() -> io::Result<Command> + Send + 'static,
        is_ready: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let ((stop, stopped), (report, started)) = (mpsc::channel(), mpsc::channel());
        // The kernel signals the program when the thread that started it ends, so one thread must
        // outlive every start.
        let supervisor = thread::Builder::new().name(name.to_owned()).spawn(move || {
            let start = || Running::start(name, command()?);
            match start().and_then(|first| first.await_ready(&is_ready)) {
                Ok(first) => {
                    let _ = report.send(Ok(()));
                    supervise(first, start, &stopped);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { stop, supervisor: Some(supervisor) })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.supervisor.take().map(JoinHandle::join);
    }
}

fn supervise(first: Running, start: impl Fn() -> io::Result<Running>, stop: &mpsc::Receiver<()>) {
    let is_stopped_within = |time| stop.recv_timeout(time) != Err(RecvTimeoutError::Timeout);
    let (mut current, mut pause) = (Ok(first), FIRST_PAUSE);
    loop {
        let began = Instant::now();
        let failure = match current {
            Err(failure) => failure,
            Ok(mut running) => loop {
                if let Err(failure) = running.check() {
                    break failure;
                }
                if is_stopped_within(FIRST_PAUSE) {
                    return;
                }
            },
        };
        if began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tracing::error!("{failure}; it is started again in {}", Elapsed(pause));
        if is_stopped_within(pause) {
            return;
        }
        (current, pause) = (start(), LONGEST_PAUSE.min(pause * 2));
    }
}

/// Dropping this ends the process.
struct Running {
    name: &'static str,
    child: Child,
    output: PipeTail,
}

impl Running {
    fn start(name: &'static str, mut command: Command) -> io::Result<Self> {
        let (output, pipe) = PipeTail::open(KEPT_BYTES, None)?;
        let child = command.stdout(pipe.try_clone()?).stderr(pipe).spawn();
        let child = child.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start {name}: {error}"))
        })?;
        Ok(Self { name, child, output })
    }

    fn await_ready(mut self, is_ready: impl Fn() -> bool) -> io::Result<Self> {
        let began = Instant::now();
        while !is_ready() {
            self.check()?;
            if began.elapsed() > START_TIMEOUT {
                return Err(self.failure(&format!("is not ready after {}", Elapsed(START_TIMEOUT))));
            }
            thread::sleep(POLL);
        }
        Ok(self)
    }

    /// Fails once the process has ended.
    fn check(&mut self) -> io::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        self.output.await_drained(FIRST_PAUSE);
        Err(self.failure(&format!("has ended ({status})")))
    }

    fn failure(&self, what: &str) -> io::Error {
        let output = self.output.last(KEPT_BYTES);
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<&str> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join(" / ");
        let joint = if last.is_empty() { "" } else { ", and its last lines were: " };
        io::Error::other(format!("{} {what}{joint}{}", self.name, printable(&last)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let began = Instant::now();
        let is_running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        if is_running(&mut self.child) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        while is_running(&mut self.child) && began.elapsed() < STOP_TIMEOUT {
            thread::sleep(POLL);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_cannot_start_is_reported_in_its_own_words() {
        let command = || {
            let mut shell = Command::new("sh");
            shell.args(["-c", "seq 9; echo 'fatal: no state' >&2; exit 3"]);
            Ok(shell)
        };
        let error = Daemon::start("slurmctld", command, || false).err().unwrap().to_string();
        assert_eq!(
            error,
            "slurmctld has ended (exit status: 3), and its last lines were: 8 / 9 / fatal: no state"
        );
    }
}
