//! No process or file outlives a run, however it ends.

use std::{
    fs,
    os::unix::fs::symlink,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{assert_nothing_is_left, command, finish, of_tasks, run_script, sandbox, temp};
use crate::{
    common::wait::wait_until,
    support::{Outcome, Sandbox, assert_has},
};

/// Writes the process ids of the task's keeper and of the task.
const STARTED: &str = "echo $PPID $$ > started";

fn pid(text: &str) -> Pid {
    text.trim().parse().ok().and_then(Pid::from_raw).expect("a process id")
}

fn is_alive(process: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero()));
    stat.is_ok_and(|stat| !stat.contains(") Z"))
}

fn signal(run: &Child, signal: Signal) {
    kill_process(Pid::from_child(run), signal).expect("the signal is sent");
}

fn wait(run: Child) -> Outcome {
    run.wait_with_output().expect("snugfit ends").into()
}

/// Spawns a run whose task does [`STARTED`]. Returns the run, the keeper and the task.
fn spawn(sandbox: &Sandbox, command: &mut Command) -> (Child, Pid, Pid) {
    let run = command.spawn().expect("snugfit starts");
    let read = || fs::read_to_string(sandbox.path().join("started")).unwrap_or_default();
    wait_until("the task to start", || read().ends_with('\n'));
    let line = read();
    let (keeper, task) = line.split_once(' ').expect("two ids");
    (run, pid(keeper), pid(task))
}

fn start(sandbox: &Sandbox, first: &str) -> (Child, Pid, Pid) {
    // The task runs until it is ended. Its sleeps are short, because a trap waits for them.
    let script = format!("{first}; {STARTED}; for _ in $(seq 6000); do sleep 0.1; done");
    spawn(sandbox, command(sandbox, "--json -- sh -c").arg(script))
}

#[test]
fn what_a_task_leaves_running_is_ended_with_it() {
    let script = "sleep 600 & echo $!; (setsid env -i sleep 600 & echo $!)";
    let outcome = run_script("", script).exits(0);
    assert_eq!(outcome.stdout.lines().map(pid).map(is_alive).collect::<Vec<_>>(), [false; 2]);
}

#[test]
fn sigint_or_sigterm_lets_tasks_clean_up_and_still_gives_the_report() {
    for request in [Signal::INT, Signal::TERM] {
        let sandbox = sandbox();
        let (run, _, task) = start(&sandbox, "trap 'echo tidied; exit' TERM");
        signal(&run, request);
        let outcome = wait(run).exits(128 + request.as_raw());
        assert_eq!(of_tasks(&outcome, "state"), ["canceled"]);
        assert_has(&outcome.stderr, &["tidied"]);
        assert!(!is_alive(task));
        assert_nothing_is_left(&sandbox);
    }
}

#[test]
fn a_hang_up_ends_the_run_unless_it_is_ignored() {
    for (handling, status) in [("--default-signal=HUP", 129), ("--ignore-signal=HUP", 0)] {
        let sandbox = sandbox();
        let run = command(&sandbox, "-- sh -c");
        let mut env = Command::new("env");
        env.arg(handling).arg(run.get_program()).args(run.get_args());
        // The kernel discards an ignored signal at once. Otherwise the task runs until it is ended.
        env.arg(
            "run=$(cut -d ' ' -f 4 /proc/$PPID/stat); kill -HUP $run
            grep -q '^SigIgn:.*[13579bdf]$' /proc/$run/status || exec sleep 600",
        );
        env.current_dir(sandbox.path()).env("TMPDIR", temp(&sandbox));
        finish(&sandbox, &mut env).exits(status);
    }
}

#[test]
fn a_second_interrupt_kills_a_task_that_will_not_end() {
    let sandbox = sandbox();
    let (run, _, task) = start(&sandbox, "trap 'touch asked' TERM");
    signal(&run, Signal::INT);
    wait_until("the first signal to arrive", || sandbox.path().join("asked").exists());
    signal(&run, Signal::INT);
    wait(run).exits(130);
    assert!(!is_alive(task));
    assert_nothing_is_left(&sandbox);
}

#[test]
fn tasks_die_with_a_killed_run_and_the_next_sweeps_its_files() {
    let sandbox = sandbox();
    let (run, _, task) = start(&sandbox, "touch $TMPDIR/file");
    signal(&run, Signal::KILL);
    wait_until("the task to end", || !is_alive(task));
    assert_eq!(wait(run).status, None);
    assert_has(&finish(&sandbox, &mut command(&sandbox, "-- true")).exits(0).stderr, &["swept"]);
}

#[test]
fn the_next_run_ends_a_task_whose_keeper_was_killed_too() {
    let sandbox = sandbox();
    let mut command_line = command(&sandbox, "-- sh -c");
    command_line.arg(format!("{STARTED}; exec sleep 600")).stderr(Stdio::null());
    let (mut run, keeper, task) = spawn(&sandbox, &mut command_line);
    signal(&run, Signal::STOP);
    kill_process(keeper, Signal::KILL).unwrap();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(is_alive(task));
    finish(&sandbox, &mut command(&sandbox, "-- true")).exits(0);
    wait_until("the task to end", || !is_alive(task));
}

#[test]
fn a_live_run_is_not_swept() {
    let sandbox = sandbox();
    let (run, _, task) = start(&sandbox, "true");
    let other = Outcome::of(&mut command(&sandbox, "-- true")).exits(0);
    assert!(is_alive(task) && !other.stderr.contains("swept"));
    assert_eq!(fs::read_dir(temp(&sandbox)).unwrap().count(), 1);
    signal(&run, Signal::TERM);
    wait(run).exits(143);
}

#[test]
fn links_and_look_alikes_are_not_swept() {
    let record = r#"{"id":"snugfit-run-link","cgroup":null}"#;
    let sandbox = sandbox()
        .with("data/run.json", record)
        .with("tmp/snugfit-run-copy/run.json", record)
        .with("tmp/snugfit-run-notes/mine.txt", "");
    symlink(sandbox.path().join("data"), temp(&sandbox).join("snugfit-run-link")).unwrap();
    Outcome::of(command(&sandbox, "-- sh -c").arg("ln -s $PWD/data $TMPDIR/link")).exits(0);
    assert_eq!(fs::read_dir(temp(&sandbox)).unwrap().count(), 3);
    assert!(sandbox.path().join("data/run.json").exists());
}

#[test]
fn a_command_fails_at_its_time_limit_even_if_it_then_exits_with_zero() {
    let sandbox = sandbox();
    let mut run = command(&sandbox, "--time-limit 1s -- sh -c");
    let outcome = Outcome::of(run.arg("trap 'exit 0' TERM; sleep infinity & wait")).exits(124);
    assert_has(&outcome.stderr, &["reached its time limit of 1s"]);
    assert_nothing_is_left(&sandbox);
}
