//! Starts a cloud's mock, from tests/clouds/python, and controls it.
//!
//! A mock needs root, and SNUGFIT_TEST_CLOUD_MODELS to name the folder of the providers' published
//! models. Other test targets include this file by its path, so it uses only `common`.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    env,
    fs::File,
    io::{BufRead, BufReader},
    os::fd::AsFd,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::wait::TIMEOUT;

/// Moves this thread, and so the threads and processes that it goes on to start, to a network
/// namespace of its own with only loopback. Nothing can then reach a real cloud or metadata service.
pub(crate) fn isolate() {
    thread_local!(static ISOLATED: OnceCell<()> = const { OnceCell::new() });
    ISOLATED.with(|isolated| *isolated.get_or_init(enter_new_namespace));
}

fn enter_new_namespace() {
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "ip link set lo up && echo up && cat"]);
    let (mut holder, line) = start(&mut command);
    assert_eq!(line, "up\n", "could not make a network namespace, which takes root");
    let namespace = File::open(format!("/proc/{}/ns/net", holder.id())).expect("its namespace");
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .expect("entering the namespace");
    holder.wait().expect("its holder's end");
}

/// Starts a program that ends when its standard input does. Also returns its first line of output.
pub(crate) fn start(command: &mut Command) -> (Child, String) {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("could not run {command:?}: {error}"));
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("a line");
    (child, line)
}

/// The interpreter, able to import from tests/clouds/python.
pub(crate) fn python() -> Command {
    let mut command = Command::new(env::var_os("SNUGFIT_TEST_PYTHON").unwrap_or("python3".into()));
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    command.env("PYTHONPATH", root.join("tests/clouds/python"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// A running mock. Dropping it fails the test if any request broke the provider's model.
pub(crate) struct Mock {
    pub connection: Connection,
    process: Child,
    client: reqwest::blocking::Client,
    _folder: TempDir,
}

/// The fields here and below are described in the Python classes of the same names.
#[derive(Debug, Deserialize)]
pub(crate) struct Connection {
    pub url: String,
    pub settings: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub sample: Sample,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Sample {
    pub x86_type: String,
    pub arm_type: String,
    pub max_volumes: u64,
    pub enlargements: Option<u64>,
}

/// What exists, whoever owns it and whatever a listing would show.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub(crate) struct State {
    pub nodes: Vec<Node>,
    pub volumes: Vec<Volume>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Node {
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub zone: String,
    pub node_type: String,
    pub is_spot: bool,
    pub image: String,
    pub script: String,
    pub has_booted: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Volume {
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub size_gib: u64,
    pub is_boot: bool,
    pub node: Option<String>,
    pub goes_with_node: bool,
    pub device: Value,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Request {
    pub name: String,
    pub verb: String,
    pub method: String,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Mock {
    /// Isolates this thread, and starts the Python module `CLOUD_mock`.
    pub(crate) fn start(cloud: &str) -> Self {
        isolate();
        Self::start_here(cloud)
    }

    /// For a thread that is on a network with no route out already.
    pub(crate) fn start_here(cloud: &str) -> Self {
        let folder = TempDir::new().expect("a folder");
        let (process, line) = start(python().arg(format!("-m{cloud}_mock")).arg(folder.path()));
        let connection = serde_json::from_str(&line).expect("the mock did not start");
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.timeout(TIMEOUT);
        Self { connection, process, client: client.build().expect("a client"), _folder: folder }
    }

    /// Sends a command of mockcloud/control.py, or of this mock's own, and returns the reply.
    pub(crate) fn query<T: DeserializeOwned>(&self, command: &str, arguments: Value) -> T {
        let url = format!("{}/_control/{command}", self.connection.url);
        let reply = self.client.post(url).json(&arguments).send().expect("the mock's reply");
        let text = reply.text().expect("the mock's reply");
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{command}: {error}: {text}"))
    }

    pub(crate) fn send(&self, command: &str, arguments: Value) {
        self.query::<Value>(command, arguments);
    }

    /// The next `times` requests with this verb get this kind of fault.
    pub(crate) fn inject(&self, verb: &str, kind: &str, times: u32) {
        self.send("inject", json!({"verb": verb, "kind": kind, "times": times}));
    }

    pub(crate) fn clear_faults(&self) {
        self.send("clear_faults", json!({}));
    }

    pub(crate) fn advance(&self, seconds: u64) {
        self.send("advance", json!({"seconds": seconds}));
    }

    pub(crate) fn state(&self) -> State {
        self.query("state", json!({}))
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.query("requests", json!({}))
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let is_running = matches!(self.process.try_wait(), Ok(None));
        let violations: Vec<String> = match is_running {
            true => self.query("violations", json!({})),
            false => vec!["the mock ended early".to_owned()],
        };
        let _ = self.process.kill();
        let _ = self.process.wait();
        violations.iter().for_each(|violation| eprintln!("violation: {violation}"));
        assert!(violations.is_empty() || thread::panicking(), "requests broke the model");
    }
}
