//! What a TES client can count on, whatever the engine.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::PathBuf,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::{load, wait::poll},
    support::{Server, TASKS, assert_has, has_ended},
};

/// The image needs only a shell and the usual tools.
pub(crate) const IMAGE: &str = "localhost/busybox:1";

/// The server must allow its folder `data`, which nodes must see at the same path. The server is
/// left paused, with no node. A cluster takes long to start, so the cases share one server and
/// overlap.
pub(crate) fn check(server: &mut Server) {
    let cases =
        [files_and_streams, failing_executor, missing_input, no_fit, cancel, own_cpus, consumption];
    let assertions = cases.map(|case| case(server));
    assertions.into_iter().for_each(|assert_outcome| assert_outcome(server));
    restart(server);
    go_down(server);
}

/// Waits for a case's tasks, and asserts what became of them.
type Assertions = Box<dyn FnOnce(&Server)>;

/// The task's cpus are `task.default.cpus`, so that a server can have many tasks share a small
/// node.
pub(crate) fn task(name: &str, lines: &[&str]) -> Value {
    let executor = |line| json!({"image": IMAGE, "command": ["sh", "-c", line]});
    json!({
        "name": name,
        "resources": {"ram_gb": 0.125, "disk_gb": 0.125},
        "executors": lines.iter().map(executor).collect::<Vec<_>>(),
    })
}

fn files_and_streams(server: &Server) -> Assertions {
    let data = server.setup.path("data");
    let url = |name: &str| format!("file://{}", data.join(name).display());
    fs::write(data.join("words"), "stored\n").expect("an input");
    let first = r#"cat /in/words /in/more - > /work/all; echo "$ODD in $PWD"; echo aside >&2"#;
    let mut task = task("files", &[first, "exit 7", "tr a-z A-Z < /work/all"]);
    task["inputs"] = json!([
        {"path": "/in/words", "url": url("words")},
        {"path": "/in/more", "content": "inline\n"},
        {"path": "/in/piped", "content": "piped\n"},
    ]);
    task["volumes"] = json!(["/work"]);
    task["outputs"] = json!([{"path": "/out/loud", "url": url("loud")}]);
    let executors = &mut task["executors"];
    executors[0]["stdin"] = json!("/in/piped");
    executors[0]["workdir"] = json!("/work");
    executors[0]["env"] = json!({"ODD": "it's $(HOME) $$ \"so\""});
    executors[1]["ignore_error"] = json!(true);
    executors[2]["stdout"] = json!("/out/loud");
    let id = server.create(&task);
    Box::new(move |server| {
        let attempt = only_attempt(&server.await_state(&id, "COMPLETE"));
        let loud = fs::read_to_string(server.setup.path("data/loud")).expect("an output");
        assert_eq!(loud, "STORED\nINLINE\nPIPED\n");
        assert_eq!(exit_codes(&attempt), [0, 7, 0]);
        assert_eq!(attempt["logs"][0]["stdout"], "it's $(HOME) $$ \"so\" in /work\n");
        assert_eq!(attempt["logs"][0]["stderr"], "aside\n");
        assert_eq!(attempt["outputs"][0]["size_bytes"], "20");
    })
}

fn own_cpus(server: &Server) -> Assertions {
    let line = "echo $OMP_NUM_THREADS $GOMAXPROCS $(grep -c ^processor /proc/cpuinfo)";
    let mut task = task("counts", &[line]);
    task["executors"][0]["env"] = json!({"GOMAXPROCS": "9"});
    let id = server.create(&task);
    Box::new(move |server| {
        let attempt = only_attempt(&server.await_state(&id, "COMPLETE"));
        assert_eq!(attempt["logs"][0]["stdout"], "1 9 1\n");
    })
}

fn consumption(server: &Server) -> Assertions {
    let mut busy = task("busy", &[load::COMPUTE, &format!("cd /work && {}", load::WRITE_AND_READ)]);
    busy["volumes"] = json!(["/work"]);
    let ids = [busy, task("sleeps", &[load::SLEEP])].map(|task| server.create(&task));
    Box::new(move |server| {
        let [busy, idle] = ids.map(|id| only_attempt(&server.await_state(&id, "COMPLETE")));
        load::assert_consumed(&busy["metadata"], 1.0, 16.0, 32.0);
        load::assert_idle(&idle["metadata"]);
    })
}

fn failing_executor(server: &Server) -> Assertions {
    let id = server.create(&task("fails", &["echo sorry >&2; exit 3", "true"]));
    Box::new(move |server| {
        let attempt = only_attempt(&server.await_state(&id, "EXECUTOR_ERROR"));
        assert_eq!(exit_codes(&attempt), [3]);
        assert_eq!(attempt["logs"][0]["stderr"], "sorry\n");
    })
}

fn missing_input(server: &Server) -> Assertions {
    let mut task = task("lacks", &["true"]);
    let url = format!("file://{}", server.setup.path("data/absent").display());
    task["inputs"] = json!([{"path": "/in/absent", "url": url}]);
    let id = server.create(&task);
    Box::new(move |server| {
        let attempt = only_attempt(&server.await_state(&id, "SYSTEM_ERROR"));
        assert_has(&attempt["system_logs"].to_string(), &["cannot fetch", "data/absent"]);
        assert_eq!(exit_codes(&attempt), [0; 0]);
    })
}

fn no_fit(server: &Server) -> Assertions {
    let mut task = task("huge", &["true"]);
    task["resources"]["ram_gb"] = json!(900_000);
    let id = server.create(&task);
    Box::new(move |server| {
        let task = server.await_state(&id, "SYSTEM_ERROR");
        assert_has(&task["logs"].to_string(), &["memory", "878.91 TiB"]);
    })
}

fn cancel(server: &Server) -> Assertions {
    let gated = Gated::create(server, "canceled");
    Box::new(move |server| {
        gated.await_file("starts");
        server.cancel(&gated.id);
        server.await_state(&gated.id, "CANCELED");
    })
}

/// One task ends while there is no server, one outlasts that, and one has only just been accepted.
fn restart(server: &mut Server) {
    let [early, late] = ["early", "late"].map(|name| Gated::create(server, name));
    for task in [&early, &late] {
        task.await_file("starts");
    }
    let fresh = Gated::create(server, "fresh");
    server.end(Signal::KILL);
    early.open();
    early.await_file("ends");
    server.restart();
    server.await_state(&early.id, "COMPLETE");
    server.await_state(&late.id, "RUNNING");
    late.open();
    fresh.open();
    for task in [early, late, fresh] {
        let attempt = only_attempt(&server.await_state(&task.id, "COMPLETE"));
        assert_eq!(attempt["logs"][0]["stdout"], "before\nafter\n");
        assert!(attempt["metadata"]["cpu_seconds"].is_string(), "{attempt:#}");
        assert_eq!([task.await_file("starts"), task.await_file("ends")], ["once\n"; 2]);
    }
}

/// Ends two running tasks whose agent has stopped answering, one by success and one by a cancel.
pub(crate) fn end_without_an_agent(server: &Server, succeeding: &Gated, canceled: &Gated) {
    succeeding.open();
    server.cancel(&canceled.id);
    server.await_state(&canceled.id, "CANCELED");
    let attempt = only_attempt(&server.await_state(&succeeding.id, "COMPLETE"));
    assert_has(&attempt["system_logs"].to_string(), &["agent did not answer"]);
    assert_eq!(succeeding.await_file("ends"), "once\n");
}

/// Asserts that every node and volume goes once nothing runs.
pub(crate) fn go_down(server: &Server) {
    server.post("/api/v1/down", &json!({})).ok();
    await_empty_fleet(server);
    assert_eq!(server.get(&format!("{TASKS}?state=RUNNING")).ok()["tasks"], json!([]));
}

pub(crate) fn await_empty_fleet(server: &Server) {
    let is_empty = |overview: &Value| overview["nodes"] == 0 && overview["volumes"] == 0;
    let emptied = poll(|| Some(server.get("/api/v1/overview").ok()).filter(is_empty));
    assert!(emptied.is_some(), "{}", server.get("/api/v1/nodes").text);
}

/// Waits until `snugfit why` has these words for the task.
#[track_caller]
pub(crate) fn await_reason(server: &Server, id: &str, words: &str) {
    let why = || server.get(&format!("/api/v1/tasks/{id}/why")).text;
    poll(|| (why().contains(words) || has_ended(&server.task(id, "MINIMAL"))).then_some(()));
    assert_has(&why(), &[words]);
}

#[track_caller]
pub(crate) fn only_attempt(task: &Value) -> Value {
    assert_eq!(task["logs"][0]["metadata"]["attempts"], "1", "{task:#}");
    task["logs"][0].clone()
}

fn exit_codes(attempt: &Value) -> Vec<i64> {
    let executors = attempt["logs"].as_array().into_iter().flatten();
    executors.filter_map(|log| log["exit_code"].as_i64()).collect()
}

/// A task that notes its start and its end in a folder of its own, and waits in between.
pub(crate) struct Gated {
    pub id: String,
    folder: PathBuf,
}

impl Gated {
    pub(crate) fn create(server: &Server, name: &str) -> Self {
        Self::asking(server, name, &task(name, &[])["resources"])
    }

    pub(crate) fn asking(server: &Server, name: &str, resources: &Value) -> Self {
        let folder = server.setup.path("data").join(name);
        fs::create_dir(&folder).expect("a folder");
        let owner = fs::metadata(server.setup.path("data")).expect("a folder").uid();
        chown(&folder, Some(owner), None).expect("a folder of the server's user");
        let line = format!(
            "cd {}; echo before; echo once >> starts; until [ -e open ]; do sleep 0.2; done; \
             echo after; echo once >> ends",
            folder.display()
        );
        let mut task = task(name, &[&line]);
        task["resources"] = resources.clone();
        let url = format!("file://{}", folder.display());
        task["inputs"] = json!([{"path": folder, "url": url, "type": "DIRECTORY"}]);
        Self { id: server.create(&task), folder }
    }

    pub(crate) fn open(&self) {
        fs::write(self.folder.join("open"), "").expect("a file");
    }

    pub(crate) fn has_started(&self) -> bool {
        self.folder.join("starts").exists()
    }

    #[track_caller]
    pub(crate) fn await_file(&self, name: &str) -> String {
        let file = self.folder.join(name);
        let text = poll(|| fs::read_to_string(&file).ok().filter(|it| !it.is_empty()));
        text.unwrap_or_else(|| panic!("{} was never written", file.display()))
    }
}
