//! The handle by which other threads end an attempt.

use std::{
    io,
    process::{Command, ExitStatus},
    sync::{Mutex, OnceLock},
};

use rustix::process::{Pid, Signal};

use crate::{
    engine::outcome::Ending,
    host::{
        Locked,
        cgroup::Cgroup,
        journal::{Journal, Page},
        keeper,
        process::Identity,
    },
    model::{Attempt, NodeId, Start},
};

pub(super) struct Running {
    pub node: NodeId,
    pub cgroup: Option<Cgroup>,
    /// Only an attempt that outlives snugfit has one.
    pub journal: OnceLock<Journal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    keeper: Option<Identity>,
    ending: Option<Ending>,
}

/// A name for the attempt's cgroup and folders.
pub(super) fn name(attempt: Attempt) -> String {
    format!("{}-{}", attempt.task, attempt.number)
}

pub(super) fn named(name: &str) -> Option<Attempt> {
    let (task, number) = name.split_once('-')?;
    Some(Attempt { task: task.parse().ok()?, number: number.parse().ok()? })
}

impl Running {
    pub(super) fn new(start: &Start, run: Option<&Cgroup>) -> Self {
        let cgroup = run.map(|run| run.child(&start.node.to_string()).child(&name(start.attempt)));
        Self { node: start.node, cgroup, journal: OnceLock::new(), state: Mutex::default() }
    }

    pub(super) fn keeper(&self) -> Option<Identity> {
        self.state.locked().keeper
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.state.locked().ending.clone()
    }

    /// Runs the keeper's `command` to its end, unless the attempt was ended first.
    pub(super) fn run(
        &self,
        mut command: Command,
        on_start: impl FnOnce(),
    ) -> io::Result<ExitStatus> {
        let mut state = self.state.locked();
        if state.ending.is_some() {
            return Err(io::Error::other("it was ended before it started"));
        }
        let mut child = command.spawn()?;
        drop(command);
        state.keeper = Identity::of(Pid::from_child(&child)).ok();
        drop(state);
        on_start();
        child.wait()
    }

    /// Takes over the keeper that an earlier snugfit started, and tells it what it may have missed.
    pub(super) fn adopt(&self, keeper: Identity) {
        self.state.locked().keeper = Some(keeper);
        match self.ending() {
            Some(Ending::Canceled) => self.ask_to_end(Ending::Canceled),
            Some(ending) => self.kill(ending),
            None => {}
        }
    }

    /// An earlier snugfit's reason comes before any that this one has found.
    pub(super) fn recall(&self, ending: Ending) {
        self.state.locked().ending = Some(ending);
    }

    /// Sends SIGTERM. The keeper follows that with SIGKILL.
    pub(super) fn ask_to_end(&self, ending: Ending) {
        self.tell_keeper(ending, keeper::ASK_TO_END);
        self.thaw();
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
        let ending = state.ending.get_or_insert(ending);
        // Without this, a successor takes the attempt for lost.
        let _ = self.journal.get().map(|journal| journal.write(Page::Ending, ending));
        state.keeper.inspect(|keeper| keeper.signal(signal));
    }

    /// A held task takes no signal.
    fn thaw(&self) {
        if let Some(cgroup) = &self.cgroup {
            // Failing this, the hold's own time limit thaws it.
            let _ = cgroup.thaw();
        }
    }
}
