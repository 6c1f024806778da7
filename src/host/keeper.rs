//! The keeper: a small process that stands between snugfit and one task.
//!
//! It starts the task in its cgroup, adopts every process that the task orphans, and ends them all
//! when the task ends, when it is told to, or when snugfit dies. It needs no privileges.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, ExitStatus},
};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_child_subreaper,
    set_parent_process_death_signal, setsid, wait,
};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::Signals;

use super::{cgroup::Cgroup, process::Family};

/// The hidden subcommand of this binary that calls [`keep`].
pub(crate) const SUBCOMMAND: &str = "keep";
/// Tells a keeper to ask all of its task's processes to end.
pub(crate) const ASK_TO_END: Signal = Signal::TERM;
/// Tells a keeper to kill them.
pub(crate) const KILL: Signal = Signal::USR1;

/// What a keeper is told, besides the program.
#[derive(Debug, Serialize, Deserialize)]
struct Orders {
    parent: i32,
    cgroup: Option<Cgroup>,
    /// Whether keeper and task stay in the parent's process group, where they can use the terminal.
    in_foreground: bool,
}

/// A command that runs `argv` under a keeper. The thread that spawns it must wait for it.
pub(crate) fn command(
    argv: &[String],
    cgroup: Option<Cgroup>,
    in_foreground: bool,
) -> io::Result<Command> {
    let orders = Orders { parent: getpid().as_raw_nonzero().get(), cgroup, in_foreground };
    // This path still works after an upgrade has replaced the binary.
    let mut command = Command::new(Path::new("/proc/self/exe"));
    command.arg0("snugfit").arg(SUBCOMMAND).arg(serde_json::to_string(&orders)?);
    command.arg("--").args(argv);
    if !in_foreground {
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
    let mut signals = Signals::new([Signal::CHILD, ASK_TO_END, KILL].map(Signal::as_raw))?;
    if orders.in_foreground {
        // The terminal's signals are for the task and for snugfit.
        [Signal::INT, Signal::QUIT, Signal::HUP]
            .iter()
            .try_for_each(|one| signals.add_signal(one.as_raw()))?;
    }
    set_child_subreaper(Some(getpid()))?;
    set_parent_process_death_signal(Some(KILL))?;
    if getppid() != Pid::from_raw(orders.parent.max(0)) {
        return Err(io::Error::other("the run has ended"));
    }
    let mut command = Command::new(program);
    place(command.args(arguments), &orders)?;
    let task = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => return Ok(cannot_run(program, &error)),
    };

    let mut reaper = Reaper { task, status: None };
    let mut was_asked = false;
    for signal in signals.forever() {
        if signal == KILL.as_raw() {
            break;
        }
        if signal == ASK_TO_END.as_raw() {
            was_asked = true;
            for &process in &Family::now().tree(getpid())[1..] {
                // It may have ended by itself.
                let _ = kill_process(process, Signal::TERM);
            }
        }
        // Once they are asked, each process has until the order to kill to tidy up.
        if !reaper.collect() || reaper.status.is_some() && !was_asked {
            break;
        }
    }
    reaper.kill_all();
    Ok(reaper.status.unwrap_or(128 + Signal::KILL.as_raw()) as u8)
}

/// Puts the task in its cgroup and session before its program starts.
#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn place(command: &mut Command, orders: &Orders) -> io::Result<()> {
    let in_foreground = orders.in_foreground;
    let entrances = orders.cgroup.as_ref().map(Cgroup::entrances).transpose()?;
    let enter = move || {
        if !in_foreground {
            setsid()?;
        }
        entrances.iter().flatten().try_for_each(|mut entrance| entrance.write_all(b"0"))
    };
    // SAFETY: `enter` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn cannot_run(program: &OsString, error: &io::Error) -> u8 {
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
            let family = Family::now();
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
