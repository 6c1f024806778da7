//! Clients that ask for much and never read it.

use std::{fs, io::Write, net::TcpStream};

use serde_json::json;

use crate::{
    common::wait::poll,
    support::{Server, TASKS, shell_task},
};

const CLIENTS: u64 = 28;
const REPLY_MIB: u64 = 14;

fn peak_memory_mib(server: &Server) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).expect("a status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    peak.trim_end_matches("kB").trim().parse::<u64>().expect("a number") >> 10
}

#[test]
#[ignore = "waits 30 s for the last connections to be closed"]
fn slow_readers_take_bounded_memory_and_are_closed_while_others_are_served() {
    let server = Server::dry_run();
    let mut task = shell_task("large", "true");
    let content = "x".repeat((REPLY_MIB as usize / 2) << 20);
    task["inputs"] =
        json!([{"path": "/a", "content": content}, {"path": "/b", "content": content}]);
    let id = server.create(&task);
    let before = peak_memory_mib(&server);
    let ask = |number| {
        let path = if number % 2 == 0 { format!("{TASKS}/{id}") } else { TASKS.to_owned() };
        let head = format!("host: localhost\r\nauthorization: Bearer {}\r\n\r\n", server.token);
        let mut stream = TcpStream::connect(server.address()).unwrap();
        write!(stream, "GET {path}?view=FULL HTTP/1.1\r\n{head}").unwrap();
        stream
    };
    let mut open: Vec<TcpStream> = (0..CLIENTS).map(ask).collect();

    assert_eq!(server.task(&id, "MINIMAL")["id"], id);
    let full =
        || Some(server.get(&format!("{TASKS}/{id}?view=FULL"))).filter(|it| it.status != 503);
    assert!(poll(full).unwrap().ok()["inputs"][1]["content"] == content);
    poll(|| {
        let grown = peak_memory_mib(&server) - before;
        assert!(grown < CLIENTS * REPLY_MIB * 2 / 3, "it has grown by {grown} MiB");
        open.retain(|stream| stream.take_error().unwrap().is_none() && !got_503(stream));
        open.is_empty().then_some(())
    });
    assert_eq!(open.len(), 0);
}

/// On a busy machine, the last requests time out before there is memory for their replies.
fn got_503(stream: &TcpStream) -> bool {
    let mut start = [0; 12];
    stream.peek(&mut start).is_ok() && &start == b"HTTP/1.1 503"
}
