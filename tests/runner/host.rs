//! The runtime `host`.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::json;

use crate::{
    executors::conform_to_tes,
    support::{Bench, IMAGE, is_running, shell},
};

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_conforms_to_tes() {
    let mut bench = Bench::new();
    bench.environment.push(("AWS_KEY", "hush".into()));
    conform_to_tes(&bench);
}

#[test]
#[ignore = "needs bubblewrap"]
fn programs_are_those_on_the_path_and_the_image_is_said_to_be_unused() {
    let mut bench = Bench::new();
    bench.write("venv/pyvenv.cfg", "shown ");
    bench.write("venv/state/token", "hush");
    bench.write("venv/bin/tool", "#!/bin/sh\ncd ${0%/*}/..; cat pyvenv.cfg state/token; touch new");
    fs::set_permissions(bench.path("venv/bin/tool"), Permissions::from_mode(0o755))
        .expect("a tool");
    let path = env::join_paths([bench.path("venv/bin"), "/usr/bin".into(), "/bin".into()]);
    bench.environment.push(("PATH", path.expect("a PATH")));
    bench.settings["hidden_paths"] = json!([bench.path("venv/state")]);
    let ended = bench.run(json!({"executors": [{"command": ["tool"]}]}));
    assert_eq!(ended.exited(1).noted(&[IMAGE, "is not used"]).stdout(0), "shown ");
    assert!(!bench.path("venv/new").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_has_no_privileges_and_sees_no_secrets() {
    let bench = Bench::new();
    let private = ["secret/key", "job/job.json"].map(|name| bench.path(name).display().to_string());
    let line = format!(
        "test -s /etc/shadow && echo shadow; cat {}; grep CapEff /proc/self/status",
        private.join(" ")
    );
    let ended = bench.run(json!({"executors": [shell(&line)]}));
    assert_eq!(ended.exited(0).stdout(0), "CapEff:\t0000000000000000\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_kernels_settings_can_be_read_and_not_changed() {
    let line = "cat /proc/sys/kernel/ostype; ! test -w /proc/sys/kernel/core_pattern";
    let ended = Bench::new().run(json!({"executors": [shell(line)]}));
    assert_eq!(ended.exited(0).stdout(0), "Linux\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_tasks_paths_may_be_inside_the_machines_folders() {
    let bench = Bench::new();
    let ended = bench.run(json!({
        "inputs": [{"path": "/usr/snugfit-in", "content": "x"}],
        "outputs": [{"path": "/usr/local/snugfit/out", "url": bench.path("data/out")}],
        "executors": [{"command": ["cp", "/usr/snugfit-in", "/usr/local/snugfit/out"]}],
    }));
    ended.exited(0);
    assert_eq!(bench.read("data/out"), "x");
    assert!(!fs::exists("/usr/local/snugfit").expect("an answer"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_that_an_executor_leaves_acts_outside() {
    let mut bench = Bench::new();
    bench.write("shown/deep/file", "");
    bench.settings["host_paths"] = json!([bench.path("shown/deep")]);
    let (shown, secret) = (bench.path("shown"), bench.path("secret"));
    let (shown, secret) = (shown.display(), secret.display());
    let line = format!(
        "sh -c 'sleep 600; : {secret}' & mv {shown} /tmp/moved && ln -s /oldroot{secret} {shown}"
    );
    let ended = bench.run(json!({"executors": [shell(&line), shell("true")]}));
    assert_eq!(ended.failed(&["executors[1]", "shown/deep"]).exit_codes(), [0]);
    assert_eq!(bench.names("secret"), ["key"]);
    assert!(!is_running(&format!(": {secret}")));
}

#[test]
#[ignore = "needs bubblewrap, root and user namespaces"]
fn the_host_runtime_needs_no_root() {
    let bench = Bench::new();
    bench.give(json!({
        "inputs": [{"path": "/in/x", "content": "user "}],
        "outputs": [{"path": "/out/x", "url": bench.path("data/x")}],
        "executors": [shell("(cat /in/x; id -u) > /out/x; mkdir -p /a/b; chmod 0 /a")],
    }));
    bench.give_to_nobody();
    bench.run_without_root().exited(0);
    assert_eq!(bench.read("data/x"), "user 65534\n");
    assert!(bench.names("scratch").is_empty());
}
