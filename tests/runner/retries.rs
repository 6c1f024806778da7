//! What an attempt leaves among the outputs when another follows it, or when it is killed.

use std::{
    collections::BTreeMap,
    fs, mem,
    process::Child,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use percent_encoding::percent_decode_str;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    common::wait::wait_until,
    mock::isolate,
    servers::{Moto, Request, answer, content, gcs_and_azure_bench, listen, s3_bench},
    support::{Bench, Ended, staged},
};

/// Stages an attempt in, and creates its files. With an `earlier` attempt's report, it is a retry.
fn attempt(bench: &Bench, task: &Value, earlier: Option<&Value>, files: &[(&str, &str)]) {
    bench.give(task.clone());
    let mut job: Value = serde_json::from_str(&bench.read("job/job.json")).expect("a job");
    let stored = earlier.and_then(|it| it.get("stored")).cloned().unwrap_or(json!([]));
    job["retries"] = json!({"task": "7-abc", "is_retry": earlier.is_some(), "stored": stored, "follows_memory": true});
    bench.write("job/job.json", job.to_string());
    bench.stage("in").exited(0);
    files.iter().for_each(|(path, text)| bench.write(&staged(path), text));
}

fn start_stage_out(bench: &Bench) -> Child {
    bench.runner().args(["--stage", "out"]).spawn().expect("the runner starts")
}

fn end(bench: &Bench, runner: Child, signal: Signal) -> Ended {
    kill_process(Pid::from_child(&runner), signal).expect("a signal");
    bench.finish(runner)
}

#[test]
fn a_retry_removes_what_the_failed_attempt_stored_and_nothing_else() {
    let bench = Bench::new();
    bench.write("data/out/older", "older");
    let task = json!({"outputs": [
        {"path": "/out", "url": bench.path("data/out"), "type": "DIRECTORY"},
        {"path": "/w/*/*.txt", "path_prefix": "/w", "url": bench.path("data/matches")},
        {"path": "/rc", "url": bench.path("data/rc")},
    ]});
    let files = ["/out/part.1", "/out/d/e/%41", "/out/shared", "/w/a/1.txt", "/rc"];
    attempt(&bench, &task, None, &files.map(|path| (path, "half")));
    let failed = bench.stage("out-after-failure");
    // A failed attempt stores its outputs, because it may be the last.
    assert_eq!(bench.names("data/out"), ["d", "older", "part.1", "shared"]);
    bench.write("data/out/shared", "another task's");

    attempt(
        &bench,
        &task,
        Some(&failed.exited(0).report),
        &[("/out/whole", "whole"), ("/rc", "0")],
    );
    assert_eq!(bench.names("data"), ["out"]);
    bench.stage("out").exited(0);
    assert_eq!(bench.names("data"), ["out", "rc"]);
    assert_eq!(bench.names("data/out"), ["older", "shared", "whole"]);
}

#[test]
fn an_attempt_stores_nothing_only_if_a_retry_is_sure_to_follow() {
    for (shortage, ahead, is_stored) in [
        ("was_out_of_memory", json!({"follows_memory": true}), false),
        ("was_out_of_memory", json!({"follows_disk_up_to": u64::MAX}), true),
        ("was_out_of_disk", json!({"follows_disk_up_to": u64::MAX}), false),
        ("was_out_of_disk", json!({"follows_disk_up_to": 1, "follows_memory": true}), true),
    ] {
        let bench = Bench::new();
        bench.write("data/rc", "before");
        let task = json!({"outputs": [{"path": "/rc", "url": bench.path("data/rc")}]});
        attempt(&bench, &task, None, &[("/rc", "137")]);
        let mut job: Value = serde_json::from_str(&bench.read("job/job.json")).expect("a job");
        job["retries"] = ahead;
        bench.write("job/job.json", job.to_string());
        bench.write("job/report.json", json!({shortage: true}).to_string());
        bench.stage("out-after-failure").exited(0);
        assert_eq!(bench.read("data/rc"), if is_stored { "137" } else { "before" }, "{job}");
    }
}

#[test]
fn a_retry_finds_its_inputs_as_they_were() {
    let bench = Bench::new();
    ["data/script", "data/set/table"].iter().for_each(|name| bench.write(name, "first"));
    let files = ["script", "set"]
        .map(|it| json!({"path": format!("/{it}"), "url": bench.path("data").join(it)}));
    let task = json!({"inputs": files, "outputs": files});
    attempt(&bench, &task, None, &[("/set/table", "half"), ("/set/new", "half")]);
    let failed = bench.stage("out-after-failure");
    failed.exited(0).noted(&["`/set/table` does not replace the input"]);
    attempt(&bench, &task, Some(&failed.report), &[]);
    assert_eq!(["/script", "/set/table"].map(|it| bench.read(&staged(it))), ["first"; 2]);
    assert_eq!(bench.names(&staged("/set")), ["table"]);
    bench.write(&staged("/set/table"), "second");
    bench.stage("out").exited(0);
    assert_eq!(
        (bench.names("data/set").len(), bench.read("data/set/table").as_str()),
        (1, "second")
    );
}

#[test]
fn a_record_too_long_for_the_report_stays_for_the_retry() {
    let bench = Bench::new();
    let task =
        json!({"outputs": [{"path": "/out", "url": bench.path("data/out"), "type": "DIRECTORY"}]});
    attempt(&bench, &task, None, &[]);
    let deep = ["x".repeat(250).as_str(); 10].join("/");
    (0..110).for_each(|number| bench.write(&staged(&format!("/out/{deep}/{number}")), ""));
    let failed = bench.stage("out-after-failure");
    assert_eq!(failed.exited(0).noted(&["stays among the outputs"]).report["stored"], Value::Null);
    attempt(&bench, &task, Some(&failed.report), &[("/out/whole", "")]);
    bench.stage("out").exited(0);
    assert_eq!(bench.names("data/out"), ["whole"]);
}

#[test]
fn a_record_cannot_delete_anything_outside_the_outputs() {
    let bench = Bench::new();
    fs::create_dir(bench.path("data/other")).expect("a folder");
    let entry = |below: Value| json!({"output": 0, "below": below, "kind": "folder"});
    let record =
        [json!("../other"), json!("%2E%2E/other"), json!(bench.path("data/other"))].map(entry);
    bench.write("data/out/.snugfit-7-abc.record", json!(record).to_string());
    let task =
        json!({"outputs": [{"path": "/out", "url": bench.path("data/out"), "type": "DIRECTORY"}]});
    attempt(&bench, &task, Some(&Value::Null), &[]);
    assert_eq!((bench.names("data").len(), bench.names("data/out").len()), (2, 0));
}

#[test]
fn a_runner_that_is_killed_in_a_copy_leaves_no_part_of_it() {
    let bench = Bench::new();
    bench.stage_in(json!({"outputs": [{"path": "/x", "url": bench.path("data/x")}]})).exited(0);
    bench.write(&staged("/x"), vec![1; 128 << 20]);
    let runner = start_stage_out(&bench);
    let is_copy = |it: fs::DirEntry| {
        fs::read_link(it.path()).is_ok_and(|it| it.parent() == Some(&bench.path("data")))
    };
    let open = || fs::read_dir(format!("/proc/{}/fd", runner.id())).into_iter().flatten().flatten();
    wait_until("the copy to begin", || open().any(is_copy) || bench.path("data/x").exists());
    end(&bench, runner, Signal::KILL);
    assert!(bench.names("data").iter().all(|name| name == "x"), "{:?}", bench.names("data"));
}

#[test]
#[ignore = "needs root"]
fn a_stage_out_that_is_cut_short_is_undone_whole_and_has_not_stored_its_exit_code() {
    isolate();
    for ending in ["cancel", "clean-up", "lost"] {
        let bench = s3_bench(listen(|request| match request.line().starts_with("PUT") {
            true => answer("503 Busy", "", b""),
            false => answer("404 Not Found", "", b""),
        }));
        bench.write("data/out/result", "of an earlier run");
        let task = json!({"outputs": [
            {"path": "/w/rc", "url": bench.path("data/rc")},
            {"path": "/w/script", "url": bench.path("data/script"), "name": "commandScript"},
            {"path": "/out", "url": bench.path("data/out"), "type": "DIRECTORY"},
            {"path": "/slow", "url": "s3://box/slow"},
        ]});
        attempt(
            &bench,
            &task,
            None,
            &["/w/rc", "/out/result", "/out/d/new", "/slow"].map(|it| (it, "0")),
        );
        let runner = start_stage_out(&bench);
        wait_until("a refused upload", || bench.report()["notes"].to_string().contains("503"));
        assert_eq!(
            (bench.read("data/out/result").as_str(), bench.path("data/rc").exists()),
            ("0", false)
        );
        end(&bench, runner, if ending == "cancel" { Signal::TERM } else { Signal::KILL });
        match ending {
            "clean-up" => {
                fs::remove_file(bench.path("job/job.json")).expect("the job");
                assert_eq!(bench.stage("clean-up").status, Some(0));
            }
            "lost" => attempt(&bench, &task, Some(&Value::Null), &[]),
            _ => {}
        }
        assert_eq!(
            [bench.names("data"), bench.names("data/out")],
            [["out"], ["result"]],
            "{ending}"
        );
        assert_eq!(bench.read("data/out/result"), "of an earlier run");
    }
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn a_bucket_keeps_no_object_or_part_of_an_earlier_attempt() {
    let moto = Moto::start();
    let (is_refusing, has_refused) =
        (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    let flags = (Arc::clone(&is_refusing), Arc::clone(&has_refused));
    let bench = s3_bench(listen(move |request| {
        if flags.0.load(Relaxed) && request.line().contains("partNumber=2") {
            flags.1.store(true, Relaxed);
            return answer("503 Busy", "", b"");
        }
        request.forward_to_moto()
    }));
    moto.put("out/older", "older");
    let task = json!({"outputs": [{"path": "/out", "url": "s3://box/out", "type": "DIRECTORY"}]});
    let make = |earlier| {
        attempt(&bench, &task, earlier, &[("/out/a", "1"), ("/out/b", "1")]);
        fs::create_dir(bench.path(&staged("/out/c"))).expect("a folder");
        bench.write(&staged("/out/large"), content(9 << 20, 0));
    };
    for ending in ["cancel", "clean-up", "lost"] {
        make(None);
        has_refused.store(false, Relaxed);
        let runner = start_stage_out(&bench);
        wait_until("a refused part", || {
            has_refused.load(Relaxed) && moto.keys().contains(&"out/c/".to_owned())
        });
        assert_eq!(moto.uploads(), ["out/large"]);
        end(&bench, runner, if ending == "cancel" { Signal::TERM } else { Signal::KILL });
        match ending {
            "lost" => attempt(&bench, &task, Some(&Value::Null), &[]),
            _ => assert_eq!(bench.stage("clean-up").status, Some(0)),
        }
        assert_eq!(
            (moto.keys(), moto.uploads().len()),
            (vec!["out/older".to_owned()], 0),
            "{ending}"
        );
    }

    is_refusing.store(false, Relaxed);
    make(None);
    let failed = bench.stage("out-after-failure");
    assert_eq!(moto.keys(), ["out/a", "out/b", "out/c/", "out/large", "out/older"]);
    moto.put("out/b", "2");
    attempt(&bench, &task, Some(&failed.exited(0).report), &[("/out/whole", "1")]);
    bench.stage("out").exited(0);
    assert_eq!(moto.keys(), ["out/b", "out/older", "out/whole"]);
    assert_eq!(moto.get("out/b"), "2");
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn without_permission_to_delete_no_record_is_left_and_stale_outputs_fail_the_retry() {
    let moto = Moto::start();
    let bench = s3_bench(listen(|request| match request.line().starts_with("DELETE") {
        true => answer("403 Forbidden", "", b""),
        false => request.forward_to_moto(),
    }));
    let task = json!({"outputs": [{"path": "/out", "url": "s3://box/out", "type": "DIRECTORY"}]});
    attempt(&bench, &task, None, &[("/out/a", "half")]);
    let failed = bench.stage("out-after-failure");
    assert_eq!(moto.keys(), ["out/a"]);
    attempt(
        &bench,
        &task,
        Some(&failed.exited(0).noted(&["no record"]).report),
        &[("/out/a", "whole")],
    );
    bench.stage("out").exited(0);
    attempt(&bench, &task, Some(&failed.report), &[("/out/b", "whole")]);
    bench.stage("out").failed(&["an earlier attempt's `s3://box/out/a`", "403"]);
}

/// Each object's headers and content, by its name in the bucket.
type Objects = BTreeMap<String, (String, Vec<u8>)>;

/// As much of GCS and Azure Blob as a stage-out uses. Azure's first deletion is refused.
fn answer_as_a_store(objects: &mut Objects, is_busy: &mut bool, request: Request) -> Vec<u8> {
    let name_in = |line: &str| {
        let path = line.split([' ', '?']).nth(1).unwrap_or_default();
        percent_decode_str(path).decode_utf8_lossy().trim_start_matches("/box/").to_owned()
    };
    let (line, body) = (request.line(), String::from_utf8_lossy(&request.body));
    let mut remove =
        |line| objects.remove(&name_in(line)).map_or("404 Not Found", |_| "202 Accepted");
    match line.split(' ').next() {
        Some("DELETE") => answer(remove(line), "", b""),
        Some("POST") => {
            let inner = body.lines().find(|it| it.starts_with("DELETE")).expect("a deletion");
            let status = if mem::take(is_busy) { "503 Busy" } else { remove(inner) };
            let part = format!(
                "--b\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\nHTTP/1.1 {status}\r\n\r\n\r\n--b--\r\n"
            );
            answer("202 Accepted", "content-type: multipart/mixed; boundary=b\r\n", part.as_bytes())
        }
        Some("PUT") => {
            let marks = request.head.lines().filter(|it| it.contains("-meta-"));
            let headers: String = marks.flat_map(|it| [it, "\r\n"]).collect();
            let tag = format!("etag: \"{}\"\r\n", request.body.len());
            let (name, content) = match line {
                _ if line.contains("comp=blocklist") => {
                    (name_in(line), objects.remove("blocks").expect("blocks").1)
                }
                _ if line.contains("comp=block") => {
                    let earlier = objects.remove("blocks").unwrap_or_default().1;
                    ("blocks".to_owned(), [earlier, request.body].concat())
                }
                _ => (name_in(line), request.body),
            };
            objects.insert(name, (headers + &tag, content));
            answer("201 Created", &tag, b"")
        }
        _ => objects.get(&name_in(line)).map_or(
            answer("404 Not Found", "", b""),
            |(headers, content)| {
                answer(
                    "200 OK",
                    &format!("{headers}last-modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n"),
                    content,
                )
            },
        ),
    }
}

#[test]
#[ignore = "needs root"]
fn gcs_and_azure_keep_nothing_of_an_earlier_attempt() {
    isolate();
    for (url, size) in [("gs://box/out", 1), ("az://lab/box/out", 9 << 20)] {
        let state = Arc::new(Mutex::new((Objects::new(), true)));
        let shared = Arc::clone(&state);
        let bench = gcs_and_azure_bench(listen(move |request| {
            let (objects, is_busy) = &mut *shared.lock().expect("a lock");
            answer_as_a_store(objects, is_busy, request)
        }));
        let count = || state.lock().expect("a lock").0.len();
        let task = json!({"outputs": [{"path": "/out", "url": url, "type": "DIRECTORY"}]});
        attempt(&bench, &task, None, &[("/out/small", "1"), ("/out/large", &"x".repeat(size))]);
        fs::create_dir(bench.path(&staged("/out/empty"))).expect("a folder");
        let failed = bench.stage("out-after-failure");
        assert!(!failed.exited(0).report["notes"].to_string().contains("record"), "{failed:?}");
        assert_eq!(count(), 3);
        attempt(&bench, &task, Some(&failed.report), &[]);
        assert_eq!(count(), 0, "{url}");
    }
}

#[test]
fn after_an_ignored_failure_an_output_still_replaces_its_input() {
    let bench = Bench::new();
    bench.write("data/table", "first");
    let files = json!([{"path": "/table", "url": bench.path("data/table")}]);
    attempt(&bench, &json!({"inputs": files, "outputs": files}), None, &[("/table", "second")]);
    let log = |code| json!({"start_time": "2026-01-01T00:00:00Z", "stdout": "", "stderr": "", "exit_code": code});
    bench.write("job/report.json", json!({"executors": [log(1), log(0)]}).to_string());
    bench.stage("out-after-failure").exited(0);
    assert_eq!(bench.read("data/table"), "second");
}
