//! Servers on loopback that answer as a test tells them, and moto's S3 behind one.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Stdio},
    sync::Arc,
    thread,
};

use crate::{
    common::wait::wait_until,
    mock::{isolate, python},
    support::Bench,
};

const MOTO: &str = "127.0.0.1:5000";

pub(crate) struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub(crate) fn line(&self) -> &str {
        self.head.lines().next().unwrap_or_default()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The start of the requested range.
    pub(crate) fn start(&self) -> Option<usize> {
        self.header("range")?.strip_prefix("bytes=")?.trim_end_matches('-').parse().ok()
    }

    /// Forwards the request to moto, and returns moto's whole answer.
    pub(crate) fn forward_to_moto(&self) -> Vec<u8> {
        let (mut moto, mut answer) = (TcpStream::connect(MOTO).expect("moto"), Vec::new());
        let head = format!("{}\r\nconnection: close\r\n\r\n", self.head.replace('\n', "\r\n"));
        moto.write_all(&[head.as_bytes(), &self.body].concat()).expect("a request");
        moto.read_to_end(&mut answer).expect("an answer");
        answer
    }
}

/// Starts a server. Each connection has one request, and is closed after the reply from `answer`.
pub(crate) fn listen(answer: impl Fn(Request) -> Vec<u8> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let (address, answer) = (listener.local_addr().expect("an address"), Arc::new(answer));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            thread::spawn(move || {
                let mut reader = BufReader::new(&stream);
                let lines = (&mut reader).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let mut request = Request { head, body: Vec::new() };
                let length = request.header("content-length").and_then(|it| it.parse().ok());
                request.body.resize(length.unwrap_or(0), 0);
                if !request.head.is_empty() && reader.read_exact(&mut request.body).is_ok() {
                    let _ = stream.write_all(&answer(request));
                }
            });
        }
    });
    address
}

/// Each of the `headers` ends its own line.
pub(crate) fn answer(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n");
    [head.as_bytes(), headers.as_bytes(), b"\r\n", body].concat()
}

/// Answers with `content`, or the range of it that is asked for, and breaks after `most` bytes.
pub(crate) fn breaking(request: &Request, headers: &str, content: &[u8], most: usize) -> Vec<u8> {
    let (start, size) = (request.start().unwrap_or(0), content.len());
    let Some(rest) = content.get(start..).filter(|rest| !rest.is_empty()) else {
        return answer("416 Range Not Satisfiable", "", b"");
    };
    let range = format!("{headers}content-range: bytes {start}-{}/{size}\r\n", size - 1);
    let mut whole = match request.start() {
        Some(_) => answer("206 Partial Content", &range, rest),
        None => answer("200 OK", headers, rest),
    };
    whole.truncate(whole.len() - rest.len().saturating_sub(most));
    whole
}

/// Bytes in which a misplaced block differs from the right one.
pub(crate) fn content(size: usize, seed: u8) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8 ^ seed).collect()
}

/// A moto server with the bucket `box`, in a network namespace with no route out.
pub(crate) struct Moto(Child);

impl Moto {
    pub(crate) fn start() -> Self {
        isolate();
        let mut server = python();
        server.args(["-m", "moto.server", "-H", "127.0.0.1", "-p", "5000"]);
        let moto = Self(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("moto"));
        wait_until("moto to listen", || TcpStream::connect(MOTO).is_ok());
        moto.put("", "");
        moto
    }

    fn ask(&self, method: &str, rest: &str, body: &str) -> String {
        let (length, body) = (body.len(), body.into());
        let signed =
            "authorization: AWS4-HMAC-SHA256 Credential=testing/20240101/us-east-1/s3/aws4_request";
        let head = format!(
            "{method} /box{rest} HTTP/1.1\nhost: {MOTO}\n{signed}\ncontent-length: {length}"
        );
        let answer =
            String::from_utf8_lossy(&Request { head, body }.forward_to_moto()).into_owned();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        answer.split_once("\r\n\r\n").expect("a body").1.to_owned()
    }

    pub(crate) fn put(&self, key: &str, content: &str) {
        self.ask("PUT", &format!("/{key}"), content);
    }

    pub(crate) fn get(&self, key: &str) -> String {
        self.ask("GET", &format!("/{key}"), "")
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        self.keys_in("?list-type=2")
    }

    /// The keys of the multipart uploads that are unfinished.
    pub(crate) fn uploads(&self) -> Vec<String> {
        self.keys_in("?uploads")
    }

    fn keys_in(&self, query: &str) -> Vec<String> {
        let listing = self.ask("GET", query, "");
        let keys = listing.split("<Key>").skip(1).filter_map(|it| it.split_once("</Key>"));
        keys.map(|(key, _)| key.to_owned()).collect()
    }

    pub(crate) fn bench(&self) -> Bench {
        s3_bench(MOTO.parse().expect("an address"))
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) fn s3_bench(address: SocketAddr) -> Bench {
    let mut bench = Bench::new();
    bench.environment.extend([
        ("AWS_ENDPOINT_URL", format!("http://{address}").into()),
        ("AWS_REGION", "us-east-1".into()),
        ("AWS_ACCESS_KEY_ID", "testing".into()),
        ("AWS_SECRET_ACCESS_KEY", "a-secret-key".into()),
    ]);
    bench
}

/// A bench for GCS and Azure Blob, with the Azure account `lab`.
pub(crate) fn gcs_and_azure_bench(address: SocketAddr) -> Bench {
    let url = format!("http://{address}");
    let account = serde_json::json!({
        "gcs_base_url": url, "disable_oauth": true,
        "client_email": "", "private_key": "", "private_key_id": "",
    });
    let mut bench = Bench::new();
    bench.environment.extend([
        ("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string().into()),
        ("AZURE_STORAGE_ENDPOINT", url.into()),
        ("AZURE_STORAGE_ACCOUNT_NAME", "lab".into()),
        ("AZURE_STORAGE_ACCOUNT_KEY", "a2V5".into()),
    ]);
    bench
}
