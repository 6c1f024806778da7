//! Operating on real tasks, with volumes and cgroups.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};

use super::{Outcome, await_answer, await_reason, command, each, fleet::micros, run, submit};
use crate::{
    common::wait::poll,
    support::{Server, Setup, assert_has, shell_task},
    swap_lock::sole_use_of_swap,
};

const GIB: u64 = 1 << 30;
const OPTIONS: &str = "--runtime host --allow-path data --set scale.batch_window=0s";
/// Prints the size of its scratch whenever that changes.
const WATCH: &str = r#"while sleep 0.1; do
    size=$(df -B1 --output=size "${TMPDIR:-/tmp}" | tail -1)
    [ "$size" = "$last" ] || echo $size; last=$size
done"#;

fn start(options: &str) -> Server {
    assert!(geteuid().is_root(), "this test needs root");
    let catalog = "name,vcpus,memory_mib,price_on_demand,usable_cpus,usable_memory_mib\nsmall,2,2048,3.6,2,1024\n";
    Setup::new(&format!("{OPTIONS} {options}")).file("priced.csv", catalog).start()
}

/// Creates a task, and returns once it has printed something.
fn start_task(server: &Server, name: &str, line: &str) -> String {
    let id = server.create(&shell_task(name, line));
    await_seen(server, &id, 1);
    id
}

/// Waits until the last line that the task printed is at least `size`, and returns it.
#[track_caller]
fn await_seen(server: &Server, id: &str, size: u64) -> u64 {
    let seen = |logs: &Value| {
        logs["logs"][0]["executors"][0]["stdout"].as_str()?.lines().last()?.parse::<u64>().ok()
    };
    let logs = await_answer(server, &format!("tasks/{id}/logs"), |it| seen(it) >= Some(size));
    seen(&logs).expect("a size")
}

/// Starts `down`, and returns once it waits for a task. The caller must keep the notices' pipe open
/// while `down` runs.
fn await_draining(down: &mut Command) -> (Child, impl Sized + use<>) {
    let mut down = down.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("it starts");
    let mut notices = BufReader::new(down.stderr.take().expect("a pipe")).lines();
    assert!(notices.any(|line| line.is_ok_and(|line| line.contains("waiting for 1 task"))));
    (down, notices)
}

/// The mounts and loop devices in the server's folder.
fn devices(server: &Server) -> Vec<String> {
    let blocks = fs::read_dir("/sys/block").expect("sysfs").flatten();
    let files =
        blocks.map(|it| it.path().join("loop/backing_file")).chain(["/proc/self/mounts".into()]);
    let tables: String = files.flat_map(fs::read_to_string).collect();
    let folder = server.setup.path("state").display().to_string();
    tables.lines().filter(|line| line.contains(&folder)).map(From::from).collect()
}

/// Every cgroup below the local host's own. With `depth` 0, that cgroup is included.
fn cgroups(host: &str, depth: usize) -> Vec<PathBuf> {
    let pattern = format!("*/{host}{}", if depth == 0 { "*" } else { "/*" });
    let found =
        Outcome::by(Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-path", &pattern]));
    found.stdout.lines().map(PathBuf::from).collect()
}

fn host_id(server: &Server) -> String {
    let record = fs::read(server.setup.path("state/site/run.json")).expect("the host's record");
    let record: Value = serde_json::from_slice(&record).expect("JSON");
    let name = record["id"].as_str().expect("an id").to_owned();
    assert!(!devices(server).is_empty() && !cgroups(&name, 1).is_empty());
    name
}

#[track_caller]
fn assert_nothing_is_left(server: &Server, host: &str, depth: usize) {
    // A loop device is detached a moment after its last user, which may be udev, closes it.
    poll(|| devices(server).is_empty().then_some(()));
    assert_eq!((devices(server), cgroups(host, depth)), (vec![], vec![]));
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn grow_and_attach_enlarge_a_running_tasks_filesystem() {
    let server = start("");
    let id = start_task(&server, "watch", WATCH);
    let first = await_seen(&server, &id, 1);
    let grown = server.post(&format!("/api/v1/tasks/{id}/disk/grow"), &json!({"delta": 1})).ok();
    assert_eq!(grown["shared"], true);
    let second = await_seen(&server, &id, first + GIB);
    let attached = run(&server, "disk attach 'wat*' 1GiB --json").json();
    let third = await_seen(&server, &id, second + GIB);
    let [grown, attached] = [grown, attached].map(|it| it["scratch_bytes"].as_u64().unwrap());
    assert!(grown <= second && grown + GIB <= attached && attached <= third, "{grown} {attached}");

    assert_eq!(each(&run(&server, "nodes --json").json()["nodes"], "scratch_bytes"), [attached]);
    run(&server, "why watch").prints(&["Has been running", "grew scratch", "attached"]);
    run(&server, "logs watch").prints(&[&format!("{second}\n")]);
    run(&server, "disk grow watch --by 17TiB").is_refused(&["max.size"]);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_cloud_that_cannot_enlarge_still_attaches() {
    let server = start("--set cloud.local.live_resize=false --set scratch.dedicated_from=100MiB");
    let id = start_task(&server, "watch", WATCH);
    let first = await_seen(&server, &id, 1);
    let ask = |operation, body| server.post(&format!("/api/v1/tasks/{id}/disk/{operation}"), &body);
    ask("grow", json!({"delta": "1GiB"})).is_refused(501, &["operation not supported", "attach"]);
    assert_eq!(ask("attach", json!({"size": "1"})).ok()["shared"], false);
    await_seen(&server, &id, first + GIB);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_preference_reaches_a_running_node_and_outlasts_a_restart() {
    let mut server = start("");
    let fill = r#"head -c 100M /dev/zero > "${TMPDIR:-/tmp}/file"; sync -f "${TMPDIR:-/tmp}"; "#;
    let id = start_task(&server, "fill", &format!("{fill}{WATCH}"));
    let first = await_seen(&server, &id, 1);
    assert_eq!(server.get("/api/v1/events?kind=disk-grown").ok()["events"], json!([]));
    let threshold = 0.9 * (100 << 20) as f64 / first as f64;
    let key = "cluster.instance.hdd.scale.threshold.ratio";
    run(&server, &format!("preferences set {key}={threshold:.3}")).prints(&[]);
    await_seen(&server, &id, first + first / 4);

    run(&server, "cancel fill").prints(&[]);
    server.await_state(&id, "CANCELED");
    server.restart();
    let id = start_task(&server, "again", &format!("{fill}{WATCH}"));
    await_seen(&server, &id, first + first / 4);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_pause_outlasts_a_restart_and_why_reports_it() {
    let mut server = start("");
    run(&server, "pause").prints(&[]);
    let id = server.create(&shell_task("loud", r"printf 'out\033[2J\n'; echo err >&2; exit 3"));
    server.restart();
    await_reason(&server, &id, "paused");
    // The device on which a server tests btrfs stays for as long as any program has it open.
    let devices = devices(&server);
    assert!(devices.iter().all(|it| it.contains("/trial")), "{devices:?}");
    run(&server, "resume").prints(&[]);
    server.await_state(&id, "EXECUTOR_ERROR");
    let story = run(&server, "why loud --json").json();
    assert_has(story["history"][0]["waited_for"].as_str().unwrap(), &["paused"]);
    run(&server, "why loud").prints(&["Ran for", "exited with status 3", "cost nothing"]);
    assert_eq!(run(&server, "logs loud").notes(&["err\n"]).stdout, "out\\u{1b}[2J\n");
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn why_reports_time_held_and_swap_used() {
    let _swap = sole_use_of_swap();
    let server = start("--set cloud.local.disk_delay=2s --set cluster.instance.swap.size=256MiB");
    // The task takes nearly all its scratch at once, since a slow writer would never be held.
    let line = "dd if=/dev/zero bs=170M count=3 of=/dev/null; blocks=$(stat -fc %b /tmp)
        fallocate -l $(($(stat -fc '%a * %S' /tmp) - 32 * 1024 * 1024)) /tmp/file || exit
        while [ $(stat -fc %b /tmp) = $blocks ]; do sleep 0.1; done";
    let mut task = shell_task("greedy", line);
    task["resources"]["ram_gb"] = 0.125.into();
    server.await_state(&server.create(&task), "COMPLETE");
    let story = run(&server, "why greedy --json").json();
    let attempt = &story["history"][0];
    assert!(story["attempts"] == 1 && attempt["held_seconds"].as_f64() > Some(0.0), "{story:#}");
    assert!(attempt["peak_swap_bytes"].as_u64() > Some(0), "{story:#}");
    run(&server, "why greedy").prints(&["It was held for", "of it in swap", "grew scratch"]);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn the_workflows_costs_add_up_to_the_whole_bill() {
    let server = start("--catalog priced.csv --max-nodes 1");
    let ids = ["dna", "dna", "rna"].map(|workflow| submit(&server, "step", workflow, 1));
    ids.iter().for_each(|id| drop(server.await_state(id, "COMPLETE")));
    run(&server, "down").prints(&[]);
    let bill = micros(&server.get("/api/v1/overview").ok()["cost"]);
    for (by, tasks) in [("workflow", 2), ("kind", 3), ("tag:workflow", 2), ("tag:absent", 3)] {
        let cost = run(&server, &format!("cost --by {by} --json")).json();
        let sum = |part| each(&cost["rows"], part).iter().map(micros).sum::<u64>();
        assert_eq!([sum("total"), sum("compute") + sum("disk") + sum("idle")], [bill; 2]);
        assert!(
            sum("compute") > 0 && each(&cost["rows"], "tasks").contains(&json!(tasks)),
            "{cost:#}"
        );
    }
    let own = micros(&run(&server, &format!("why {} --json", ids[2])).json()["cost"]["total"]);
    assert!(0 < own && own < bill);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn down_waits_for_a_task_until_it_is_told_not_to() {
    let mut server = start("");
    let id = start_task(&server, "watch", WATCH);
    let host = host_id(&server);
    let (draining, _notices) = await_draining(&mut command(&server, "down"));
    run(&server, "nodes").prints(&["draining"]);
    server.await_state(&id, "RUNNING");
    run(&server, "down --now").prints(&["Deleted 1 node and 1 volume"]);
    Outcome::from(draining.wait_with_output().unwrap()).prints(&["none is left"]);
    server.await_state(&id, "CANCELED");
    assert_nothing_is_left(&server, &host, 1);
    server.end(Signal::TERM);
    assert_nothing_is_left(&server, &host, 0);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn down_now_needs_no_server() {
    let mut server = start("");
    let id = start_task(&server, "watch", WATCH);
    let host = host_id(&server);
    server.end(Signal::KILL);
    run(&server, "down --now").prints(&["Deleted 1 node and 1 volume"]).notes(&["no server"]);
    assert_nothing_is_left(&server, &host, 0);
    server.restart();
    server.await_state(&id, "CANCELED");
    assert_eq!(server.get("/api/v1/overview").ok()["buying"], "down");
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn with_no_server_down_keeps_results_and_the_queue() {
    let mut server = start("--catalog priced.csv --max-nodes 1");
    let data = server.setup.path("data");
    let line = format!("echo 1; until [ -e {}/open ]; do sleep 0.05; done", data.display());
    let mut gated = shell_task("gated", &line);
    gated["inputs"] = json!([{"url": data, "path": data, "type": "DIRECTORY"}]);
    let running = server.create(&gated);
    await_seen(&server, &running, 1);
    let (host, waiting) = (host_id(&server), submit(&server, "next", "w", 2));
    await_reason(&server, &waiting, "limit of 1 node");
    server.end(Signal::KILL);
    let mut elsewhere = server.setup.snugfit();
    elsewhere.args(["down", "--state-dir", "../state"]).current_dir(&data);
    let (draining, _notices) = await_draining(&mut elsewhere);
    fs::write(data.join("open"), "").unwrap();
    Outcome::from(draining.wait_with_output().unwrap())
        .prints(&["none is left", "1 task will wait"]);
    assert_nothing_is_left(&server, &host, 0);
    server.restart();
    assert_eq!(server.await_state(&running, "COMPLETE")["logs"].as_array().unwrap().len(), 1);
    run(&server, "resume").prints(&[]);
    server.await_state(&waiting, "COMPLETE");
}
