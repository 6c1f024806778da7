//! The keeper: a small process that stands between snugfit and one task.
//!
//! It starts the task in its cgroup, adopts every process that the task orphans, and ends them all
//! when the task ends, when it is told to, or, unless it is a lasting one, when snugfit dies. It
//! also ends a plain command that has lost a process for lack of memory. It needs no privileges.

mod lasting;

pub(crate) use lasting::Papers;

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    io::Write,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, setsid, wait};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::Signals;

use super::{cgroup::Cgroup, cpus, process::ProcessTable, system};

/// The hidden subcommand of this binary that calls [`keep`].
pub(crate) const SUBCOMMAND: &str = "keep";
/// This path still works after an upgrade has replaced the binary.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";
/// Tells a keeper to ask all of its task's processes to end, and to kill them after [`GRACE`].
pub(crate) const ASK_TO_END: Signal = Signal::TERM;
/// Tells a keeper to kill them.
pub(crate) const KILL: Signal = Signal::USR1;
const GRACE: Duration = Duration::from_secs(5);
const OOM_POLL: Duration = Duration::from_millis(100);

/// What a keeper is told, besides the program.
#[derive(Debug, Serialize, Deserialize)]
struct Orders {
    parent: i32,
    cgroup: Option<Cgroup>,
    tie: Tie,
}

/// How closely a keeper is bound to the snugfit that starts it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Tie {
    /// Keeper and task stay in its process group, where they can use the terminal.
    Foreground,
    /// They only die with it.
    Background,
    Lasting(Papers),
}

/// How a task ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exit {
    /// As a shell gives it, or why the task could not be started.
    pub status: Result<i32, String>,
    /// Whether the keeper had been told to end it, by snugfit or by a machine that is shutting down.
    #[serde(rename = "was_told")]
    pub was_signaled: bool,
    pub oom_kills: u64,
}

impl Exit {
    /// Of a task in `cgroup` that has just ended by itself.
    pub(crate) fn of(status: Result<i32, String>, cgroup: Option<&Cgroup>) -> Self {
        let oom_kills = cgroup.and_then(|cgroup| cgroup.oom_kills().ok()).unwrap_or(0);
        Self { status, was_signaled: false, oom_kills }
    }
}

/// A command that runs `argv` under a keeper. The thread that spawns it must wait for it.
pub(crate) fn command(argv: &[OsString], cgroup: Option<Cgroup>, tie: Tie) -> io::Result<Command> {
    let orders = Orders { parent: getpid().as_raw_nonzero().get(), cgroup, tie };
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("snugfit").arg(SUBCOMMAND).arg(serde_json::to_string(&orders)?);
    command.arg("--").args(argv);
    if !matches!(orders.tie, Tie::Foreground) {
        command.process_group(0);
    }
    Ok(command)
}

/// A process's status as a shell gives it.
pub(crate) fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// The keeper's whole life. Returns the task's status.
pub(crate) fn keep(orders: &str, program: &OsString, arguments: &[OsString]) -> io::Result<u8> {
    let orders: Orders = serde_json::from_str(orders)?;
    let mut command = Command::new(program);
    command.args(arguments);
    if program == THIS_PROGRAM {
        Cgroup::pass_to_runner(orders.cgroup.as_ref(), command.arg0("snugfit"))?;
    }
    let Tie::Lasting(papers) = &orders.tie else {
        let signals = listen(&orders.tie)?;
        system::signal_at_parents_death(KILL)?;
        if getppid() != Pid::from_raw(orders.parent.max(0)) {
            return Err(io::Error::other("the run has ended"));
        }
        return attend(command, &orders, signals).map(|(status, _)| status as u8);
    };
    lasting::close_inherited()?;
    let signals = listen(&orders.tie)?;
    let journal = lasting::claim()?;
    command.stdin(Stdio::null());
    let ended = attend(command, &orders, signals);
    let status = ended.as_ref().map(|&(status, _)| status).map_err(ToString::to_string);
    let was_signaled = matches!(ended, Ok((_, true)));
    let exit = Exit { was_signaled, ..Exit::of(status, orders.cgroup.as_ref()) };
    lasting::record(&journal, papers, &exit);
    ended.map(|(status, _)| status as u8)
}

fn listen(tie: &Tie) -> io::Result<Signals> {
    let signals = Signals::new([Signal::CHILD, ASK_TO_END, KILL].map(Signal::as_raw))?;
    if !matches!(tie, Tie::Background) {
        // The terminal's signals are not for the keeper.
        [Signal::INT, Signal::QUIT, Signal::HUP]
            .iter()
            .try_for_each(|one| signals.add_signal(one.as_raw()))?;
    }
    Ok(signals)
}

/// Runs the task until nothing is left of it. Gives its status, and whether it was told to end.
fn attend(mut command: Command, orders: &Orders, mut signals: Signals) -> io::Result<(i32, bool)> {
    system::adopt_orphans()?;
    place(&mut command, orders)?;
    // A runner does this itself. A task with no limit on cpus may use those that are idle.
    let limited = orders.cgroup.as_ref().filter(|_| command.get_program() != THIS_PROGRAM);
    let _cpus = limited.and_then(Cgroup::cpu_limit).and_then(cpus::bind);
    let task = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => return Ok((cannot_run(command.get_program(), &error), false)),
    };
    // A runner does this itself, so that it can still send the task's logs.
    if let Some(cgroup) = orders.cgroup.clone().filter(|_| command.get_program() != THIS_PROGRAM) {
        // Without the thread, a kill is still found when the task ends.
        let _ = thread::Builder::new().spawn(move || end_at_oom_kill(&cgroup));
    }
    let mut reaper = Reaper { task, status: None };
    let mut was_signaled = false;
    for signal in signals.forever() {
        if signal == KILL.as_raw() {
            was_signaled = true;
            // This thaws what is held. Whatever it cannot kill, the engine tries again.
            let _ = orders.cgroup.as_ref().map(Cgroup::kill_all);
            break;
        }
        if signal == ASK_TO_END.as_raw() && !std::mem::replace(&mut was_signaled, true) {
            ask_to_end(orders.cgroup.as_ref());
        }
        // Once they are asked, each process has until the order to kill to tidy up.
        if !reaper.collect() || reaper.status.is_some() && !was_signaled {
            break;
        }
    }
    reaper.kill_all();
    Ok((reaper.status.unwrap_or(128 + Signal::KILL.as_raw()), was_signaled))
}

/// A task that has lost one process may wait for it for ever, or go on with half of its data.
fn end_at_oom_kill(cgroup: &Cgroup) {
    while !cgroup.has_oom_kills() {
        thread::sleep(OOM_POLL);
    }
    // Whatever it cannot kill, the engine tries again.
    let _ = cgroup.kill_all();
}

fn ask_to_end(cgroup: Option<&Cgroup>) {
    for &process in &ProcessTable::snapshot().tree(getpid())[1..] {
        // It may have ended by itself.
        let _ = kill_process(process, Signal::TERM);
    }
    // A held task takes no signal. Failing this, it is thawed to be killed.
    let _ = cgroup.map(Cgroup::thaw);
    let kill = || kill_process(getpid(), KILL).unwrap_or_default();
    let timer = thread::Builder::new().spawn(move || {
        thread::sleep(GRACE);
        kill();
    });
    if timer.is_err() {
        kill();
    }
}

/// Puts the task in its cgroup and session before its program starts.
#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn place(command: &mut Command, orders: &Orders) -> io::Result<()> {
    if !matches!(orders.tie, Tie::Foreground) {
        // SAFETY: the closure only makes a system call. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    }
    orders.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.admit(command))
}

fn cannot_run(program: &OsStr, error: &io::Error) -> i32 {
    // One closed folder in `PATH` is enough to make a failed search report a lack of permission.
    let is_in_sight = program.as_encoded_bytes().contains(&b'/')
        || env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder.join(program).exists());
    let (status, reason) = match error.kind() {
        kind if kind == io::ErrorKind::NotFound || !is_in_sight => {
            (127, "command not found".to_owned())
        }
        _ => (126, error.to_string()),
    };
    // With nowhere to say it, the status must do.
    let _ = writeln!(io::stderr(), "snugfit: {}: {reason}", program.display());
    status
}

struct Reaper {
    task: Pid,
    status: Option<i32>,
}

impl Reaper {
    /// Collects the children that have ended, and says whether any is left.
    fn collect(&mut self) -> bool {
        loop {
            match self.wait(WaitOptions::NOHANG) {
                Ok(true) => {}
                Ok(false) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Each child that dies leaves its own children to the keeper, for the next round.
    fn kill_all(&mut self) {
        while self.collect() {
            let family = ProcessTable::snapshot();
            let children = family.children(getpid()).iter();
            let killed = children.filter(|&&child| kill_process(child, Signal::KILL).is_ok());
            // One that has become another user cannot be killed, and is not waited for.
            if killed.count() == 0 || self.wait(WaitOptions::empty()).is_err() {
                return;
            }
        }
    }

    fn wait(&mut self, options: WaitOptions) -> io::Result<bool> {
        let ended = wait(options)?;
        if let Some((_, status)) = ended.filter(|&(child, _)| child == self.task) {
            self.status = Some(shell_status(ExitStatus::from_raw(status.as_raw())));
        }
        Ok(ended.is_some())
    }
}
