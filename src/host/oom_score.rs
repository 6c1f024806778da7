//! Steering the kernel's OOM killer.
//!
//! It kills the process with the highest sum of its adjustment and its size, in thousandths of the
//! memory that has run out.

use std::{
    ffi::CStr,
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::Command,
};

use rustix::{
    fs::{Mode, OFlags},
    process::Pid,
};

use super::process;
use crate::units::Bytes;

const FILE: &str = "oom_score_adj";
const OWN_FILE: &CStr = c"/proc/self/oom_score_adj";
const HIGHEST: i64 = 1000;

/// Makes the process of `command`, and all that it starts, the first to be killed.
pub(crate) fn put_command_first(command: &mut Command) {
    raise_command(command, b"1000");
}

/// Adds half of the memory that has run out to the size of the process of `command`.
pub(crate) fn put_command_ahead(command: &mut Command) {
    raise_command(command, b"500");
}

#[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
fn raise_command(command: &mut Command, score: &'static [u8]) {
    let raise = move || {
        let file = rustix::fs::open(OWN_FILE, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        // A score that cannot be set leaves the choice to the kernel and the agent.
        let _ = file.and_then(|file| rustix::io::write(file, score));
        Ok(())
    };
    // SAFETY: `raise` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(raise) };
}

/// Makes `process` one of the first to be killed, unless it runs this program: a runner must
/// outlive its executor to report on it.
pub(crate) fn put_first(process: Pid) {
    if get(process).is_some_and(|score| score < HIGHEST) && !runs_this_program(process) {
        set(process, HIGHEST);
    }
}

/// Keeps `process`, which may grow to `limit`, behind all that are put first, when `capacity` runs
/// out.
pub(crate) fn put_behind(process: Pid, limit: Bytes, capacity: Bytes) {
    let most = highest_behind(limit, capacity);
    if get(process).is_some_and(|score| score > most) {
        set(process, most);
    }
}

fn highest_behind(limit: Bytes, capacity: Bytes) -> i64 {
    let left = (capacity - limit).get() as f64 / capacity.get().max(1) as f64;
    (left * HIGHEST as f64) as i64
}

fn get(process: Pid) -> Option<i64> {
    fs::read_to_string(process::folder(process).join(FILE)).ok()?.trim().parse().ok()
}

fn set(process: Pid, score: i64) {
    // The process may have ended.
    let _ = fs::write(process::folder(process).join(FILE), score.to_string());
}

/// The command line is not used, since reading it waits for a process that is waiting for memory.
fn runs_this_program(process: Pid) -> bool {
    let program = |process| {
        fs::metadata(process::folder(process).join("exe")).map(|it| (it.dev(), it.ino())).ok()
    };
    program(process) == program(rustix::process::getpid())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_put_first_and_then_behind_by_its_share_of_the_memory() {
        let mut sleeper = Command::new("sleep").arg("60").spawn().unwrap();
        let process = Pid::from_child(&sleeper);
        put_first(process);
        let first = get(process);
        put_behind(process, Bytes::gib(1), Bytes::gib(4));
        let behind = get(process);
        sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
        assert_eq!([first, behind], [Some(1000), Some(750)]);
        assert_eq!(highest_behind(Bytes::gib(5), Bytes::gib(4)), 0);
    }
}
