//! No path, link or wildcard leads out of the scratch and the allowed folders.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::fs::{CWD, Mode, RenameFlags, mkfifoat, renameat_with};
use serde_json::{Value, json};

use crate::support::{Bench, staged};

fn input(bench: &Bench, name: &str) -> Value {
    json!({"inputs": [{"path": "/in", "url": bench.path(name)}]})
}

#[test]
fn a_path_outside_the_allowed_folders_is_refused() {
    let bench = Bench::new();
    bench.write("data-other/key", "hush");
    bench.stage_in(input(&bench, "secret/key")).failed(&["outside", "--allow-path"]);
    bench.stage_in(input(&bench, "data-other/key")).failed(&["outside"]);
    bench.stage_in(input(&bench, "data/../secret/key")).failed(&["`..`"]);
    let url = format!("file://{}/%2e%2e/secret/key", bench.path("data").display());
    bench.stage_in(json!({"inputs": [{"path": "/in", "url": url}]})).failed(&["`..`"]);
    bench.stage_in(json!({"inputs": [{"path": "/../x", "content": "x"}]})).failed(&["`..`"]);
}

#[test]
fn an_input_cannot_be_or_hold_a_link_that_leads_out() {
    let bench = Bench::new();
    bench.link("data/file", bench.path("secret/key"));
    bench.link("data/set/folder", "../../secret");
    for name in ["data/file", "data/set/folder/key", "data/set"] {
        bench.stage_in(input(&bench, name)).failed(&["links are followed", "outside"]);
        assert!(!bench.path(&staged("/in")).is_file() && bench.names(&staged("/in")).is_empty());
    }
}

#[test]
fn the_servers_own_files_are_left_out_of_an_allowed_folder() {
    let mut bench = Bench::new();
    bench.write("data/state/token", "hush");
    bench.write("data/plain", "x");
    bench.settings["hidden_paths"] = json!([bench.path("data/state")]);
    bench.stage_in(input(&bench, "data/state/token")).failed(&["server's own"]);
    bench.stage_in(input(&bench, "data")).exited(0);
    assert_eq!(bench.names(&staged("/in")), ["plain"]);
}

#[test]
fn a_tasks_links_do_not_lead_to_this_machines_files() {
    let bench = Bench::new();
    let outputs = json!([
        {"path": "/out", "url": bench.path("data/folder"), "type": "DIRECTORY"},
        {"path": "/out/*/*", "path_prefix": "/out", "url": bench.path("data/matches")},
        {"path": "/out/absolute", "url": bench.path("data/file")},
    ]);
    bench.stage_in(json!({"outputs": outputs})).exited(0);
    bench.link(&staged("/out/absolute"), bench.path("secret/key"));
    bench.link(&staged("/out/relative"), "../../../../secret");
    assert_eq!(bench.read(&staged("/out/relative/key")), "hush");
    bench.link(&staged("/out/circle"), "circle");
    mkfifoat(CWD, bench.path(&staged("/out/pipe")), Mode::RWXU).expect("a FIFO");
    bench.stage("out").failed(&["/out/absolute"]).noted(&["/out/relative` is left out", "FIFO"]);
    assert_eq!(bench.names("data"), ["folder"]);
    assert!(bench.names("data/folder").is_empty());
}

#[test]
fn an_output_is_not_written_through_a_link() {
    let bench = Bench::new();
    bench.link("data/file", bench.path("secret/key"));
    bench.link("data/folder", bench.path("secret"));
    let to = |name| json!({"path": "/x", "url": bench.path(name)});
    let outputs = [to("data/file"), to("data/folder/key"), to("data/folder/new/key")];
    bench.stage_in(json!({"inputs": [{"path": "/x", "content": "x"}], "outputs": outputs}));
    bench.stage("out").failed(&["data/folder/key", "outside"]).noted(&["data/folder/new/key"]);
    assert_eq!(bench.names("secret"), ["key"]);
    assert_eq!([bench.read("secret/key"), bench.read("data/file")], ["hush", "x"]);
}

#[test]
fn stripping_a_prefix_cannot_leave_a_parent_component() {
    let bench = Bench::new();
    let outputs = json!([{"path": "/o/x*/k", "path_prefix": "/o/x", "url": bench.path("data")}]);
    bench.stage_in(json!({"outputs": outputs})).exited(0);
    bench.write(&staged("/o/x../k"), "x");
    bench.stage("out").failed(&["path_prefix"]);
    assert!(!bench.path("k").exists());
}

#[test]
fn a_folder_that_keeps_turning_into_a_link_leaks_no_file() {
    let bench = Bench::new();
    bench.write("data/folder/key", "plain");
    bench.link("data/link", bench.path("secret"));
    let is_done = AtomicBool::new(false);
    let copies: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            let (folder, link) = (bench.path("data/folder"), bench.path("data/link"));
            while !is_done.load(Ordering::Relaxed) {
                renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).expect("a swap");
            }
        });
        let copy = |_| {
            bench.stage_in(input(&bench, "data/folder/key"));
            fs::read_to_string(bench.path(&staged("/in"))).unwrap_or_default()
        };
        let copies = (0..40).map(copy).collect();
        is_done.store(true, Ordering::Relaxed);
        copies
    });
    assert!(copies.iter().all(|copy| copy.is_empty() || copy == "plain"), "{copies:?}");
}
