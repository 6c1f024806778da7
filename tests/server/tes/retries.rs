//! What is among a task's outputs after more than one attempt, and transfers that are tried again.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::with;
use crate::{
    common::wait::poll,
    mock::isolate,
    support::{Server, Setup, shell_task},
};

const OPTIONS: &str = "--runtime host --allow-path data --set scale.batch_window=0s";

fn names(server: &Server) -> Vec<String> {
    let entries = fs::read_dir(server.setup.path("data/out")).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().display().to_string()).collect();
    names.sort();
    names
}

fn writing_a_folder(server: &Server, line: &str) -> Value {
    let output = json!({"path": "/out", "url": server.setup.path("data/out"), "type": "DIRECTORY"});
    with(shell_task("part", line), "outputs", json!([output]))
}

/// A task that writes `log`, takes `mib` of memory, and only then renames its first file.
fn hungry(server: &Server, mib: u32) -> Value {
    let take = format!("head -c {mib}M /dev/zero | tail -n 1 > /dev/null || exit 1");
    let line =
        format!("f=$(mktemp /out/part.XXXXXX); echo began > /out/log; {take}; mv $f /out/whole");
    writing_a_folder(server, &line)
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn only_the_last_attempt_leaves_outputs_whether_it_succeeds_or_fails() {
    let server = Server::start(&format!("{OPTIONS} --set task.retries=1"));
    let ended = server.await_state(&server.create(&hungry(&server, 300)), "COMPLETE");
    assert_eq!(ended["logs"][0]["metadata"]["attempts"], "2");
    assert_eq!(names(&server), ["log", "whole"]);

    fs::remove_dir_all(server.setup.path("data/out")).unwrap();
    // A task of the same kind would start with the memory that the first one needed.
    let larger = with(hungry(&server, 900), "name", json!("larger"));
    let ended = server.await_state(&server.create(&larger), "EXECUTOR_ERROR");
    assert_eq!(ended["logs"][0]["metadata"]["attempts"], "2");
    let names = names(&server);
    assert!(
        matches!(&names[..], [log, part] if log == "log" && part.starts_with("part.")),
        "{names:?}"
    );
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_keeper_that_is_killed_during_stage_out_leaves_nothing() {
    isolate();
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Setup::new(OPTIONS)
        .env("AWS_ENDPOINT_URL", format!("http://{}", store.local_addr().unwrap()))
        .env("AWS_ACCESS_KEY_ID", "testing")
        .env("AWS_SECRET_ACCESS_KEY", "a-secret-key")
        .start();
    let mut task = writing_a_folder(&server, "mktemp /out/part.XXXXXX; touch /slow");
    task["outputs"].as_array_mut().unwrap().push(json!({"path": "/slow", "url": "s3://box/slow"}));
    let id = server.create(&task);
    // The store leaves the first upload unanswered.
    let _unanswered = store.accept().unwrap();
    let first = poll(|| names(&server).into_iter().find(|it| it.starts_with("part.")));
    thread::spawn(move || {
        for mut stream in store.incoming().flatten() {
            let _ = stream.read(&mut [0; 8192]);
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\netag: \"1\"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            );
        }
    });
    let state = server.setup.path("state").display().to_string();
    let is_keeper = |line: String| line.starts_with("snugfit\0keep\0") && line.contains(&state);
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    let keeper =
        processes.find(|it| fs::read_to_string(it.path().join("cmdline")).is_ok_and(is_keeper));
    let keeper = keeper.unwrap().file_name().to_str().unwrap().parse().ok().and_then(Pid::from_raw);
    kill_process(keeper.unwrap(), Signal::KILL).unwrap();

    let ended = server.await_state(&id, "COMPLETE");
    assert_eq!(ended["logs"][0]["metadata"]["attempts"], "2");
    let names = names(&server);
    assert!(names.len() == 1 && names[0] != first.unwrap(), "{names:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_running_task_says_why_its_transfer_waits() {
    let (server, source) = (Server::on_host(), TcpListener::bind("127.0.0.1:0").unwrap());
    let input = json!({"path": "/x", "url": format!("http://{}/x", source.local_addr().unwrap())});
    thread::spawn(move || source.incoming().for_each(drop));
    let id = server.create(&with(shell_task("fetch", "true"), "inputs", json!([input])));
    let logs = || server.task(&id, "FULL")["logs"][0]["system_logs"].to_string();
    assert!(poll(|| logs().contains("waiting for 127.0.0.1").then_some(())).is_some());
    server.cancel(&id);
    server.await_state(&id, "CANCELED");
}
