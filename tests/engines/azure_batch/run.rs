//! `snugfit run` on a paid cloud.

use std::{
    fs,
    process::{Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{account, await_account, mock, setup};
use crate::support::{Setup, assert_has};

fn run(setup: &Setup, tasks: &str) -> Command {
    fs::write(setup.path("tasks.csv"), tasks).expect("a file");
    let mut command = setup.snugfit();
    command.args(["run", "tasks.csv", "--json"]).args(&setup.arguments);
    command.env("XDG_STATE_HOME", setup.path("home")).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Asserts the exit status, and returns the report and standard error.
#[track_caller]
fn ended(output: &Output, status: i32) -> (Value, String) {
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{said}");
    (serde_json::from_slice(&output.stdout).unwrap_or_default(), said)
}

fn states(report: &Value) -> Vec<String> {
    let tasks = report["tasks"].as_array().expect("a list").iter();
    tasks.map(|task| format!("{} {}", task["name"], task["state"]).replace('"', "")).collect()
}

fn state_folders(setup: &Setup) -> usize {
    fs::read_dir(setup.path("home/snugfit/runs")).expect("the runs' folder").count()
}

#[test]
#[ignore = "needs root, bubblewrap, Python and Batch's published model"]
fn run_asks_for_confirmation_and_then_buys_runs_and_leaves_nothing() {
    let mock = mock();
    let setup = setup(&mock, "");
    let tasks = "name,count,memory,submit,image,command\nlate,1,1GiB,1s,x,exit 3\n\
                 echo,2,1GiB,,x,echo number $SNUGFIT_INDEX\nhuge,1,90TiB,,x,true\n";
    let (_, said) = ended(&run(&setup, tasks).output().unwrap(), 2);
    assert_has(&said, &["an hour", "1 task can never fit", "--yes"]);
    assert!(mock.requests().is_empty());

    let (report, said) = ended(&run(&setup, tasks).arg("--yes").output().unwrap(), 1);
    let expected = ["late failed", "echo (1) complete", "echo (2) complete", "huge unfit"];
    assert_eq!(states(&report), expected);
    assert_has(&said, &["number 0\n", "number 1\n"]);
    assert!(report["cost"].as_f64().unwrap() > 0.0);
    let node = &report["nodes"][0];
    assert!(node["ready_at"].as_f64().unwrap() < node["ended_at"].as_f64().unwrap());
    assert!((1.0..3600.0).contains(&report["tasks"][0]["submitted_at"].as_f64().unwrap()));
    let left = account(&mock);
    assert_eq!((left.pools.len(), left.jobs.len(), state_folders(&setup)), (0, 0, 0));
}

#[test]
#[ignore = "needs root, bubblewrap, Python and Batch's published model"]
fn an_interrupt_deletes_the_nodes_and_after_a_kill_the_printed_command_deletes_them() {
    let mock = mock();
    let setup = setup(&mock, "--yes");
    let tasks = "name,submit,image,command\nnow,,x,sleep 600\nlater,1h,x,true\n";
    let end_by = |signal| {
        let before = account(&mock).runs.len();
        let child = run(&setup, tasks).spawn().unwrap();
        await_account(&mock, |it| it.runs.len() > before);
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait_with_output().unwrap()
    };
    let (report, _) = ended(&end_by(Signal::INT), 130);
    assert_eq!(states(&report), ["now canceled", "later canceled"]);
    assert_eq!((account(&mock).pools.len(), state_folders(&setup)), (0, 0));

    let said = String::from_utf8(end_by(Signal::KILL).stderr).unwrap();
    assert_eq!(account(&mock).pools.len(), 1);
    let cure = said.split('`').find_map(|part| part.strip_prefix("snugfit down ")).unwrap();
    let down = setup.snugfit().arg("down").args(cure.split(' ')).output().unwrap();
    ended(&down, 0);
    await_account(&mock, |it| it.pools.is_empty() && it.jobs.is_empty());
}
