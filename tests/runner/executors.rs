//! What must hold under every runtime.

use rustix::{
    fs::{StatVfsMountFlags, stat, statvfs},
    process::{Pid, Signal, kill_process},
};
use serde_json::json;

use crate::{
    common::wait::wait_until,
    support::{Bench, assert_has, is_running, shell},
};

pub(crate) fn conform_to_tes(bench: &Bench) {
    executors_share_volumes_and_streams(bench);
    exit_codes_are_true(bench);
    a_folder_at_its_own_path_is_used_in_place(bench);
    a_stop_ends_every_process(bench);
}

fn executors_share_volumes_and_streams(bench: &Bench) {
    bench.write("data/words", "b\na\n");
    let odd = "two\nlines, \"$(quoted)\" `as is`";
    let second = "cat /logs/sorted /shared/*; pwd; printf '%s|%s|%s' \"$PLAIN\" \"$ODD\" \"$AWS_KEY\"; \
                  echo top > /top; stat -c %d /tmp/. /shared/. . > '/a,b/devices'; seq 9999 >&2";
    let ended = bench.run(json!({
        "inputs": [{"path": "/in/words", "url": bench.path("data/words")}],
        "volumes": ["/shared"],
        "outputs": [
            {"path": "/top", "url": bench.path("data/top")},
            {"path": "/a,b/devices", "url": bench.path("data/devices")},
        ],
        "executors": [
            {"command": ["sh", "-c", "sort; echo c >&2; echo kept > /shared/x"],
             "stdin": "/in/words", "stdout": "/logs/sorted", "stderr": "/logs/sorted"},
            {"command": ["sh", "-c", second], "workdir": "/work/here", "env": {"PLAIN": " a=b", "ODD": odd}},
        ],
    }));
    // Two streams that pass through a runtime may arrive in either order.
    let sorted = ended.exited(0).stdout(0);
    assert!(["a\nb\nc\n", "c\na\nb\n"].contains(&sorted), "{sorted}");
    assert_eq!(ended.stdout(1), format!("{sorted}kept\n/work/here\n a=b|{odd}|"));
    let tail = ended.report["executors"][1]["stderr"].as_str().expect("a tail");
    assert!(tail.len() == 8192 && tail.ends_with("9998\n9999\n"), "{}", tail.len());
    assert_eq!(bench.read("data/top"), "top\n");
    let scratch = stat(bench.path("scratch")).expect("the scratch").st_dev;
    assert_eq!(bench.read("data/devices"), format!("{scratch}\n").repeat(3));
    assert!(bench.names("scratch").is_empty());
}

fn exit_codes_are_true(bench: &Bench) {
    let ignored = |command: &[&str]| json!({"command": command, "ignore_error": true});
    let ended = bench.run(json!({
        "outputs": [
            {"path": "/out/log", "url": bench.path("data/log")},
            {"path": "/never", "url": bench.path("data/never")},
        ],
        "executors": [
            ignored(&["sh", "-c", "exit 125"]),
            ignored(&["no-such-program"]),
            shell("echo why > /out/log; exit 1"),
            shell("true"),
        ],
    }));
    assert_eq!(
        ended.exited(1).noted(&["did not make the output `/never`"]).exit_codes(),
        [125, 127, 1]
    );
    assert_eq!(bench.read("data/log"), "why\n");
}

fn a_folder_at_its_own_path_is_used_in_place(bench: &Bench) {
    bench.write("data/store/job", "job");
    let store = bench.path("data/store");
    let line = format!(
        "cd {}; cp job result; chmod 4755 result; cat ../../secret/key ../words",
        store.display()
    );
    let inputs = json!([{"path": store, "url": store, "type": "DIRECTORY"}]);
    let ended = bench.run(json!({"inputs": inputs, "executors": [shell(&line)]}));
    assert_eq!(ended.exited(1).noted(&["in place"]).stdout(0), "");
    assert_eq!(bench.read("data/store/result"), "job");
    let is_harmless = statvfs(&store).expect("a disk").f_flag.contains(StatVfsMountFlags::NOSUID);
    let mode = stat(store.join("result")).expect("the result").st_mode & 0o7777;
    assert_eq!(mode, if is_harmless { 0o4755 } else { 0o755 });
}

fn a_stop_ends_every_process(bench: &Bench) {
    let mark = bench.path("mark").display().to_string();
    let line = format!("trap '' TERM; sh -c 'sleep 600; : {mark}' & echo started; wait");
    let outputs = json!([{"path": "/tmp", "url": bench.path("data/stopped"), "type": "DIRECTORY"}]);
    let runner = bench.start(json!({"outputs": outputs, "executors": [shell(&line)]}));
    bench.await_stdout("started");
    assert!(is_running(&mark));
    kill_process(Pid::from_child(&runner), Signal::TERM).expect("a runner");
    assert_has(bench.finish(runner).exited(143).stdout(0), &["started"]);
    wait_until("every process to end", || !is_running(&mark));
    assert!(!bench.path("data/stopped").exists());
}
