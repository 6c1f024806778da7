//! Runs the daemon as a child process, and replaces it if it dies or stops answering.
//!
//! A command is kept until it is answered, and is sent again to the replacement.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    sync::{Arc, Mutex, Weak, mpsc, mpsc::RecvTimeoutError},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    guard,
    paths::this_program,
    sweep::sweep,
    wire::{Notice, Observation, write_line},
};
use crate::{
    host::Locked,
    model::{Attempt, TaskId, VolumeId},
    protocol::{
        AgentCommand, AgentError, AgentSettings, AgentTransport, CommandEnvelope, CommandResult,
        DeviceName,
    },
};

/// After this many daemons in a row that each lived less than [`SHORT_LIFE`], the waiting calls
/// fail, and the next start waits for [`RESTART_PAUSE`].
const MOST_SHORT_LIVES: u32 = 20;
const SHORT_LIFE: Duration = Duration::from_millis(200);
const RESTART_PAUSE: Duration = Duration::from_secs(2);

/// A daemon that misses this many probes in a row is replaced. One miss proves nothing, since the
/// caller itself may have been stopped.
const MOST_MISSED_PROBES: u32 = 3;
/// Both the time between probes and the time for an answer.
const PROBE_TIME: Duration = Duration::from_secs(4);
/// Long enough for a daemon to be replaced, and for the next to reply.
const QUICK_TIMEOUT: Duration = Duration::from_mins(1);
/// The timeout of a command that formats, unmounts or turns swap off.
const SLOW_TIMEOUT: Duration = Duration::from_mins(30);
/// How long a daemon has to exit once its pipe is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

const LOG_FILE: &str = "errors.log";

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    listener: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    /// What the next daemon is started with.
    settings: Mutex<AgentSettings>,
    connection: Mutex<Connection>,
}

#[derive(Default)]
struct Connection {
    /// A thread writes these to the daemon's pipe, so a daemon that does not read blocks no caller.
    to_daemon: Option<mpsc::Sender<CommandEnvelope>>,
    /// This is cleared before the daemon is reaped, so it never names another process.
    pid: Option<Pid>,
    /// Why no more commands are taken.
    closed: Option<AgentError>,
    unanswered: BTreeMap<u64, (CommandEnvelope, mpsc::Sender<CommandResult>)>,
    last_id: u64,
}

impl Supervisor {
    pub(super) fn start(
        settings: AgentSettings,
        report: impl Fn(Observation) + Send + 'static,
    ) -> io::Result<Self> {
        let shared =
            Arc::new(Shared { settings: Mutex::new(settings), connection: Mutex::default() });
        let daemon = shared.spawn(&mut shared.connection.locked())?;
        let listener = thread::Builder::new().name("agent".to_owned()).spawn({
            let shared = Arc::clone(&shared);
            move || shared.supervise(daemon, &report)
        })?;
        let watched = Arc::downgrade(&shared);
        let supervisor = Self { shared, listener: Mutex::new(Some(listener)) };
        thread::Builder::new().name("watchdog".to_owned()).spawn(move || probe(&watched))?;
        Ok(supervisor)
    }

    /// `devices` are the cloud's names of the volumes that the command mentions.
    pub(super) fn call_with_devices(
        &self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
    ) -> CommandResult {
        let limit = if command.is_quick() { QUICK_TIMEOUT } else { SLOW_TIMEOUT };
        let silent = || Err(AgentError("the agent does not answer".to_owned()));
        self.shared.call_within(command, devices, limit).unwrap_or_else(silent)
    }
}

/// Kills a daemon that has hung or been stopped. Returns once the connection is closed.
fn probe(shared: &Weak<Shared>) {
    let (command, mut misses) = (AgentCommand::Usage(Attempt { task: TaskId(0), number: 0 }), 0);
    loop {
        thread::sleep(PROBE_TIME);
        let Some(shared) = shared.upgrade().filter(|it| it.connection.locked().closed.is_none())
        else {
            return;
        };
        misses =
            shared.call_within(command.clone(), Vec::new(), PROBE_TIME).map_or(misses + 1, |_| 0);
        if misses >= MOST_MISSED_PROBES {
            tracing::warn!("the agent does not answer, so it is replaced");
            shared.connection.locked().kill();
            misses = 0;
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.connection.locked().close(shut_down_error());
    }
}

impl Connection {
    fn send(
        &mut self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
    ) -> Result<(u64, mpsc::Receiver<CommandResult>), AgentError> {
        if let Some(reason) = &self.closed {
            return Err(reason.clone());
        }
        self.last_id += 1;
        let envelope = CommandEnvelope { id: self.last_id, command, devices };
        // If the daemon has just died, the next one gets the command.
        self.to_daemon.iter().for_each(|daemon| _ = daemon.send(envelope.clone()));
        let (sender, receiver) = mpsc::channel();
        self.unanswered.insert(envelope.id, (envelope, sender));
        Ok((self.last_id, receiver))
    }

    fn kill(&self) {
        // The daemon may have just ended by itself.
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
    /// Returns nothing if no reply comes in time. The next daemon then does not get the command.
    fn call_within(
        &self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
        limit: Duration,
    ) -> Option<CommandResult> {
        let sent = self.connection.locked().send(command, devices);
        let (id, reply) = match sent {
            Ok(sent) => sent,
            Err(closed) => return Some(Err(closed)),
        };
        match reply.recv_timeout(limit) {
            Ok(reply) => Some(reply),
            Err(RecvTimeoutError::Disconnected) => Some(Err(shut_down_error())),
            Err(RecvTimeoutError::Timeout) => {
                self.connection.locked().unanswered.remove(&id);
                reply.try_recv().ok()
            }
        }
    }

    fn spawn(&self, connection: &mut Connection) -> io::Result<Child> {
        let settings = self.settings.locked().clone();
        let errors = if settings.is_durable {
            // Whoever reads the caller's standard error must see it end with the caller.
            File::options().append(true).create(true).open(settings.folder.join(LOG_FILE))?.into()
        } else {
            Stdio::inherit()
        };
        let ((input, mut pipe), (to_daemon, envelopes)) =
            (io::pipe()?, mpsc::channel::<CommandEnvelope>());
        // If a write fails, the daemon has died, and the listener notices that.
        thread::Builder::new().spawn(move || {
            write_line(&mut pipe, &settings)?;
            envelopes.iter().try_for_each(|envelope| write_line(&mut pipe, &envelope))
        })?;
        let daemon = this_program("snugfit")
            .arg("--piped")
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(errors)
            // Ctrl-C at the terminal is for the caller, who still needs the daemon to clean up.
            .process_group(0)
            .spawn()?;
        connection
            .unanswered
            .values()
            .for_each(|(envelope, _)| _ = to_daemon.send(envelope.clone()));
        (connection.to_daemon, connection.pid) = (Some(to_daemon), Some(Pid::from_child(&daemon)));
        Ok(daemon)
    }

    fn supervise(&self, mut daemon: Child, report: &impl Fn(Observation)) {
        let mut short_lives = 0;
        loop {
            let started = Instant::now();
            self.listen(&mut daemon, report);
            self.connection.locked().pid = None;
            let ending = daemon.wait().map_or_else(|error| error.to_string(), |it| it.to_string());
            short_lives = if started.elapsed() < SHORT_LIFE { short_lives + 1 } else { 0 };
            if short_lives >= MOST_SHORT_LIVES {
                self.back_off(format!("the agent keeps dying ({ending})"));
            }
            let Some(next) = self.restart() else { return };
            daemon = next;
        }
    }

    /// Returns nothing once the connection is closed.
    fn restart(&self) -> Option<Child> {
        loop {
            let mut connection =
                Some(self.connection.locked()).filter(|connection| connection.closed.is_none())?;
            let spawned = self.spawn(&mut connection);
            drop(connection);
            match spawned {
                Ok(daemon) => return Some(daemon),
                Err(error) => self.back_off(format!("cannot restart the agent: {error}")),
            }
        }
    }

    /// The cause may pass, as a full disk or process table does, so the connection stays open.
    fn back_off(&self, fault: String) {
        self.connection.locked().fail_callers(&AgentError(fault));
        thread::sleep(RESTART_PAUSE);
    }

    /// Returns when the daemon has ended.
    fn listen(&self, daemon: &mut Child, report: &impl Fn(Observation)) {
        let Some(pipe) = daemon.stdout.take() else { return };
        let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        // A daemon that is killed can leave half a line.
        for notice in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
            match notice {
                Notice::Observed(observation) => report(observation),
                Notice::Reply { id, result } => {
                    if let Some((_, caller)) = self.connection.locked().unanswered.remove(&id) {
                        // Nobody waits for the reply to a supply.
                        let _ = caller.send(result);
                    }
                }
            }
        }
    }
}

impl AgentTransport for Supervisor {
    fn call(&self, command: AgentCommand) -> CommandResult {
        self.call_with_devices(command, Vec::new())
    }

    fn send(&self, command: AgentCommand) {
        if let AgentCommand::SetGrowth(growth) = &command {
            self.shared.settings.locked().growth = growth.clone();
        }
        // This fails only after shutting down, when the command has no use.
        let _ = self.shared.connection.locked().send(command, Vec::new());
    }

    fn close(&self) -> Result<(), AgentError> {
        let folder = self.shared.settings.locked().folder.clone();
        // This fails if the folder has gone, but then the daemon exits anyway.
        let _exit_request = guard::request_exit(&folder);
        self.shared.connection.locked().close(shut_down_error());
        let listener = self.listener.locked().take();
        let (has_ended, ended) = mpsc::channel();
        let waiting = thread::Builder::new().spawn(move || {
            let _ = listener.map(JoinHandle::join);
            has_ended.send(())
        });
        // Whatever became of the daemon, the sweep works from its record.
        if waiting.is_ok() && ended.recv_timeout(EXIT_TIMEOUT).is_err() {
            self.shared.connection.locked().kill();
        }
        sweep(&folder)
    }
}

fn shut_down_error() -> AgentError {
    AgentError("the agent has been shut down".to_owned())
}
