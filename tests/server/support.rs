//! A real server on a free port, with a temporary folder of its own.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    thread,
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::wait::{TIMEOUT, poll};

pub(crate) const TASKS: &str = "/ga4gh/tes/v1/tasks";
const ENDED: [&str; 4] = ["COMPLETE", "EXECUTOR_ERROR", "SYSTEM_ERROR", "CANCELED"];

/// How a server is started. Its folder holds `state`, `data` and the file `log`, and is the working
/// folder, so options may name files in it by relative paths.
pub(crate) struct Setup {
    folder: TempDir,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, OsString)>,
    pub listen: String,
    /// The words that start snugfit. A wrapper must end by executing it.
    pub program: Vec<OsString>,
}

/// Dropping a server cancels its tasks and stops it, so that nothing is left on the machine.
pub(crate) struct Server {
    pub setup: Setup,
    /// The URL stays the same over restarts.
    pub url: String,
    /// The token is empty under `--no-auth`.
    pub token: String,
    pub http: Client,
    child: Option<Child>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Setup {
    /// `line` holds the options of `serve`, and is split at spaces.
    pub(crate) fn new(line: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        fs::create_dir(folder.path().join("data")).expect("a folder for data");
        let arguments = line.split_whitespace().map(str::to_owned).collect();
        let (listen, program) = ("127.0.0.1:0".into(), vec![env!("CARGO_BIN_EXE_snugfit").into()]);
        Self { folder, arguments, environment: Vec::new(), listen, program }
    }

    pub(crate) fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).expect("a file in the server's folder");
        self
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `snugfit` with no arguments yet, in the folder.
    pub(crate) fn snugfit(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_remove("SNUGFIT_TOKEN").env_remove("SNUGFIT_SERVER").env_remove("COLUMNS");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub(crate) fn serve(&self) -> Command {
        let mut command = self.snugfit();
        command.args(["serve", "--state-dir", "state", "--listen", &self.listen]);
        // These tests expect btrfs, unless they say otherwise, whatever the kernel has.
        command.arg("--set=scratch.backend=btrfs").args(&self.arguments);
        command
    }

    pub(crate) fn start(self) -> Server {
        let http = Client::builder().no_proxy().timeout(TIMEOUT).build().expect("a client");
        let (url, token) = Default::default();
        let mut server = Server { setup: self, url, token, http, child: None };
        server.restart();
        server
    }

    /// Asserts that the server refuses to start, and returns its error.
    #[track_caller]
    pub(crate) fn refusal(&self) -> String {
        let mut child = self.serve().stderr(Stdio::piped()).spawn().expect("snugfit starts");
        if poll(|| child.try_wait().expect("a child")).is_none() {
            child.kill().expect("a child");
        }
        let Output { status, stderr, .. } = child.wait_with_output().expect("snugfit ends");
        let said = String::from_utf8_lossy(&stderr).into_owned();
        assert_eq!(status.code(), Some(2), "{said}");
        said
    }
}

impl Server {
    pub(crate) fn start(line: &str) -> Self {
        Setup::new(line).start()
    }

    /// A server that needs nothing of the machine. Its tasks are placed on dry-run nodes, and never
    /// start.
    pub(crate) fn dry_run() -> Self {
        Self::start("--dry-run --catalog aws --allow-path data --set scale.batch_window=0s")
    }

    /// A server that runs tasks, which needs bubblewrap.
    pub(crate) fn on_host() -> Self {
        Self::start("--runtime host --allow-path data --set scale.batch_window=0s")
    }

    /// Starts the server with the same folder and port. A running server is stopped first.
    pub(crate) fn restart(&mut self) {
        self.end(Signal::TERM);
        let url_file = self.setup.path("state/url");
        let _ = fs::remove_file(&url_file);
        let log = File::options().create(true).append(true).open(self.setup.path("log"));
        let child = self.setup.serve().stderr(log.expect("a log file")).spawn();
        let child = self.child.insert(child.expect("snugfit starts"));
        let outcome = poll(|| match child.try_wait().expect("a child") {
            Some(_) => Some(None),
            None => fs::read_to_string(&url_file).ok().map(Some),
        });
        self.url = outcome.flatten().expect("the server starts").trim().to_owned();
        self.setup.listen = self.address().to_owned();
        let given = self.setup.environment.iter().find(|(name, _)| name == "SNUGFIT_TOKEN");
        self.token = match given {
            Some((_, token)) => token.to_string_lossy().into_owned(),
            None => fs::read_to_string(self.setup.path("state/token")).unwrap_or_default(),
        };
        self.token.truncate(self.token.trim_end().len());
    }

    /// Sends a signal to the server alone, and waits for it to end. `Signal::KILL` is `kill -9`.
    pub(crate) fn end(&mut self, signal: Signal) -> Option<ExitStatus> {
        let mut child = self.child.take()?;
        if child.try_wait().expect("a child").is_none() {
            kill_process(Pid::from_child(&child), signal).expect("a child that can be signalled");
        }
        if poll(|| child.try_wait().expect("a child")).is_none() {
            child.kill().expect("a child");
        }
        child.wait().ok()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.as_ref().expect("a server that is running").id()
    }

    /// The server's host and port.
    pub(crate) fn address(&self) -> &str {
        self.url.split_once("://").expect("a URL").1
    }

    /// All that the server has written to standard error, over all its starts.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.setup.path("log")).unwrap_or_default()
    }

    /// A request with no token.
    pub(crate) fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body))
    }

    /// Creates a task and returns its id.
    #[track_caller]
    pub(crate) fn create(&self, task: &Value) -> String {
        self.post(TASKS, task).ok()["id"].as_str().expect("an id").to_owned()
    }

    #[track_caller]
    pub(crate) fn cancel(&self, id: &str) {
        assert_eq!(self.post(&format!("{TASKS}/{id}:cancel"), &json!({})).ok(), json!({}));
    }

    #[track_caller]
    pub(crate) fn task(&self, id: &str, view: &str) -> Value {
        self.get(&format!("{TASKS}/{id}?view={view}")).ok()
    }

    /// Waits until a task is in `state`, and returns its FULL view. Any other end is a failure.
    #[track_caller]
    pub(crate) fn await_state(&self, id: &str, state: &str) -> Value {
        let is_settled = |task: &Value| task["state"] == state || has_ended(task);
        poll(|| Some(self.task(id, "MINIMAL")).filter(is_settled));
        let task = self.task(id, "FULL");
        assert_eq!(task["state"], state, "{task:#}");
        task
    }

    /// Waits until a dry run has a node for a task, which stays QUEUED. Returns its FULL view.
    #[track_caller]
    pub(crate) fn await_dry_run_node(&self, id: &str) -> Value {
        let has_one = |task: &Value| task["logs"].to_string().contains("would run on");
        let is_settled = |task: &Value| has_one(task) || has_ended(task);
        poll(|| Some(self.task(id, "FULL")).filter(is_settled));
        let task = self.task(id, "FULL");
        assert!(has_one(&task), "{task:#}");
        task
    }

    /// A request that cannot panic, for use in `drop` while the test may be panicking already.
    fn try_asking(&self, method: Method, path: &str) -> Option<Value> {
        self.request(method, path).send().ok()?.json().ok()
    }

    fn remove_nodes(&self) -> Option<()> {
        // Without `now`, a pod or job that waits for the failed test would keep its node.
        self.try_asking(Method::POST, "/api/v1/down?now=true")?;
        let holds_some = |overview: Value| overview["nodes"] != 0 || overview["volumes"] != 0;
        poll(|| {
            let overview = self.try_asking(Method::GET, "/api/v1/overview");
            (!overview.is_some_and(holds_some)).then_some(())
        })
    }

    fn cancel_all(&self) -> Option<()> {
        poll(|| {
            let mut live = Vec::new();
            for state in ["QUEUED", "INITIALIZING", "RUNNING"] {
                let Some(page) = self.try_asking(Method::GET, &format!("{TASKS}?state={state}"))
                else {
                    return Some(());
                };
                live.extend(page["tasks"].as_array().cloned().unwrap_or_default());
            }
            for task in &live {
                self.try_asking(Method::POST, &format!("{TASKS}/{}:cancel", task["id"].as_str()?));
            }
            live.is_empty().then_some(())
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.is_some() && !self.setup.arguments.iter().any(|word| word == "--dry-run") {
            self.cancel_all();
            // A test that fails has not reached its own `down`, and an engine's nodes outlive a server.
            if thread::panicking() {
                self.remove_nodes();
            }
        }
        self.end(Signal::TERM);
        if thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn to(request: RequestBuilder) -> Self {
        let response = request.send().expect("the server answers");
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().expect("a whole body") }
    }

    /// Asserts a 200, and returns its JSON.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).expect("JSON")
    }

    /// Asserts a refusal, with each of `parts` in its message.
    #[track_caller]
    pub(crate) fn is_refused(&self, status: u16, parts: &[&str]) {
        assert_eq!(self.status, status, "{}", self.text);
        let body: Value = serde_json::from_str(&self.text).expect("JSON");
        assert_has(body["message"].as_str().expect("a message"), parts);
    }
}

/// A small task that runs one shell line.
pub(crate) fn shell_task(name: &str, line: &str) -> Value {
    json!({
        "name": name,
        "resources": {"cpu_cores": 1, "ram_gb": 0.25, "disk_gb": 0.25},
        "executors": [{"image": "ubuntu:24.04", "command": ["sh", "-c", line]}],
    })
}

pub(crate) fn has_ended(task: &Value) -> bool {
    ENDED.iter().any(|state| task["state"] == *state)
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
