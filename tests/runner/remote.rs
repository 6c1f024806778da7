//! The web and object stores, each on loopback in a network namespace with no way out.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::mpsc,
    thread,
};

use serde_json::json;

use crate::{
    mock::isolate,
    servers::{Moto, gcs_and_azure_bench},
    support::{Bench, assert_has, staged},
};

/// `answer` gets each request's head, and returns what follows `HTTP/1.1`.
pub(crate) fn serve(mut answer: impl FnMut(&str) -> String + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.and_then(|it| it.parse().ok()).unwrap_or(0)];
            let _ = std::io::Read::read_exact(&mut reader, &mut body);
            let request = format!("{head}\n\n{}", String::from_utf8_lossy(&body));
            let _ = write!(&stream, "HTTP/1.1 {}", answer(&request));
        }
    });
    address
}

fn reply(status: &str, body: &str) -> String {
    let headers =
        "connection: close\r\netag: \"1\"\r\nlast-modified: Mon, 01 Jan 2024 00:00:00 GMT";
    format!("{status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_download_outlasts_a_busy_server_and_a_broken_connection() {
    let cut_short = "200 OK\r\ncontent-length: 99\r\n\r\npart of something longer".to_owned();
    let mut replies = [reply("503 Busy", ""), cut_short, reply("200 OK", "whole")].into_iter();
    let address = serve(move |_| replies.next().unwrap_or_default());
    let bench = Bench::new();
    let inputs = json!([{"path": "/x", "url": format!("http://{address}/x")}]);
    bench.stage_in(json!({"inputs": inputs})).exited(0);
    assert_eq!(bench.read(&staged("/x")), "whole");
}

#[test]
fn a_refused_download_is_reported_without_its_password_or_signature() {
    let address = serve(|_| reply("403 Forbidden", ""));
    let inputs = json!([{"path": "/x", "url": format!("http://me:hush@{address}/x?sig=hush")}]);
    let ended = Bench::new().stage_in(json!({"inputs": inputs}));
    ended.failed(&[&format!("http://{address}/x"), "403"]);
    assert!(!ended.report.to_string().contains("hush"));
}

#[test]
#[ignore = "needs root"]
fn gcs_and_azure_are_asked_for_the_right_objects() {
    isolate();
    let (sender, requests) = mpsc::channel();
    let address = serve(move |request| {
        let _ = sender.send(request.to_owned());
        reply("200 OK", if request.starts_with("GET") { "stored" } else { "" })
    });
    let bench = gcs_and_azure_bench(address);
    for (from, to, expected) in [
        ("gs://box/in", "https://storage.googleapis.com/box/out", "/box/out"),
        ("az://box/in", "abfss://box@lab.dfs.core.windows.net/out", "SharedKey lab:"),
        ("az://box/in", "https://lab.blob.core.windows.net/box/out?sig=signed", "sig=signed"),
    ] {
        let (inputs, outputs) =
            (json!([{"path": "/x", "url": from}]), json!([{"path": "/x", "url": to}]));
        bench.stage_in(json!({"inputs": inputs, "outputs": outputs})).exited(0);
        assert!(!bench.stage("out").exited(0).report.to_string().contains("signed"));
        assert_has(&requests.try_recv().expect("a download"), &["GET /box/in"]);
        assert_has(
            &requests.try_recv().expect("an upload"),
            &["PUT /box/out", expected, "\n\nstored"],
        );
    }
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn files_and_folders_go_to_s3_and_come_back() {
    let moto = Moto::start();
    let bench = moto.bench();
    let outputs = json!([
        {"path": "/out", "url": "s3://box/run/", "type": "DIRECTORY"},
        {"path": "/out/*.txt", "path_prefix": "/out", "url": "https://box.s3.us-east-1.amazonaws.com/run2"},
    ]);
    bench.stage_in(json!({"outputs": outputs})).exited(0);
    // The file is uploaded in three parts, no two alike.
    let large: Vec<u8> = (0..17_000_000_u32).map(|index| (index % 251) as u8).collect();
    bench.write(&staged("/out/deep/large"), &large);
    bench.write(&staged("/out/a b%20#.txt"), "odd");
    bench.write(&staged("/out/empty"), "");
    let sent = bench.stage("out");
    let expected =
        json!({"path": "/out/deep/large", "url": "s3://box/run/deep/large", "size": 17_000_000});
    assert_eq!(sent.exited(0).report["outputs"][1], expected);

    let inputs = json!([
        {"path": "/all", "url": "s3://box/run", "type": "FILE"},
        {"path": "/one", "url": "s3://box/run2/a b%20#.txt"},
    ]);
    bench.stage_in(json!({"inputs": inputs})).exited(0);
    assert_eq!(bench.names(&staged("/all")), ["a b%20#.txt", "deep", "empty"]);
    assert_eq!(bench.read(&staged("/one")), "odd");
    assert!(fs::read(bench.path(&staged("/all/deep/large"))).expect("a file") == large);

    let absent = json!({"inputs": [{"path": "/x", "url": "s3://box/ru"}]});
    bench.stage_in(absent).failed(&["s3://box/ru", "no such object"]);
    let outputs = json!([{"path": "/x", "url": "s3://absent/x"}]);
    bench.stage_in(json!({"inputs": [{"path": "/x", "content": "x"}], "outputs": outputs}));
    bench.stage("out").failed(&["s3://absent/x", "NoSuchBucket"]);
}
