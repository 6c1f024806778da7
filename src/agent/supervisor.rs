//! Runs the daemon as a child process, and replaces it if it dies or stops answering.
//!
//! An order is kept until it is answered, and given again to the replacement.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Stdio},
    sync::{Arc, Mutex, Weak, mpsc, mpsc::RecvTimeoutError},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::wire::{AgentCommand, AgentReply, Notice, PipedCommand, write_line};
use crate::{
    growth::GrowthSettings,
    host::Locked,
    model::{Attempt, Fact, NodeId, ScratchId, ScratchSpec, Space, Supply, TaskId, VolumeSpec},
    protocol::{Agent, AgentError, AgentSettings, Measured, RunningTask, Usage},
};

/// After so many daemons in a row that each lived less than [`SHORT_LIFE`], their callers are told, and
/// the next waits for [`RESTART_PAUSE`].
const MOST_SHORT_LIVES: u32 = 20;
const SHORT_LIFE: Duration = Duration::from_millis(200);
const RESTART_PAUSE: Duration = Duration::from_secs(2);

/// A daemon that misses so many probes in a row is replaced. With one, a caller that had been
/// stopped itself would blame the daemon.
const MOST_MISSED_PROBES: u32 = 3;
/// Both the time between probes and the time for an answer.
const PROBE_TIME: Duration = Duration::from_secs(4);
/// Time for a daemon to be replaced, and for the next to answer.
const QUICK_COMMAND: Duration = Duration::from_mins(1);
/// For one that formats, unmounts or turns swap off.
const SLOW_COMMAND: Duration = Duration::from_mins(30);
/// For a daemon to end once its pipe is closed.
const LONGEST_FAREWELL: Duration = Duration::from_secs(20);

const LOG_FILE: &str = "errors.log";

type CommandResult = Result<AgentReply, AgentError>;

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    listener: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    /// What the next daemon is started with.
    settings: Mutex<AgentSettings>,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    /// A thread writes these to the daemon's pipe, so a daemon that does not read blocks no caller.
    to_daemon: Option<mpsc::Sender<PipedCommand>>,
    /// It is taken before the daemon is waited for, so it is never another process's.
    pid: Option<Pid>,
    /// Why no more orders are taken.
    closed: Option<AgentError>,
    unanswered: BTreeMap<u64, (PipedCommand, mpsc::Sender<CommandResult>)>,
    calls: u64,
}

impl Supervisor {
    pub(super) fn start(
        settings: AgentSettings,
        report: impl Fn(Fact) + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared { settings: Mutex::new(settings), line: Mutex::default() });
        let daemon = shared.spawn(&mut shared.line.locked())?;
        let listener = thread::Builder::new().name("agent".to_owned()).spawn({
            let shared = Arc::clone(&shared);
            move || shared.supervise(daemon, &report)
        })?;
        let watched = Arc::downgrade(&shared);
        let supervisor = Self { shared, listener: Mutex::new(Some(listener)) };
        thread::Builder::new().name("watchdog".to_owned()).spawn(move || probe(&watched))?;
        Ok(supervisor)
    }

    fn send(&self, command: AgentCommand) -> Result<(), AgentError> {
        self.shared.line.locked().send(command).map(drop)
    }

    pub(super) fn ask(&self, command: AgentCommand) -> CommandResult {
        let limit = if command.is_quick() { QUICK_COMMAND } else { SLOW_COMMAND };
        let silent = || Err(AgentError("the agent does not answer".to_owned()));
        self.shared.ask_within(command, limit).unwrap_or_else(silent)
    }
}

/// Kills a daemon that has hung or been stopped. Returns once the line is closed.
fn probe(shared: &Weak<Shared>) {
    let (command, mut misses) = (AgentCommand::Usage(Attempt { task: TaskId(0), number: 0 }), 0);
    loop {
        thread::sleep(PROBE_TIME);
        let Some(shared) = shared.upgrade().filter(|it| it.line.locked().closed.is_none()) else {
            return;
        };
        misses = shared.ask_within(command.clone(), PROBE_TIME).map_or(misses + 1, |_| 0);
        if misses >= MOST_MISSED_PROBES {
            tracing::warn!("the agent does not answer, so it is replaced");
            shared.line.locked().kill();
            misses = 0;
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.line.locked().close(shut_down());
    }
}

impl Line {
    fn send(
        &mut self,
        command: AgentCommand,
    ) -> Result<(u64, mpsc::Receiver<CommandResult>), AgentError> {
        if let Some(reason) = &self.closed {
            return Err(reason.clone());
        }
        self.calls += 1;
        let call = PipedCommand { id: self.calls, command };
        // If the daemon has just died, the next one gets the order.
        self.to_daemon.iter().for_each(|daemon| _ = daemon.send(call.clone()));
        let (sender, receiver) = mpsc::channel();
        self.unanswered.insert(call.id, (call, sender));
        Ok((self.calls, receiver))
    }

    fn kill(&self) {
        // It may have just ended by itself.
        let _ = self.pid.map(|pid| kill_process(pid, Signal::KILL));
    }

    fn fail_callers(&mut self, reason: &AgentError) {
        for (_, caller) in std::mem::take(&mut self.unanswered).into_values() {
            let _ = caller.send(Err(reason.clone()));
        }
    }

    /// The daemon ends when its pipe is closed.
    fn close(&mut self, reason: AgentError) {
        self.to_daemon = None;
        self.fail_callers(&reason);
        self.closed.get_or_insert(reason);
    }
}

impl Shared {
    /// Gives nothing if no answer comes in time. The next daemon then does not get the order.
    fn ask_within(&self, command: AgentCommand, limit: Duration) -> Option<CommandResult> {
        let sent = self.line.locked().send(command);
        let (id, reply) = match sent {
            Ok(sent) => sent,
            Err(closed) => return Some(Err(closed)),
        };
        match reply.recv_timeout(limit) {
            Ok(reply) => Some(reply),
            Err(RecvTimeoutError::Disconnected) => Some(Err(shut_down())),
            Err(RecvTimeoutError::Timeout) => {
                self.line.locked().unanswered.remove(&id);
                reply.try_recv().ok()
            }
        }
    }

    fn spawn(&self, line: &mut Line) -> io::Result<Child> {
        let settings = self.settings.locked().clone();
        let errors = if settings.is_lasting {
            // Whoever reads the caller's standard error must see it end with the caller.
            File::options().append(true).create(true).open(settings.folder.join(LOG_FILE))?.into()
        } else {
            Stdio::inherit()
        };
        let ((input, mut pipe), (to_daemon, calls)) =
            (io::pipe()?, mpsc::channel::<PipedCommand>());
        // A daemon that dies already is noticed like any other.
        thread::Builder::new().spawn(move || {
            write_line(&mut pipe, &settings)?;
            calls.iter().try_for_each(|call| write_line(&mut pipe, &call))
        })?;
        let daemon = super::this_program("snugfit")
            .arg("--piped")
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(errors)
            // Ctrl-C at the terminal is for the caller, who still needs the daemon to clean up.
            .process_group(0)
            .spawn()?;
        line.unanswered.values().for_each(|(call, _)| _ = to_daemon.send(call.clone()));
        (line.to_daemon, line.pid) = (Some(to_daemon), Some(Pid::from_child(&daemon)));
        Ok(daemon)
    }

    fn supervise(&self, mut daemon: Child, report: &impl Fn(Fact)) {
        let mut short_lives = 0;
        loop {
            let born = Instant::now();
            self.listen(&mut daemon, report);
            self.line.locked().pid = None;
            let ending = daemon.wait().map_or_else(|error| error.to_string(), |it| it.to_string());
            short_lives = if born.elapsed() < SHORT_LIFE { short_lives + 1 } else { 0 };
            if short_lives >= MOST_SHORT_LIVES {
                self.sit_out(format!("the agent keeps dying ({ending})"));
            }
            let Some(next) = self.restart() else { return };
            daemon = next;
        }
    }

    /// Gives nothing once the line is closed.
    fn restart(&self) -> Option<Child> {
        loop {
            let mut line = Some(self.line.locked()).filter(|line| line.closed.is_none())?;
            let spawned = self.spawn(&mut line);
            drop(line);
            match spawned {
                Ok(daemon) => return Some(daemon),
                Err(error) => self.sit_out(format!("cannot restart the agent: {error}")),
            }
        }
    }

    /// The cause may pass, as a full disk or process table does, so the line stays open.
    fn sit_out(&self, fault: String) {
        self.line.locked().fail_callers(&AgentError(fault));
        thread::sleep(RESTART_PAUSE);
    }

    /// Returns when the daemon has ended.
    fn listen(&self, daemon: &mut Child, report: &impl Fn(Fact)) {
        let Some(pipe) = daemon.stdout.take() else { return };
        let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        // A daemon that is killed can leave half a line.
        for notice in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
            match notice {
                Notice::Update { node, space, update } => report(update.into_fact(node, space)),
                Notice::Reply { id, result } => {
                    if let Some((_, caller)) = self.line.locked().unanswered.remove(&id) {
                        // Nobody waits for the answer to a supply.
                        let _ = caller.send(result);
                    }
                }
            }
        }
    }
}

impl Agent for Supervisor {
    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError> {
        match self.ask(AgentCommand::SetUpNode { node, scratch, swap })? {
            AgentReply::Measured(measured) => Ok(measured),
            other => Err(other.unexpected()),
        }
    }

    fn tear_down_node(&self, node: NodeId) -> Result<(), AgentError> {
        self.ask(AgentCommand::TearDownNode(node)).map(drop)
    }

    fn make_scratch(&self, node: NodeId, scratch: ScratchSpec) -> Result<PathBuf, AgentError> {
        match self.ask(AgentCommand::MakeScratch { node, scratch })? {
            AgentReply::Mounted(folder) => Ok(folder),
            other => Err(other.unexpected()),
        }
    }

    fn remove_scratch(&self, scratch: ScratchId) -> Result<(), AgentError> {
        self.ask(AgentCommand::RemoveScratch(scratch)).map(drop)
    }

    fn enter(&self, task: RunningTask) -> Result<(), AgentError> {
        self.ask(AgentCommand::Enter(task)).map(drop)
    }

    fn leave(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        match self.ask(AgentCommand::Leave(attempt))? {
            AgentReply::Usage(usage) => Ok(usage),
            other => Err(other.unexpected()),
        }
    }

    fn supply(&self, node: NodeId, space: Space, supply: Supply) {
        // With no daemon left, nobody is waiting for it.
        let _ = self.send(AgentCommand::Supply { node, space, supply });
    }

    fn set_growth(&self, growth: GrowthSettings) {
        self.shared.settings.locked().growth = growth.clone();
        // With no daemon left, nothing grows.
        let _ = self.send(AgentCommand::SetGrowth(growth));
    }

    fn usage(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        match self.ask(AgentCommand::Usage(attempt))? {
            AgentReply::Usage(usage) => Ok(usage),
            other => Err(other.unexpected()),
        }
    }

    fn shut_down(&self) -> Result<(), AgentError> {
        let folder = self.shared.settings.locked().folder.clone();
        // It fails for a folder that has gone, which also sends the daemon away.
        let _knocking = super::guard::knock(&folder);
        self.shared.line.locked().close(shut_down());
        let listener = self.listener.locked().take();
        let (has_ended, ended) = mpsc::channel();
        let waiting = thread::Builder::new().spawn(move || {
            let _ = listener.map(JoinHandle::join);
            has_ended.send(())
        });
        // Whatever became of the daemon, the sweep works from its record.
        if waiting.is_ok() && ended.recv_timeout(LONGEST_FAREWELL).is_err() {
            self.shared.line.locked().kill();
        }
        super::sweep(&folder)
    }
}

fn shut_down() -> AgentError {
    AgentError("the agent has been shut down".to_owned())
}
