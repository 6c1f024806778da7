//! A state folder on a small ext4, which something else fills to the last byte.

use std::{fs::File, io::Write, path::PathBuf, process::Command};

use super::*;
use crate::support::{TASKS, assert_has};

/// A mounted filesystem. Dropping it unmounts it, which also detaches its loop device.
struct Disk(PathBuf);

impl Disk {
    fn under_state_of(setup: &Setup) -> Self {
        let script = "truncate -s 128M disk; mkfs.ext4 -q -m 0 disk; mkdir state; \
            mount -o loop disk state";
        let made = Command::new("sh").args(["-ec", script]).current_dir(setup.path("")).status();
        assert!(made.expect("a shell").success());
        Self(setup.path("state"))
    }

    fn fill(&self) {
        let filler = File::options().create(true).append(true).open(self.0.join("filler"));
        let mut filler = filler.expect("a file");
        // A sync frees the blocks that the filesystem had reserved.
        for size in [1 << 20, 1 << 10, 1 << 10] {
            while filler.write_all(&vec![1; size]).is_ok() {}
            let _ = filler.sync_all();
        }
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).expect("the filler");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Creates tasks until one is refused, and returns the names and ids of the others.
fn create_until_refused(server: &Server) -> Vec<(String, String)> {
    let mut created = Vec::new();
    for name in (0..100).map(|number| format!("squeezed-{number}")) {
        let reply = server.post(TASKS, &counted(&server.setup, &name, "true"));
        if reply.status != 200 {
            assert!(reply.status >= 500 && reply.text.contains("is full"), "{reply:?}");
            return created;
        }
        created.push((name, reply.ok()["id"].as_str().expect("an id").to_owned()));
    }
    panic!("a full disk took every task");
}

/// Whether the server serves or refuses depends on whether its start frees a block.
fn assert_serves_or_says_why_not(setup: &Setup) {
    let log = File::create(setup.path("start.log")).expect("a file");
    let said = || fs::read_to_string(setup.path("start.log")).expect("a log");
    fs::rename(setup.path("state/url"), setup.path("state/old")).expect("the last server's URL");
    let mut child = setup.serve().stderr(log).spawn().expect("snugfit starts");
    let is_serving = || setup.path("state/url").exists();
    wait_until("a start", || is_serving() || child.try_wait().expect("a child").is_some());
    let status = child.kill().and_then(|()| child.wait()).expect("a child");
    let names_the_cause = ["is full", "No space left"].iter().any(|it| said().contains(it));
    assert!(status.code().is_none() || status.code() == Some(2) && names_the_cause, "{}", said());
}

fn survive_full_disk(setup: Setup, is_killed: bool) {
    let disk = Disk::under_state_of(&setup);
    let mut server = setup.start();
    let ends = server.begin("ends", "await full; touch ended; exit 7");
    let mut others = vec![("stays".to_owned(), server.begin("stays", "await room"))];
    let mut waits = counted(&server.setup, "waits", "true");
    waits["resources"]["cpu_cores"] = json!(2);
    others.push(("waits".to_owned(), server.create(&waits)));

    disk.fill();
    others.extend(create_until_refused(&server));
    server.setup.touch("full");
    server.setup.await_file("ended");
    assert_eq!(server.task(&others[0].1, "MINIMAL")["state"], "RUNNING");
    if is_killed {
        server.kill();
        disk.fill();
        assert_serves_or_says_why_not(&server.setup);
    }
    disk.make_room();
    if is_killed {
        server.restart();
    }

    server.setup.touch("room");
    let after = counted(&server.setup, "after", "true");
    let id = poll(|| Some(server.post(TASKS, &after)).filter(|it| it.status == 200));
    others.push((
        "after".to_owned(),
        id.expect("room").ok()["id"].as_str().expect("an id").to_owned(),
    ));
    let failed = server.await_state(&ends, "EXECUTOR_ERROR");
    assert_eq!(failed["logs"][0]["logs"][0]["exit_code"], 7, "{failed:#}");
    let mut names = vec!["ends".to_owned()];
    for (name, id) in others {
        server.await_state(&id, "COMPLETE");
        names.push(name);
    }
    names.sort();
    assert_eq!(server.setup.executions(), names);
    server.stop_and_assert_nothing_is_left();
    let database = rusqlite::Connection::open(server.setup.path("state/snugfit.db"));
    let verdict =
        database.and_then(|it| it.query_row("PRAGMA integrity_check", [], |row| row.get(0)));
    assert_eq!(verdict, Ok("ok".to_owned()));
    drop(disk);
}

#[test]
#[ignore = "needs root, e2fsprogs and bubblewrap"]
fn a_full_disk_refuses_new_tasks_and_all_goes_on_once_there_is_room() {
    survive_full_disk(plain("--max-nodes 1"), false);
}

#[test]
#[ignore = "needs root, e2fsprogs and bubblewrap"]
fn a_full_disk_that_also_holds_volumes_refuses_new_tasks_until_there_is_room() {
    survive_full_disk(isolated("--max-nodes 1"), false);
}

#[test]
#[ignore = "needs root, e2fsprogs and bubblewrap"]
fn a_server_that_is_killed_on_a_full_disk_loses_nothing() {
    survive_full_disk(plain("--max-nodes 1"), true);
}

#[test]
#[ignore = "needs root, e2fsprogs and bubblewrap"]
fn a_task_that_would_fill_the_disk_fails_alone() {
    let setup = plain("--max-nodes 1");
    let _disk = Disk::under_state_of(&setup);
    let mut server = setup.start();
    let quiet = server.begin("quiet", "await go");
    // Time is the input here: the sleep sets the rate of writing.
    let writer =
        server.begin("writer", "while :; do head -c 1M /dev/zero; sleep 0.02; done > /tmp/big");
    assert_has(&server.await_state(&writer, "EXECUTOR_ERROR").to_string(), &["nearly full"]);
    server.setup.touch("go");
    server.await_state(&quiet, "COMPLETE");
    server.await_state(&server.begin("after", "true"), "COMPLETE");
    server.stop_and_assert_nothing_is_left();
}
