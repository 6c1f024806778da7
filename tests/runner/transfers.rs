//! Transfers that break, stall or are refused for a while.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    common::wait::wait_until,
    mock::isolate,
    servers::{Moto, answer, breaking, content, gcs_and_azure_bench, listen, s3_bench},
    support::{Bench, staged},
};

const MIB: usize = 1 << 20;
const TAG: &str = "etag: \"1\"\r\n";
const TIME: &str = "last-modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";

fn from(address: SocketAddr) -> Value {
    json!({"inputs": [{"path": "/x", "url": format!("http://{address}/x")}]})
}

fn fetched(bench: &Bench) -> Vec<u8> {
    fs::read(bench.path(&staged("/x"))).expect("the input")
}

#[test]
fn a_download_that_keeps_breaking_resumes_where_it_broke() {
    for headers in [TAG, TIME, "etag: W/\"1\"\r\n", ""] {
        let (bench, whole, asked) =
            (Bench::new(), content(8 * MIB, 0), Arc::new(AtomicUsize::new(0)));
        let (served, count) = (whole.clone(), Arc::clone(&asked));
        let address = listen(move |request| {
            count.fetch_add(1, Relaxed);
            breaking(&request, headers, &served, MIB)
        });
        bench.stage_in(from(address)).exited(0).noted(&["waiting for 127.0.0.1", "connection"]);
        assert!(fetched(&bench) == whole && asked.load(Relaxed) <= 9, "{headers}");
    }
}

#[test]
fn a_source_that_changes_midway_is_fetched_anew() {
    let later = "last-modified: Tue, 02 Jan 2024 00:00:00 GMT\r\n";
    for (old, new, size) in
        [(TAG, "etag: \"2\"\r\n", 9000), (TIME, later, 9000), ("", "", 9000), ("", "", 100)]
    {
        let (bench, asked) = (Bench::new(), AtomicUsize::new(0));
        let address = listen(move |request| match asked.fetch_add(1, Relaxed) {
            0 => breaking(&request, old, &content(9000, 0), 5000),
            _ => breaking(&request, new, &content(size, 1), size),
        });
        bench.stage_in(from(address)).exited(0);
        assert!(fetched(&bench) == content(size, 1), "{new}");
    }
}

#[test]
fn a_range_that_is_given_in_pieces_is_asked_for_to_its_end() {
    let (bench, whole) = (Bench::new(), content(9000, 0));
    let address = listen(move |request| match request.start() {
        None => breaking(&request, TAG, &whole, 3000),
        Some(start) => {
            let range = format!("{TAG}content-range: bytes {start}-{}/9000\r\n", start + 1999);
            answer("206 Partial Content", &range, &whole[start..start + 2000])
        }
    });
    bench.stage_in(from(address)).exited(0);
    assert!(fetched(&bench) == content(9000, 0));
}

#[test]
fn a_transient_refusal_is_retried_and_reported_and_the_wait_can_be_canceled() {
    let (bench, asked) = (Bench::new(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&asked);
    let address = listen(move |_| match count.fetch_add(1, Relaxed) {
        0 => answer("429 Too Many Requests", "retry-after: 1\r\n", b""),
        1 => Vec::new(),
        _ => answer("503 Busy", "", b""),
    });
    bench.give(from(address));
    let mut runner = bench.runner().args(["--stage", "in"]).spawn().expect("the runner starts");
    wait_until("five requests", || {
        asked.load(Relaxed) > 4 || runner.try_wait().expect("a child").is_some()
    });
    assert!(bench.report()["notes"].to_string().contains("503"), "{}", bench.report());
    kill_process(Pid::from_child(&runner), Signal::TERM).expect("a signal");
    bench.finish(runner).exited(143).noted(&["429", "connection failed", "for up to 10m"]);
}

#[test]
fn a_definite_refusal_is_not_repeated() {
    for status in ["400 Bad Request", "401 Unauthorized", "404 Not Found", "501 Not Implemented"] {
        let asked = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&asked);
        let address = listen(move |_| {
            count.fetch_add(1, Relaxed);
            answer(status, "", b"")
        });
        Bench::new().stage_in(from(address)).failed(&[status]);
        assert_eq!(asked.load(Relaxed), 1);
    }
}

#[test]
#[ignore = "waits for 30 seconds"]
fn a_server_that_goes_silent_is_asked_again() {
    let (bench, asked) = (Bench::new(), AtomicUsize::new(0));
    let address = listen(move |_| {
        // The first request is never answered.
        while asked.fetch_add(1, Relaxed) == 0 {
            thread::sleep(std::time::Duration::MAX);
        }
        answer("200 OK", "", b"whole")
    });
    bench.stage_in(from(address)).exited(0).noted(&["gone silent"]);
    assert_eq!(fetched(&bench), b"whole");
}

#[test]
#[ignore = "needs root"]
fn a_name_server_out_of_reach_is_waited_for() {
    isolate();
    let bench = Bench::new();
    bench.give(json!({"inputs": [{"path": "/x", "url": "http://data.invalid/x"}]}));
    let runner = bench.runner().args(["--stage", "in"]).spawn().expect("the runner starts");
    wait_until("a report", || !bench.report().is_null());
    kill_process(Pid::from_child(&runner), Signal::TERM).expect("a signal");
    bench.finish(runner).exited(143).noted(&["waiting for data.invalid", "lookup"]);
}

#[test]
#[ignore = "needs root"]
fn gcs_and_azure_are_resumed_and_waited_for() {
    isolate();
    for url in ["gs://box/x", "az://box/x"] {
        let (stored, asked) = (Arc::new(Mutex::new(Vec::new())), AtomicUsize::new(0));
        let store = Arc::clone(&stored);
        let bench =
            gcs_and_azure_bench(listen(move |request| match asked.fetch_add(1, Relaxed) % 2 {
                0 => answer("503 Busy", "", b""),
                _ if request.line().starts_with("GET") => {
                    breaking(&request, &[TAG, TIME].concat(), &content(9000, 0), 1000)
                }
                _ => {
                    *store.lock().expect("a lock") = request.body;
                    answer("200 OK", TAG, b"")
                }
            }));
        let file = |url| json!([{"path": "/x", "url": url}]);
        let task = json!({"inputs": file(url.to_owned()), "outputs": file(format!("{url}2"))});
        bench.stage_in(task).exited(0).noted(&[&format!("waiting for {}", &url[..8]), "503"]);
        bench.stage("out").exited(0);
        assert!(*stored.lock().expect("a lock") == content(9000, 0));
    }
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn every_request_to_s3_outlasts_a_refusal_and_a_lost_answer() {
    let moto = Moto::start();
    let tries = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let seen = Arc::clone(&tries);
    let bench = s3_bench(listen(move |mut request| {
        let name = format!("{} {:?}", request.line(), request.start());
        let number =
            *seen.lock().expect("a lock").entry(name).and_modify(|it| *it += 1).or_default();
        // Each page of a listing has one object.
        request.head = request.head.replacen("list-type=2", "list-type=2&max-keys=1", 1);
        let is_part = request.line().contains("partNumber");
        match number {
            0 if is_part => {
                answer("400 Bad Request", "", b"<Error><Code>RequestTimeout</Code></Error>")
            }
            0 => answer("503 Slow Down", "", b""),
            1 if is_part || !request.line().contains("upload") => {
                let mut whole = request.forward_to_moto();
                whole.truncate(if whole.len() > 8 * MIB { 6 * MIB } else { 0 });
                whole
            }
            _ => request.forward_to_moto(),
        }
    }));
    let folder = |path| json!([{"path": path, "url": "s3://box/run", "type": "DIRECTORY"}]);
    bench.stage_in(json!({"outputs": folder("/out")})).exited(0);
    let large = content(17_000_000, 0);
    bench.write(&staged("/out/large"), &large);
    bench.write(&staged("/out/small"), "small");
    bench.stage("out").exited(0).noted(&["waiting for s3://box", "503", "RequestTimeout"]);
    assert_eq!(
        (moto.keys(), moto.uploads().len()),
        (vec!["run/large".into(), "run/small".into()], 0)
    );

    bench.stage_in(json!({"inputs": folder("/in")})).exited(0);
    assert_eq!(bench.read(&staged("/in/small")), "small");
    assert!(fs::read(bench.path(&staged("/in/large"))).expect("a file") == large);
    // No request was repeated because another had failed.
    let tries = tries.lock().expect("a lock");
    assert!(tries.values().all(|&number| number <= 2), "{tries:#?}");
    assert!(tries.keys().any(|name| name.contains("continuation-token")), "{tries:#?}");
}
