//! A registry on loopback. Each of its repositories has a fault of its own until it is repaired.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::call;
use crate::{
    common::wait::wait_until,
    support::{Bench, assert_has, shell},
};

/// Each repository, and what a task that waits for it says.
const FAULTS: [(&str, &str); 4] = [
    ("busy", "503"),
    ("limited", "requests"),
    ("broken", "registry"),
    ("silent", "nothing arrived"),
];
/// `user:hush` in Base64.
const CREDENTIALS: &str = "dXNlcjpodXNo";
const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

#[derive(Default)]
struct State {
    /// The files, by their paths below `/v2/`.
    files: BTreeMap<String, Vec<u8>>,
    repaired: BTreeSet<String>,
    wants_login: bool,
}

pub(super) struct Registry {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

impl Registry {
    /// Also configures the bench's runtime to use this registry without TLS.
    pub(super) fn start(bench: &mut Bench) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let registry =
            Self { address: listener.local_addr().expect("an address"), state: Arc::default() };
        let state = Arc::clone(&registry.state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                thread::spawn(move || answer(&stream, &state));
            }
        });
        let insecure =
            format!("[[registry]]\nlocation = '{}'\ninsecure = true\n", registry.address);
        bench.write("registries.conf", insecure);
        bench
            .environment
            .push(("CONTAINERS_REGISTRIES_CONF", bench.path("registries.conf").into()));
        bench.environment.push(("APPTAINER_NO_HTTPS", "true".into()));
        registry
    }

    /// Adds the bench's image, with `repository` in its file `/name`, and returns its full name.
    pub(super) fn push(&self, bench: &Bench, repository: &str) -> String {
        bench.write("image/name", repository);
        call(bench, "sh", &["-c", "tar -C image -cf layer . && gzip -1kf layer"]);
        let [layer, packed] =
            ["layer", "layer.gz"].map(|name| fs::read(bench.path(name)).expect(name));
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
        });
        let config = config.to_string().into_bytes();
        let describe = |kind: &str, bytes: &[u8]| {
            let kind = format!("application/vnd.docker.{kind}");
            json!({"mediaType": kind, "size": bytes.len(), "digest": digest(bytes)})
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("container.image.v1+json", &config),
            "layers": [describe("image.rootfs.diff.tar.gzip", &packed)],
        });
        let manifest = manifest.to_string().into_bytes();
        let files = &mut self.state.lock().expect("the state").files;
        for (folder, bytes) in [("manifests", &manifest), ("blobs", &config), ("blobs", &packed)] {
            files.insert(format!("{repository}/{folder}/{}", digest(bytes)), bytes.clone());
        }
        files.insert(format!("{repository}/manifests/1"), manifest);
        format!("{}/{repository}:1", self.address)
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        // A client tries TLS first.
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let path = head.split(' ').nth(1).unwrap_or_default().trim_start_matches("/v2/");
    let repository = path.split('/').next().unwrap_or_default();
    let state = state.lock().expect("the state");
    let fault = if state.repaired.contains(repository) { "" } else { repository };
    let error = |code: &str, message: &str| {
        json!({"errors": [{"code": code, "message": message}]}).to_string().into_bytes()
    };
    let (status, body) = match (fault, state.files.get(path)) {
        _ if state.wants_login && !head.contains(CREDENTIALS) => {
            ("401 Unauthorized", error("UNAUTHORIZED", "authentication required"))
        }
        ("busy", _) => ("503 Service Unavailable", b"<html>\n<h1>Back soon</h1>\n</html>\n".into()),
        ("limited", _) => ("429 Too Many Requests", error("TOOMANYREQUESTS", "too many requests")),
        (_, Some(bytes)) => ("200 OK", bytes.clone()),
        _ if path.is_empty() => ("200 OK", b"{}".into()),
        _ => ("404 Not Found", error("MANIFEST_UNKNOWN", "manifest unknown")),
    };
    drop(state);
    let kind = if path.contains("/manifests/") && status == "200 OK" {
        MANIFEST
    } else {
        "application/json"
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nconnection: close\r\nwww-authenticate: Basic realm=\"test\"\r\n\
         content-type: {kind}\r\ncontent-length: {}\r\ndocker-content-digest: {}\r\n\r\n",
        body.len(),
        digest(&body)
    )?;
    let is_layer = body.len() > 100_000;
    match fault {
        _ if head.starts_with("HEAD") => Ok(()),
        "broken" if is_layer => stream.write_all(&body[..1000]),
        "silent" if is_layer => {
            stream.write_all(&body[..1000])?;
            io::copy(&mut reader, &mut io::sink()).map(drop)
        }
        _ => stream.write_all(&body),
    }
}

/// A bench for another task, with the same runtime and store.
pub(super) fn beside(bench: &Bench, image: String) -> Bench {
    let mut other = Bench::new();
    other.settings["runtime"] = bench.settings["runtime"].clone();
    (other.environment, other.image) = (bench.environment.clone(), image);
    other
}

pub(super) fn transient_faults_are_retried_and_a_refusal_is_not(bench: &mut Bench) {
    let registry = Registry::start(bench);
    let task = json!({"executors": [shell("cat /name")]});
    thread::scope(|scope| {
        for (repository, cause) in FAULTS {
            let (bench, registry, task) =
                (beside(bench, registry.push(bench, repository)), &registry, &task);
            scope.spawn(move || {
                let runner = bench.start(task.clone());
                let notes = || bench.report()["notes"].to_string();
                wait_until("the pull to wait or fail", || {
                    notes().contains("waiting") || bench.report()["failure"].is_string()
                });
                let (said, report) = (notes().to_lowercase(), bench.report());
                registry.state.lock().expect("the state").repaired.insert(repository.to_owned());
                let ended = bench.finish(runner);
                assert!(report["failure"].is_null(), "{report}");
                assert_has(&said, &["waiting for the registry", "10m", &bench.image, cause]);
                assert_eq!(ended.exited(0).noted(&["waited"]).stdout(0), repository);
                assert!(!ended.report["notes"].to_string().contains("waiting for"));
            });
        }
    });

    let private = beside(bench, registry.push(bench, "private"));
    let absent = beside(bench, private.image.replace("private", "absent"));
    // A pull that had been retried would fail with another message.
    absent.run(task.clone()).failed(&["cannot get the image", "absent:1", "check its name"]);
    registry.state.lock().expect("the state").wants_login = true;
    private.run(task.clone()).failed(&["log in to its registry"]);
    let login = json!({"auths": {registry.address.to_string(): {"auth": CREDENTIALS}}});
    private.write(".docker/config.json", login.to_string());
    assert_eq!(private.run(task).exited(0).stdout(0), "private");
}
