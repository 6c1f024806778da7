//! The daemon: one thread watches, and each order is carried out on a thread of its own.
//!
//! The watcher must never wait for a disk, so the state is never locked across a program or a write.

mod handover;
mod inspection;
mod pod;
mod scratch;
mod swap;
mod watcher;

use std::{
    collections::BTreeSet,
    io,
    io::{BufRead, Write},
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use self::watcher::Watcher;
use super::{
    guard::Post,
    record::Record,
    wire::{AgentCommand, AgentReply, Notice, PipedCommand, SpaceUpdate, write_line},
};
use crate::{
    host::{Locked, machine, system},
    model::{Attempt, NodeId, ScratchSpec, Space, Supply, VolumeSpec},
    protocol::{AgentSettings, Measured, RunningTask, Usage},
};

/// How often the daemon checks that its guard is alive.
const GUARD_ROUND: Duration = Duration::from_secs(1);

/// Carries out the orders on standard input until it is closed, and answers on standard output.
///
/// It then releases every task and leaves the mounts and swap areas, for a successor or a sweep. A
/// lasting one first stays on for as long as its tasks run and no successor comes.
pub(crate) fn serve() -> io::Result<()> {
    // Otherwise it is listed as `exe`, which does no harm.
    let _ = system::name_thread(c"snugfit");
    let mut lines = io::stdin().lock().lines();
    let Some(first) = lines.next() else { return Ok(()) };
    let settings: AgentSettings = serde_json::from_str(&first?)?;
    // The caller passes over an empty line, which cannot be written once it has gone.
    let post = Post::take(&settings.folder, || writeln!(io::stdout()).is_ok())?;
    let await_tools = post.await_tools()?;
    let (notices, outbox) = mpsc::channel();
    let daemon = Arc::new(Daemon::resume(settings, notices)?);
    thread::spawn(move || outbox.iter().try_for_each(|it| write_line(&mut io::stdout(), &it)));
    let watching = thread::spawn({
        let daemon = Arc::clone(&daemon);
        move || daemon.watch(post)
    });
    let outcome = await_tools().and_then(|()| daemon.take_commands(lines));
    if daemon.settings.is_lasting && daemon.await_successor() {
        // As after a crash, the guard holds the tasks until the successor watches them.
        return outcome;
    }
    daemon.change_watcher(Watcher::close);
    let post = watching.join().map_err(|_| io::Error::other("the watcher failed"))?;
    post.leave().and(outcome)
}

struct Daemon {
    settings: AgentSettings,
    started: Instant,
    /// Locked while it is saved.
    record: Mutex<Record>,
    watcher: Mutex<Watcher>,
    watcher_changed: Condvar,
    /// The spaces that an order is working on.
    busy: Mutex<BTreeSet<(NodeId, Space)>>,
    space_freed: Condvar,
    notices: mpsc::Sender<Notice>,
}

/// The sole right to change a space.
struct Turn<'a> {
    daemon: &'a Daemon,
    space: (NodeId, Space),
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.daemon.busy.locked().remove(&self.space);
        self.daemon.space_freed.notify_all();
    }
}

impl Daemon {
    /// Picks up whatever a predecessor had. What that left half done, a repeated order finishes.
    fn resume(settings: AgentSettings, notices: mpsc::Sender<Notice>) -> io::Result<Self> {
        let record = Record::load(&settings.folder)?;
        let record = record.unwrap_or_else(|| Record::new(settings.devices.clone()));
        let daemon = Self {
            started: Instant::now(),
            watcher: Mutex::new(Watcher::new(&settings, notices.clone())),
            record: Mutex::new(record.clone()),
            settings,
            watcher_changed: Condvar::new(),
            busy: Mutex::default(),
            space_freed: Condvar::new(),
            notices,
        };
        for (&id, scratch) in &record.scratches {
            // It fails for one that is not mounted yet, or no longer.
            let _ = daemon.watch_scratch(id, scratch);
        }
        for &node in record.swaps.keys() {
            daemon.watch_swap(node)?;
        }
        daemon.watcher.locked().inherit(record.tasks, daemon.read_notes());
        Ok(daemon)
    }

    fn take_commands(
        self: &Arc<Self>,
        lines: impl Iterator<Item = io::Result<String>>,
    ) -> io::Result<()> {
        for line in lines {
            let PipedCommand { id, command } = serde_json::from_str(&line?)?;
            let (daemon, must_keep_order) =
                (Arc::clone(self), matches!(command, AgentCommand::SetGrowth(_)));
            let answer = move || {
                let result = daemon.carry_out(command).map_err(Into::into);
                // With nobody to tell, the daemon is about to end.
                let _ = daemon.notices.send(Notice::Reply { id, result });
            };
            if must_keep_order {
                answer();
            } else {
                thread::Builder::new().spawn(answer)?;
            }
        }
        Ok(())
    }

    /// Looks at each space when it is due, until the watcher is closed.
    fn watch(self: &Arc<Self>, mut post: Post) -> Post {
        // A busy machine is when a late look costs most.
        let _ = system::raise_thread_priority();
        let mut guard_due = Duration::ZERO;
        let mut watcher = self.watcher.locked();
        let mut unstarted = Vec::new();
        while let Some(due) = watcher.look(self.now()) {
            unstarted.extend(watcher.take_inspections());
            unstarted.retain(|inspection| {
                let (daemon, inspection) = (Arc::clone(self), inspection.clone());
                thread::Builder::new().spawn(move || daemon.inspect(inspection)).is_err()
            });
            if self.now() >= guard_due {
                // It is tried again in the next round.
                let _ = post.keep_guarded();
                guard_due = self.now() + GUARD_ROUND;
            }
            let pause = due.min(guard_due).saturating_sub(self.now());
            let woken = self.watcher_changed.wait_timeout(watcher, pause);
            watcher = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        post
    }

    fn carry_out(&self, command: AgentCommand) -> io::Result<AgentReply> {
        match command {
            AgentCommand::SetUpNode { node, scratch, swap } => {
                return self.set_up_node(node, scratch, swap).map(AgentReply::Measured);
            }
            AgentCommand::MakeScratch { node, scratch } => {
                return self.make_scratch(node, scratch).map(AgentReply::Mounted);
            }
            AgentCommand::Leave(attempt) => return Ok(AgentReply::Usage(self.leave(attempt))),
            AgentCommand::Usage(attempt) => return Ok(AgentReply::Usage(self.usage(attempt))),
            AgentCommand::SetGrowth(growth) => {
                self.change_watcher(|watcher| watcher.set_growth(growth))
            }
            AgentCommand::Name(names) => self.change_record(|record| record.name(names))?,
            AgentCommand::Slurm(_) => {
                return Err(io::Error::other("that is an order for the steward"));
            }
            AgentCommand::TearDownNode(node) => self.tear_down_node(node)?,
            AgentCommand::RemoveScratch(scratch) => self.remove_scratch(scratch)?,
            AgentCommand::Enter(task) => self.enter(task)?,
            AgentCommand::EnterPod { task, uid } => {
                let cgroup = pod::cgroup_of(&uid, pod::CGROUPS.as_ref())?;
                self.enter(RunningTask { cgroup: Some(cgroup), ..task })?
            }
            AgentCommand::Supply { node, space, supply } => self.supply(node, space, supply),
        }
        Ok(AgentReply::Done)
    }

    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    ) -> io::Result<Measured> {
        // Even with nothing to make, a successor must learn how devices are found here.
        self.change_record(|_| ())?;
        swap.map(|volume| self.make_swap(node, volume)).transpose()?;
        let mount = scratch.map(|scratch| self.make_scratch(node, scratch)).transpose()?;
        Ok(Measured { mount, memory: machine()?.usable_memory })
    }

    fn tear_down_node(&self, node: NodeId) -> io::Result<()> {
        let record = self.record.locked().clone();
        for task in record.tasks.iter().filter(|task| task.node == node) {
            self.leave(task.attempt);
        }
        let scratches = record.scratches.iter().filter(|(_, scratch)| scratch.node == node);
        // One failure must not leave the rest behind.
        let removed = scratches.map(|(&id, _)| self.remove_scratch(id)).fold(Ok(()), Result::and);
        removed.and(self.remove_swap(node))
    }

    fn enter(&self, task: RunningTask) -> io::Result<()> {
        self.change_record(|record| {
            record.tasks.retain(|known| known.attempt != task.attempt);
            record.tasks.push(task.clone());
        })?;
        self.change_watcher(|watcher| watcher.enter(task, self.now()));
        Ok(())
    }

    /// The processes are read with no lock held, so that no hold waits for it.
    fn usage(&self, attempt: Attempt) -> Usage {
        let record = self.record.locked();
        let cgroup = record.tasks.iter().find(|it| it.attempt == attempt).and_then(super::freezer);
        drop(record);
        let activity = cgroup.map(|cgroup| cgroup.activity());
        Usage { activity, ..self.watcher.locked().usage(attempt, self.now()) }
    }

    fn leave(&self, attempt: Attempt) -> Usage {
        self.await_last_check(attempt);
        let usage = self.change_watcher(|watcher| watcher.leave(attempt, self.now()));
        // A full disk must not hide what was seen. A tenant too many on record does no harm.
        let _ = self.change_record(|record| record.tasks.retain(|it| it.attempt != attempt));
        usage
    }

    fn supply(&self, node: NodeId, space: Space, supply: Supply) {
        let _turn = self.turn(node, space);
        let grown = match (space, supply) {
            (_, Supply::Refused(reason)) => {
                return self.change_watcher(|watcher| watcher.refused(space, reason));
            }
            (Space::Scratch(id), Supply::Volumes(volumes)) => self.grow_scratch(id, volumes),
            (Space::Swap, Supply::Volumes(volumes)) => self.grow_swap(node, volumes),
        };
        if let Err(error) = grown {
            let update = SpaceUpdate::Stuck(error.to_string());
            // With nobody to tell, the daemon is about to end.
            let _ = self.notices.send(Notice::Update { node, space, update });
            self.change_watcher(|watcher| watcher.refused(space, error.to_string()));
        }
    }

    fn turn(&self, node: NodeId, space: Space) -> Turn<'_> {
        let space = (node, space);
        drop(self.space_freed.wait_while(self.busy.locked(), |busy| !busy.insert(space)));
        Turn { daemon: self, space }
    }

    fn change_record<T>(&self, change: impl FnOnce(&mut Record) -> T) -> io::Result<T> {
        let mut record = self.record.locked();
        let outcome = change(&mut record);
        record.save(&self.settings.folder).map(|()| outcome)
    }

    fn change_watcher<T>(&self, change: impl FnOnce(&mut Watcher) -> T) -> T {
        let outcome = change(&mut self.watcher.locked());
        self.watcher_changed.notify_one();
        outcome
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }
}
