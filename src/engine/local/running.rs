//! The handle by which other threads end an attempt.

use std::{
    io,
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::{
    control::Start,
    host::{Locked, cgroup::Cgroup, keeper},
    ids::{Attempt, NodeId},
};

/// How long a canceled task has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Running {
    pub node: NodeId,
    pub cgroup: Option<Cgroup>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set only while the id cannot have been reused.
    keeper: Option<Pid>,
    ending: Option<Ending>,
}

/// Why snugfit ended an attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Canceled,
    /// With the reason in words.
    HostIsFull(String),
}

/// A name for the attempt's cgroup and folder.
pub(super) fn name(attempt: Attempt) -> String {
    format!("{}-{}", attempt.task, attempt.number)
}

impl Running {
    pub(super) fn new(start: &Start, run: Option<&Cgroup>) -> Self {
        let cgroup = run.map(|run| run.child(&start.node.to_string()).child(&name(start.attempt)));
        Self { node: start.node, cgroup, state: Mutex::default() }
    }

    pub(super) fn keeper(&self) -> Option<Pid> {
        self.state.locked().keeper
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.state.locked().ending.clone()
    }

    /// Runs the keeper's `command` to its end, unless the attempt was ended first. Gives its status.
    pub(super) fn run(&self, command: &mut Command, on_start: impl FnOnce()) -> io::Result<i32> {
        let mut state = self.state.locked();
        if state.ending.is_some() {
            return Err(io::Error::other("it was ended before it started"));
        }
        let mut child = command.spawn()?;
        let keeper = Pid::from_child(&child);
        state.keeper = Some(keeper);
        drop(state);
        on_start();
        // Left uncollected for now, it keeps its id while others may still signal it.
        let exited = || waitid(WaitId::Pid(keeper), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let waited = rustix::io::retry_on_intr(exited);
        self.state.locked().keeper = None;
        waited?;
        child.wait().map(keeper::shell_status)
    }

    /// Cancels it with SIGTERM, and with SIGKILL once the grace is over.
    pub(super) fn ask_to_end(self: &Arc<Self>) {
        if self.ending().is_some() {
            return;
        }
        self.tell_keeper(Ending::Canceled, keeper::ASK_TO_END);
        self.thaw();
        let running = Arc::clone(self);
        let timer = thread::Builder::new().spawn(move || {
            thread::sleep(GRACE);
            running.kill(Ending::Canceled);
        });
        if timer.is_err() {
            self.kill(Ending::Canceled);
        }
    }

    pub(super) fn kill(&self, ending: Ending) {
        self.tell_keeper(ending, keeper::KILL);
        if let Some(cgroup) = &self.cgroup {
            cgroup.signal_all(Signal::KILL);
        }
        self.thaw();
    }

    fn tell_keeper(&self, ending: Ending, signal: Signal) {
        let mut state = self.state.locked();
        state.ending.get_or_insert(ending);
        if let Some(keeper) = state.keeper {
            // It is our own child, alive or not, so this cannot fail.
            let _ = kill_process(keeper, signal);
        }
    }

    /// A held task takes no signal.
    fn thaw(&self) {
        if let Some(cgroup) = &self.cgroup {
            // Failing this, the hold's own time limit thaws it.
            let _ = cgroup.thaw();
        }
    }
}
