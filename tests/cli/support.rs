//! Running the binary in a folder of its own.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const GIB: u64 = 1 << 30;

/// A temporary folder in which `snugfit` runs.
pub(crate) struct Sandbox(TempDir);

/// The status and output of a finished `snugfit`.
#[derive(Debug)]
pub(crate) struct Outcome {
    /// `None` if a signal ended the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    /// Adds a file to the folder.
    pub(crate) fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        fs::create_dir_all(path.with_file_name("")).expect("a folder in the sandbox");
        fs::write(path, content).expect("a file in the sandbox");
        self
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// `snugfit` with the arguments in `line`, which is split at spaces. The caller can add more.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_snugfit"));
        command.args(line.split_whitespace()).current_dir(self.path()).env_remove("COLUMNS");
        command.env("XDG_CACHE_HOME", self.path().join("cache"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    pub(crate) fn run_with_input(&self, line: &str, input: &str) -> Outcome {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().expect("snugfit starts");
        let mut stdin = child.stdin.take().expect("a pipe");
        stdin.write_all(input.as_bytes()).expect("snugfit reads its input");
        drop(stdin);
        child.wait_with_output().expect("snugfit ends").into()
    }
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().expect("snugfit starts").into()
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Standard output, which must be one JSON document and nothing else.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("one JSON document")
    }

    /// Asserts a refusal of bad input, with each of `parts` in its message.
    #[track_caller]
    pub(crate) fn is_refused(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        assert_has(&self.stderr, parts);
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[track_caller]
pub(crate) fn entries(list: &Value) -> &[Value] {
    list.as_array().expect("a list")
}

/// The number of nodes of each type in a plan.
pub(crate) fn fleet(plan: &Value) -> BTreeMap<&str, u64> {
    let mut fleet = BTreeMap::new();
    for nodes in entries(&plan["nodes"]) {
        let name = nodes["type"].as_str().expect("a type");
        *fleet.entry(name).or_default() += nodes["count"].as_u64().expect("a count");
    }
    fleet
}

/// The sum of the counts in a list of a plan.
pub(crate) fn total_count(list: &Value) -> u64 {
    entries(list).iter().map(|entry| entry["count"].as_u64().expect("a count")).sum()
}

/// The published traces, without the side files that give their work folders' sizes.
pub(crate) fn real_traces() -> Vec<PathBuf> {
    let data = env::var_os("SNUGFIT_TEST_DATA").expect("SNUGFIT_TEST_DATA is set");
    let folder = Path::new(&data).join("traces").canonicalize().expect("a folder of traces");
    let files =
        fs::read_dir(folder).expect("a readable folder").map(|entry| entry.expect("a file").path());
    let traces: Vec<_> =
        files.filter(|path| !path.to_string_lossy().contains(".workdir-")).collect();
    assert!(!traces.is_empty());
    traces
}
