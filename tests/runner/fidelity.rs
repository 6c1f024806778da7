//! What staging keeps besides content: times, holes and empty folders.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::{
    mock::isolate,
    servers::{Moto, answer, gcs_and_azure_bench, listen, s3_bench},
    support::{Bench, assert_has, staged},
};

const NEW_YEAR: i64 = 1_704_067_200;

fn dated(day: &str) -> String {
    format!("etag: \"1\"\r\nlast-modified: {day} Jan 2024 00:00:00 GMT\r\n")
}

fn check_times(bench: &Bench, folder: &str) {
    let inputs = ["s.bam.bai", "s.bam"]
        .map(|name| json!({"path": format!("/{name}"), "url": format!("{folder}/{name}")}));
    bench.stage_in(json!({"inputs": inputs})).exited(0);
    let time = |path| bench.path(&staged(path)).metadata().expect("a file").mtime() - NEW_YEAR;
    assert_eq!(["/s.bam", "/s.bam.bai"].map(time), [0, 86_400], "{folder}");
}

fn server_with_dates() -> std::net::SocketAddr {
    listen(|request| {
        let day = if request.line().contains("bai") { "Tue, 02" } else { "Mon, 01" };
        answer("200 OK", &dated(day), b"x")
    })
}

#[test]
fn a_download_has_its_sources_time() {
    check_times(&Bench::new(), &format!("http://{}", server_with_dates()));
}

#[test]
#[ignore = "needs root"]
fn an_object_keeps_its_time() {
    isolate();
    check_times(&s3_bench(server_with_dates()), "s3://box");
    check_times(&gcs_and_azure_bench(server_with_dates()), "gs://box");
    check_times(&gcs_and_azure_bench(server_with_dates()), "az://box");
}

#[test]
fn downloads_with_no_modification_time_all_get_the_same_one() {
    let (bench, address) = (Bench::new(), listen(|_| answer("200 OK", "", b"x")));
    let inputs =
        ["/i", "/deep/s"].map(|it| json!({"path": it, "url": format!("http://{address}")}));
    bench.stage_in(json!({"inputs": inputs})).exited(0);
    let time = |path| bench.path(&staged(path)).metadata().and_then(|it| it.modified());
    assert_eq!(time("/i").expect("a time"), time("/deep/s").expect("a time"));
}

#[test]
#[ignore = "needs root"]
fn an_index_is_uploaded_only_once_its_file_is_stored() {
    isolate();
    let stored = Arc::new(Mutex::new(Vec::new()));
    let store = Arc::clone(&stored);
    let bench = s3_bench(listen(move |request| {
        let mut stored = store.lock().expect("a lock");
        stored.push(request.line().to_owned());
        answer(if stored.len() == 1 { "503 Busy" } else { "200 OK" }, "etag: \"1\"\r\n", b"")
    }));
    let outputs =
        ["/s.bai", "/s.bam"].map(|it| json!({"path": it, "url": format!("s3://box{it}")}));
    bench.stage_in(json!({"outputs": outputs})).exited(0);
    for (path, age) in [("/s.bam", 2), ("/s.bai", 1)] {
        let file = File::create(bench.path(&staged(path))).expect("a file");
        file.set_modified(SystemTime::now() - Duration::from_secs(age)).expect("a time");
    }
    bench.stage("out").exited(0);
    let expected = ["bam", "bam", "bai"].map(|ending| format!("PUT /box/s.{ending} HTTP/1.1"));
    assert_eq!(*stored.lock().expect("a lock"), expected);
}

#[test]
fn holes_are_kept_on_the_way_in_and_out() {
    let (bench, size) = (Bench::new(), 32 << 20);
    let file = File::create(bench.path("data/sparse")).expect("a file");
    file.set_len(size).and_then(|()| file.write_all_at(b"middle", size / 2)).expect("a write");
    let whole = fs::read(bench.path("data/sparse")).expect("a file");
    let served = answer("200 OK", "", &whole);
    let address = listen(move |_| served.clone());
    let inputs = json!([
        {"path": "/copied", "url": bench.path("data/sparse")},
        {"path": "/fetched", "url": format!("http://{address}")},
    ]);
    let outputs = json!([{"path": "/copied", "url": bench.path("data/out")}]);
    bench.stage_in(json!({"inputs": inputs, "outputs": outputs})).exited(0);
    assert_eq!(bench.stage("out").exited(0).report["outputs"][0]["size"], size);
    for path in [&staged("/copied"), &staged("/fetched"), "data/out"].map(|it| bench.path(it)) {
        assert!(path.metadata().expect("a file").blocks() * 512 < size / 16, "{path:?}");
        assert!(fs::read(&path).expect("a file") == whole, "{path:?}");
    }
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn empty_folders_go_to_s3_as_markers_and_come_back() {
    let moto = Moto::start();
    let bench = moto.bench();
    let folders = |file_type| {
        ["/empty", "/full"]
            .map(|it| json!({"path": it, "url": format!("s3://box{it}"), "type": file_type}))
    };
    bench.stage_in(json!({"outputs": folders("DIRECTORY")})).exited(0);
    bench.write(&staged("/full/a/file"), "x");
    fs::create_dir_all(bench.path(&staged("/full/b/none"))).expect("a folder");
    bench.stage("out").exited(0);
    assert_eq!(moto.keys(), ["empty/", "full/a/file", "full/b/none/"]);
    bench.stage_in(json!({"inputs": folders("FILE")})).exited(0);
    assert!(["/empty", "/full/b/none"].iter().all(|it| bench.path(&staged(it)).is_dir()));
}

#[test]
#[ignore = "needs root"]
fn gcs_and_azure_have_their_own_markers() {
    isolate();
    let heads = Arc::new(Mutex::new(String::new()));
    let seen = Arc::clone(&heads);
    let bench = gcs_and_azure_bench(listen(move |request| {
        seen.lock().expect("a lock").push_str(&request.head);
        match request.line().contains("comp=list") {
            true => answer("200 OK", "", b"<EnumerationResults><Blobs/></EnumerationResults>"),
            false => {
                answer("200 OK", &(dated("Mon, 01") + "x-ms-meta-hdi_isfolder: true\r\n"), b"")
            }
        }
    }));
    let outputs = ["gs://box/g", "az://box/a"].map(|it| json!({"path": "/in", "url": it}));
    let inputs = json!([{"path": "/in", "url": "az://box/folder"}]);
    bench.stage_in(json!({"inputs": inputs, "outputs": outputs})).exited(0);
    bench.stage("out").exited(0);
    let expected = ["PUT /box/g%2F ", "PUT /box/a ", "x-ms-meta-hdi_isfolder: true"];
    assert_has(&heads.lock().expect("a lock"), &expected);
}
