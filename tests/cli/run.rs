//! `snugfit run`, with plain folders, so that the results are the same for root and for other
//! users.

mod ending;
mod images;
mod resources;

use std::{fs, io::Write, path::PathBuf, process::Command, process::Stdio};

use serde_json::Value;

use crate::{
    common::wait::shell_until,
    support::{Outcome, Sandbox, assert_has, entries},
};

/// Cpus are nominal, so these tests run the same on a machine with one cpu.
const NODES: &str =
    "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\nsmall,2,128,100,0.5\n";
const SMALL_TASKS: &str = "--catalog nodes.csv --set task.default.memory=10MiB";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with("nodes.csv", NODES);
    fs::create_dir(temp(&sandbox)).expect("a folder for runs");
    sandbox
}

fn temp(sandbox: &Sandbox) -> PathBuf {
    sandbox.path().join("tmp")
}

fn command(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(&format!("run --set cloud.local.isolate=false {line}"));
    command.env("TMPDIR", temp(sandbox));
    command
}

/// Runs the command to its end, and asserts that it left no file behind.
#[track_caller]
fn finish(sandbox: &Sandbox, command: &mut Command) -> Outcome {
    let outcome = Outcome::of(command);
    assert_nothing_is_left(sandbox);
    outcome
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox) {
    assert_eq!(fs::read_dir(temp(sandbox)).expect("the folder for runs").count(), 0);
}

#[track_caller]
fn run(line: &str) -> Outcome {
    let sandbox = sandbox();
    finish(&sandbox, &mut command(&sandbox, line))
}

#[track_caller]
fn run_script(options: &str, script: &str) -> Outcome {
    let sandbox = sandbox();
    finish(&sandbox, command(&sandbox, &format!("{options} -- sh -ec")).arg(script))
}

#[track_caller]
fn run_table(options: &str, table: &str) -> Outcome {
    let sandbox = sandbox().with("tasks.csv", table);
    finish(&sandbox, &mut command(&sandbox, &format!("tasks.csv {SMALL_TASKS} {options}")))
}

fn of_tasks(outcome: &Outcome, field: &str) -> Vec<Value> {
    entries(&outcome.json()["tasks"]).iter().map(|task| task[field].clone()).collect()
}

#[track_caller]
fn assert_one_ran_at_a_time(outcome: &Outcome) {
    let times = |field| of_tasks(outcome, field).into_iter().map(|it| it.as_f64().expect("a time"));
    let mut spans: Vec<(f64, f64)> = times("started_at").zip(times("ended_at")).collect();
    spans.sort_by(|one, other| one.0.total_cmp(&other.0));
    assert!(spans.is_sorted_by(|earlier, later| earlier.1 <= later.0), "{spans:?}");
}

#[test]
fn the_example_shows_its_nodes_scratch_and_result() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/");
    for catalog in ["local".to_owned(), format!("{examples}nodes.csv")] {
        let sandbox = sandbox();
        let mut command = command(&sandbox, "--catalog");
        command.args([catalog, format!("{examples}scatter.csv")]);
        let outcome = finish(&sandbox, &mut command).exits(0);
        assert_has(
            &outcome.stdout,
            &["99999 sorts first", "n1", "checksum (4)", "7 tasks complete"],
        );
        assert_has(&outcome.stdout.to_lowercase(), &["scratch"]);
    }
}

#[test]
fn a_command_has_standard_output_to_itself_and_one_line_says_what_is_off() {
    let outcome = run_script("", "echo out; echo err >&2").exits(0);
    assert_eq!(outcome.stdout, "out\n");
    assert_has(&outcome.stderr, &["err\n", "limits are off", "plain folder"]);
    assert_eq!(outcome.stderr.matches("note:").count(), 1);
}

#[test]
fn a_commands_status_is_returned_as_a_shell_would() {
    run_script("", "exit 42").exits(42);
    run_script("", "kill -TERM $$").exits(143);
    assert_has(
        &run("-- no-such-program").exits(127).stderr,
        &["no-such-program: command not found"],
    );
    assert_has(&run("-- ./nodes.csv").exits(126).stderr, &["Permission denied"]);
}

#[test]
fn a_commands_arguments_are_passed_as_they_are() {
    let sandbox = sandbox();
    let mut command = command(&sandbox, "-- printf [%s]");
    command.args(["a b", "$HOME", "--json", "--", ""]);
    assert_eq!(finish(&sandbox, &mut command).exits(0).stdout, "[a b][$HOME][--json][--][]");
}

#[test]
fn a_command_reads_standard_input() {
    let sandbox = sandbox();
    let mut child = command(&sandbox, "-- sort").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"b\na\n").unwrap();
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).exits(0).stdout, "a\nb\n");
}

#[test]
fn a_task_runs_in_the_current_folder_with_a_private_empty_tmpdir() {
    for options in ["", "--disk 0", "--disk 2TiB"] {
        let script = "ls nodes.csv; ls -A $TMPDIR; stat -c %a $TMPDIR; touch $TMPDIR/file";
        assert_eq!(run_script(options, script).exits(0).stdout, "nodes.csv\n700\n");
    }
}

#[test]
fn a_row_is_numbered_and_each_task_has_its_index_and_its_own_folder() {
    let table =
        "name,count,command\npart,3,mkdir $TMPDIR/x && echo index $SNUGFIT_INDEX\nlast,1,true\n";
    let outcome = run_table("--json", table).exits(0);
    assert_eq!(of_tasks(&outcome, "name"), ["part (1)", "part (2)", "part (3)", "last"]);
    assert_has(&outcome.stderr, &["index 0\n", "index 1\n", "index 2\n"]);
}

#[test]
fn tasks_that_fit_together_run_together() {
    let meet = format!("touch $SNUGFIT_INDEX; {}", shell_until("ls 0 1 2 3"));
    let outcome = run_table("--json", &format!("count,command\n4,{meet}\n")).exits(0);
    assert_eq!(entries(&outcome.json()["nodes"]).len(), 2);
}

#[test]
fn tasks_that_do_not_fit_together_run_one_at_a_time() {
    let table = "count,cpus,command\n3,2,mkdir turn && rmdir turn\n";
    let outcome = run_table("--json --max-nodes 1", table).exits(0);
    assert_eq!(of_tasks(&outcome, "node"), ["n1"; 3]);
    assert_one_ran_at_a_time(&outcome);
}

#[test]
fn nodes_that_would_overcommit_the_machines_memory_run_one_at_a_time() {
    let sandbox = sandbox()
        .with("nodes.csv", "name,vcpus,memory_mib,price_on_demand\nvast,1,99000000,1\n")
        .with("tasks.csv", "count,command\n3,mkdir turn && rmdir turn\n");
    let outcome =
        finish(&sandbox, &mut command(&sandbox, "tasks.csv --catalog nodes.csv --json")).exits(0);
    assert_has(&outcome.stderr, &["this machine's"]);
    assert_one_ran_at_a_time(&outcome);
}

#[test]
fn a_task_is_not_submitted_before_its_time() {
    let outcome = run_table("--json", "submit,command\n0.3s,true\n0s,true\n").exits(0);
    assert!(of_tasks(&outcome, "started_at")[0].as_f64().unwrap() >= 0.3);
}

#[test]
fn failed_and_unfit_tasks_do_not_stop_the_others() {
    // The good task ends only after the run has reported the bad one's failure.
    let good = shell_until("grep -q bad: log");
    let table = format!("name,cpus,command\nbad,1,exit 3\nhuge,64,true\ngood,1,{good}\n");
    let sandbox = sandbox().with("tasks.csv", table);
    let log = sandbox.path().join("log");
    let mut command = command(&sandbox, &format!("tasks.csv {SMALL_TASKS} --json"));
    let outcome = finish(&sandbox, command.stderr(fs::File::create(&log).unwrap())).exits(1);
    assert_eq!(of_tasks(&outcome, "state"), ["failed", "unfit", "complete"]);
    assert_has(&fs::read_to_string(log).unwrap(), &["bad: ", "huge: "]);
}

#[test]
fn a_command_that_can_never_fit_is_explained() {
    assert_has(&run("--memory 900TiB -- true").exits(1).stderr, &["memory", "900 TiB"]);
}

#[test]
fn a_run_that_its_limits_never_let_start_ends_with_the_reason() {
    for options in ["--max-nodes 0", "--max-hourly-cost 0.01"] {
        let outcome = run_table(options, "name,command\nstuck,true\n").exits(1);
        assert_has(&outcome.stderr, &["stuck: "]);
    }
}

#[test]
fn a_task_that_minimum_nodes_leave_no_memory_for_does_not_wait_for_ever() {
    let nodes = "name,vcpus,memory_mib,price_on_demand\nnarrow,1,99000000,1\nwide,8,99000000,2\n";
    let sandbox = sandbox().with("nodes.csv", nodes);
    let line = "--catalog nodes.csv --min-nodes narrow=1 --cpus 8 -- true";
    // The local cloud has memory for one node only, and launches whichever is requested first.
    let outcome = finish(&sandbox, &mut command(&sandbox, line));
    assert_has(&outcome.stderr, &["this machine's"]);
    assert_eq!(outcome.status == Some(1), outcome.stderr.contains("no node can be had"));
}

#[test]
fn minimum_nodes_are_deleted_at_the_end() {
    let outcome = run_table("--json --min-nodes small=2", "command\ntrue\n").exits(0);
    let document = outcome.json();
    assert_eq!(entries(&document["nodes"]).len(), 2);
    assert!(entries(&document["nodes"]).iter().all(|node| node["ended_at"].is_number()));
}

#[test]
fn a_file_without_tasks_succeeds() {
    assert_eq!(of_tasks(&run_table("--json", "name,command\n").exits(0), "name").len(), 0);
}

#[test]
fn the_page_is_written_and_a_bad_path_for_it_is_refused_before_the_run() {
    let sandbox = sandbox();
    finish(&sandbox, &mut command(&sandbox, "--html none/r.html -- touch ran"))
        .is_refused(&["--html"]);
    assert!(!sandbox.path().join("ran").exists());
    finish(&sandbox, &mut command(&sandbox, "--html r.html -- touch ran")).exits(0);
    assert_has(&fs::read_to_string(sandbox.path().join("r.html")).unwrap(), &["touch ran"]);
}

#[test]
fn what_cannot_be_run_as_asked_is_refused() {
    run_table("", "name,command\na,echo ran\nb,\n").is_refused(&["`b` has no command", "simulate"]);
    let tes = r#"{"inputs":[{"path":"/a","url":"a"}],"executors":[{"command":["true"]}]}"#;
    run_table("", tes).is_refused(&["inputs", "`image`"]);
    run_table("--memory 1GiB", "command\ntrue\n").is_refused(&["--memory", "task.default"]);
    run_table("-- true", "command\ntrue\n").is_refused(&["not both"]);
    run("").is_refused(&["nothing to run"]);
    run("echo hello").is_refused(&["snugfit run -- echo hello"]);
    run("ls").is_refused(&["snugfit run -- ls"]);
    run("--cpus 0 -- true").is_refused(&["--cpus"]);
    run("--memory 4 -- true").is_refused(&["--memory", "GiB"]);
    run("--cloud aws --engine local -- true").is_refused(&["aws", "--engine"]);
    run("--engine slurm -- true").is_refused(&["slurm", "--cloud"]);
    run_table("--cloud aws --engine slurm", "command\ntrue\n").is_refused(&["no image", "`image`"]);
    run("--cloud aws --engine slurm --set server.url=https://head.test -- true")
        .is_refused(&["server.url", "--listen"]);
}

#[test]
fn a_machine_that_cannot_run_slurm_is_told_of_up() {
    let sandbox = sandbox();
    let outcome = Outcome::of(command(&sandbox, "--cloud aws -- true").env("PATH", "/none"));
    outcome.is_refused(&["Slurm", "`snugfit up`"]);
}

#[test]
fn a_missing_temp_folder_is_named() {
    let sandbox = sandbox();
    Outcome::of(command(&sandbox, "-- true").env("TMPDIR", "gone")).is_refused(&["gone", "TMPDIR"]);
}

#[test]
fn yes_is_accepted_although_nothing_is_asked() {
    assert_eq!(run(&format!("--yes {SMALL_TASKS} -- echo ran")).exits(0).stdout, "ran\n");
}

#[test]
fn a_node_measures_no_more_memory_than_the_machine_has() {
    let catalog = "name,vcpus,memory_mib,price_on_demand\nvast,4,40000000,1\n";
    let sandbox = sandbox().with("nodes.csv", catalog);
    let line = "--catalog nodes.csv --memory 30TiB --json -- true";
    let run = Outcome::of(&mut command(&sandbox, line)).exits(1).json();
    assert_eq!(run["tasks"][0]["state"], "unfit");
    assert_has(&run["events"].to_string(), &["capacity-learned"]);
}
