//! The daemon and its guard: killing them, and keeping them in memory.

use std::{fs, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::{BY_ATTACHING, SLOW_CLOUD, is_frozen, load};
use crate::{
    common::wait::{let_time_pass, poll_every, shell_until, wait_until},
    support::{Background, Rig},
};

/// A daemon writes its process id into the file that it locks.
fn daemon_of(rig: &Rig) -> Option<Pid> {
    let holder = fs::read(rig.run_folder().join("agent/agent.lock")).ok()?;
    Pid::from_raw(i32::from_le_bytes(holder.try_into().ok()?))
}

/// Returns the daemon that was killed.
fn kill_daemon(rig: &Rig) -> Pid {
    let daemon = daemon_of(rig).expect("a daemon");
    kill_process(daemon, Signal::KILL).expect("the daemon is alive");
    daemon
}

fn kill_daemon_and_await_the_next(rig: &Rig) {
    let killed = kill_daemon(rig);
    wait_until("another daemon", || daemon_of(rig).is_some_and(|daemon| daemon != killed));
}

fn children_of(process: Pid) -> Vec<(Pid, String)> {
    let child = |folder: fs::DirEntry| {
        let status = fs::read_to_string(folder.path().join("status")).ok()?;
        status.contains(&format!("\nPPid:\t{}\n", process.as_raw_nonzero())).then_some(())?;
        let name = fs::read_to_string(folder.path().join("comm")).ok()?;
        Some((Pid::from_raw(folder.file_name().to_str()?.parse().ok()?)?, name.trim().to_owned()))
    };
    fs::read_dir("/proc").expect("/proc").flatten().filter_map(child).collect()
}

fn guard_of(daemon: Pid) -> Option<Pid> {
    children_of(daemon)
        .into_iter()
        .find_map(|(child, name)| (name == "hold-guard").then_some(child))
}

/// Starts a task that outgrows its scratch, and then waits for the file `stop`. Also returns a
/// function that says whether the task is held.
fn start(rig: &Rig, options: &str) -> (Background, impl Fn() -> bool + use<>) {
    let (write, stop) = (load("writers 2 1024"), shell_until("[ -e stop ]"));
    let script = format!("echo > started; {write}; echo > done; {stop}");
    let options = format!("--json --disk 1GiB {SLOW_CLOUD} {options}");
    let run = Background::of(&mut rig.script(&options, &script));
    rig.line_in("started");
    let cgroups = rig.run_cgroups();
    (run, move || is_frozen(&cgroups, 1))
}

#[test]
#[ignore = "needs root"]
fn an_agent_killed_during_a_hold_is_replaced_and_buys_nothing_twice() {
    let rig = Rig::new();
    let (run, is_held) = start(&rig, BY_ATTACHING);
    wait_until("a hold", &is_held);
    kill_daemon_and_await_the_next(&rig);
    rig.touch("stop");
    let outcome = run.wait().keeps_its_data();
    let attached = outcome.events("disk-attached");
    assert!(attached[0].ends_with("making 1.72 GiB") && attached[1].ends_with("making 2.58 GiB"));
    assert_eq!(outcome.events("task-held").len(), outcome.events("task-released").len());
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn an_agent_killed_whenever_a_device_arrives_loses_and_leaks_nothing() {
    for options in ["", BY_ATTACHING] {
        let rig = Rig::new();
        let (run, _) = start(&rig, options);
        let volumes = rig.run_folder().join("volumes");
        let total = || -> u64 {
            let files = fs::read_dir(&volumes).into_iter().flatten().flatten();
            files.flat_map(|file| file.metadata()).map(|file| file.len()).sum()
        };
        let (mut seen, mut arrivals) = (total(), 0);
        // A run that fails deletes its volumes, and the assertions below show its error.
        let is_over = || !volumes.exists() || rig.path().join("done").exists();
        loop {
            let has_changed = || (total() > seen || is_over()).then_some(());
            poll_every(Duration::from_millis(2), has_changed).expect("a device or the task's end");
            if is_over() {
                break;
            }
            (seen, arrivals) = (total(), arrivals + 1);
            // Time is the input here: each daemon gets a little further with the new device.
            for millis in [0, 5, 10, 20, 40] {
                let_time_pass(Duration::from_millis(millis));
                kill_daemon_and_await_the_next(&rig);
            }
        }
        rig.touch("stop");
        let outcome = run.wait().keeps_its_data();
        let grown = outcome.events("disk-grown").len() + outcome.events("disk-attached").len();
        assert!(arrivals >= 2 && grown >= 2 && outcome.events("growth-failed").is_empty());
        rig.assert_nothing_is_left();
    }
}

#[test]
#[ignore = "needs root"]
fn a_new_agent_is_guarded_from_the_moment_it_takes_over() {
    let rig = Rig::new();
    let script = format!("echo > started; {}", shell_until("[ -e stop ]"));
    let run = Background::of(&mut rig.script("--disk 1GiB", &script));
    rig.line_in("started");
    for _ in 0..10 {
        let killed = kill_daemon(&rig);
        // The poll has no interval, because a late guard would be only milliseconds late.
        let next = poll_every(Duration::ZERO, || daemon_of(&rig).filter(|&it| it != killed));
        assert!(guard_of(next.expect("another daemon")).is_some());
    }
    rig.touch("stop");
    run.wait().exits(0);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn an_agent_and_its_guard_lock_their_memory() {
    let rig = Rig::new();
    let script = format!("echo > started; {}", shell_until("[ -e stop ]"));
    let run = Background::of(&mut rig.script("--disk 1GiB", &script));
    rig.line_in("started");
    let daemon = daemon_of(&rig).expect("a daemon");
    for process in [daemon, guard_of(daemon).expect("a guard")] {
        let mappings = fs::read_to_string(format!("/proc/{process}/smaps")).expect("its mappings");
        let flags = mappings.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
        // The kernel locks none of its own mappings, such as the vDSO, and no droppable one.
        let is_lockable =
            |it: &&str| it.contains(" mr ") && !it.contains(" de ") && !it.contains(" dp ");
        let lockable: Vec<_> = flags.filter(is_lockable).collect();
        assert!(!lockable.is_empty());
        assert!(lockable.iter().all(|it| it.contains(" lo ")), "{lockable:?}");
    }
    rig.touch("stop");
    run.wait().exits(0);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_hold_does_not_outlive_an_agent_that_stays_dead_even_if_its_first_guard_was_killed() {
    let rig = Rig::new();
    let (run, is_held) = start(&rig, "");
    // A stopped run neither supplies space nor starts another daemon.
    run.signal(Signal::STOP);
    wait_until("a hold", &is_held);
    let guard = || guard_of(daemon_of(&rig)?);
    let first = guard().expect("a guard");
    kill_process(first, Signal::KILL).expect("the guard is alive");
    wait_until("another guard", || guard().is_some_and(|guard| guard != first));
    assert!(is_held());

    kill_daemon(&rig);
    wait_until("the release", || !is_held());
    rig.touch("stop");
    run.signal(Signal::CONT);
    run.wait();
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_run_killed_during_a_hold_leaves_no_task_frozen_and_is_swept() {
    let rig = Rig::new();
    let (run, is_held) = start(&rig, BY_ATTACHING);
    wait_until("a hold", &is_held);
    run.kill();
    wait_until("the release", || !is_held());
    rig.run("--disk 0", "true").exits(0).says(&["swept"]);
    rig.assert_nothing_is_left();
}
