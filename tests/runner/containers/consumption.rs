//! The cpu time, I/O and memory of containers, whose processes are seldom the runner's own children.

use std::process::Output;

use serde_json::Value;

use crate::{
    common::{
        load::{COMPUTE, WRITE_AND_READ, assert_consumed},
        wait::shell_until,
    },
    support::Bench,
};

/// Runs `snugfit run --json` of a shell line in the bench's image.
pub(super) fn run(bench: &Bench, line: &str) -> Output {
    let (runtime, work) = (bench.settings["runtime"].as_str(), bench.path("work"));
    std::fs::create_dir_all(&work).expect("a folder");
    let mut run = bench.command(env!("CARGO_BIN_EXE_snugfit"));
    run.args(["run", "--json", "--memory=200MiB", "--disk=0", "--image", &bench.image]);
    run.args(["--runtime", runtime.expect("a runtime"), "--allow-path"]).arg(bench.path("data"));
    run.args(["--", "sh", "-c", line]).env("TMPDIR", bench.path("data")).current_dir(work);
    run.output().expect("snugfit")
}

#[track_caller]
fn task_of(ran: &Output) -> Value {
    assert!(ran.status.success(), "{ran:?}");
    serde_json::from_slice::<Value>(&ran.stdout).expect("JSON")["tasks"][0].take()
}

pub(super) fn all_is_counted_at_the_end(run: impl Fn(&str) -> Output) {
    assert_consumed(&task_of(&run(&format!("{COMPUTE}; {WRITE_AND_READ}"))), 1.0, 16.0, 32.0);
}

/// The worker is killed with its container, so the kernel passes its counts to no parent. What it
/// did after the runner's last reading is missed.
pub(super) fn a_worker_that_nothing_waits_for_is_counted(run: impl Fn(&str) -> Output) {
    let worker = format!("{WRITE_AND_READ}; {COMPUTE}; touch done; sleep 600");
    let line = format!("rm -f done; ({worker}) & {}", shell_until("[ -e done ]"));
    assert_consumed(&task_of(&run(&line)), 0.5, 16.0, 32.0);
}

/// The task takes its memory at once, so before a container that starts elsewhere can be moved.
pub(super) fn the_peak_is_the_containers_without_its_cache(run: impl Fn(&str) -> Output) {
    // Time is the input here: memory is read at intervals.
    let line = "dd if=/dev/zero bs=80M count=1 iflag=fullblock | { dd bs=1 count=1 of=/dev/null; sleep 2; }; \
                dd if=/dev/zero of=cached bs=1M count=170";
    let task = task_of(&run(line));
    let peak_mib = task["memory_used_bytes"].as_u64().map(|bytes| bytes >> 20);
    assert!(peak_mib.is_some_and(|it| (80..160).contains(&it)), "{task:#}");
}

pub(super) fn is_measured(bench: &Bench) {
    the_peak_is_the_containers_without_its_cache(|line| run(bench, line));
    all_is_counted_at_the_end(|line| run(bench, line));
    a_worker_that_nothing_waits_for_is_counted(|line| run(bench, line));
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_machines_own_programs_are_measured() {
    is_measured(&Bench::new());
}

#[test]
fn a_container_whose_processes_cannot_be_found_has_no_figures() {
    let mut bench = Bench::new();
    bench.settings["runtime"] = "docker".into();
    super::fake_program(&mut bench, "docker", "[ $1 = run ] || echo sha256:0");
    let task = task_of(&run(&bench, "true"));
    let figures = ["cpu_seconds", "read_bytes", "written_bytes"].map(|key| task.get(key));
    assert_eq!(figures, [None; 3], "{task}");
    assert_eq!(task.get("memory_used_bytes"), Some(&Value::Null), "{task}");
}

/// A script stands in for a podman without root, which has systemd move it.
#[test]
#[ignore = "needs root and cgroup v1"]
fn a_runtime_that_leaves_the_tasks_cgroup_has_no_peak() {
    let own = std::fs::read_to_string("/proc/self/cgroup").expect("this process's cgroups");
    let own = own.lines().find_map(|line| line.split_once(":memory:")).expect("cgroup v1").1;
    let scope = format!("/sys/fs/cgroup/memory{own}/snugfit-test-{}", std::process::id());
    let peak = |first: &str| {
        let mut bench = Bench::new();
        bench.settings["runtime"] = "podman".into();
        // Time is the input here: the runner looks at intervals.
        let script = format!("[ $1 = run ] || exec echo sha256:0; {first}; sleep 1");
        super::fake_program(&mut bench, "podman", &script);
        run(&bench, "true")
    };
    std::fs::create_dir(&scope).expect("a cgroup");
    let [stayed, left] = ["true", &format!("echo $$ > {scope}/cgroup.procs")].map(peak);
    std::fs::remove_dir(&scope).expect("an empty cgroup");
    assert!(task_of(&stayed)["memory_used_bytes"].is_u64(), "{stayed:?}");
    assert_eq!(task_of(&left).get("memory_used_bytes"), Some(&Value::Null), "{left:?}");
}
