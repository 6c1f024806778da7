//! One job in a temporary folder.

use std::{
    ffi::OsString,
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{programs::copy_snugfit, wait::wait_until};

pub(crate) const IMAGE: &str = "localhost/snugfit-test:1";
pub(crate) const NOBODY: u32 = 65534;

/// A folder with `job`, `scratch`, the allowed folder `data`, and `secret`, which is not allowed.
pub(crate) struct Bench {
    folder: TempDir,
    pub settings: Value,
    pub image: String,
    pub environment: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub status: Option<i32>,
    pub report: Value,
}

impl Bench {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let data = folder.path().join("data");
        fs::create_dir(&data).expect("a folder");
        let settings = json!({"runtime": "host", "allowed_paths": [data], "host_paths": [], "hidden_paths": []});
        let bench = Self { folder, settings, image: IMAGE.to_owned(), environment: Vec::new() };
        bench.write("secret/key", "hush");
        bench
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(with_parent(&self.path(name)), content).expect("a file");
    }

    pub(crate) fn link(&self, name: &str, target: impl AsRef<Path>) {
        symlink(target, with_parent(&self.path(name))).expect("a link");
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    pub(crate) fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|it| it.file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// Writes the job, and empties the scratch. Executors that name no image get the bench's.
    pub(crate) fn give(&self, mut document: Value) {
        if document.get("executors").is_none() {
            document["executors"] = json!([shell("true")]);
        }
        for executor in document["executors"].as_array_mut().expect("executors") {
            if executor.get("image").is_none() {
                executor["image"] = json!(self.image);
            }
        }
        for folder in ["scratch", "job"].map(|name| self.path(name)) {
            let _ = fs::remove_dir_all(&folder);
            fs::create_dir(folder).expect("a folder");
        }
        let request = json!({"cpus": 1000, "memory": 1 << 28, "disk": 1 << 28, "gpus": 0});
        let job = json!({"document": document, "request": request, "settings": self.settings});
        self.write("job/job.json", job.to_string());
    }

    /// A program with the bench's environment, and none of this machine's credentials.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.folder.path()).envs(self.environment.iter().cloned());
        command.stdin(Stdio::null());
        command
    }

    pub(crate) fn runner(&self) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_snugfit"));
        command.arg("runner").arg(self.path("job")).env("TMPDIR", self.path("scratch"));
        command
    }

    pub(crate) fn start(&self, document: Value) -> Child {
        self.give(document);
        self.runner().spawn().expect("the runner starts")
    }

    /// As [`Self::run`], for a job that has a quarter of its cpu reserved.
    pub(crate) fn run_sized(&self, document: Value) -> Ended {
        self.give(document);
        let mut job: Value = serde_json::from_str(&self.read("job/job.json")).expect("JSON");
        job["reserved"] = json!({"cpus": 250, "memory": 1 << 26});
        self.write("job/job.json", job.to_string());
        self.finish(self.runner().spawn().expect("the runner starts"))
    }

    pub(crate) fn run(&self, document: Value) -> Ended {
        self.finish(self.start(document))
    }

    /// Gives the folder to [`NOBODY`], with a copy of snugfit: that user may be unable to read the
    /// build folder.
    pub(crate) fn give_to_nobody(&self) {
        copy_snugfit(&self.path("snugfit"));
        let mut chown = self.command("chown");
        chown.arg("-R").arg(NOBODY.to_string()).arg(self.path(""));
        assert!(chown.status().expect("chown").success());
    }

    /// Runs the job that was given before [`Self::give_to_nobody`].
    pub(crate) fn run_without_root(&self) -> Ended {
        let mut command = self.command("env");
        command.arg(self.path("snugfit")).arg("runner").arg(self.path("job"));
        command.env("TMPDIR", self.path("scratch")).current_dir(self.path(""));
        self.finish(command.uid(NOBODY).gid(NOBODY).spawn().expect("the runner starts"))
    }

    pub(crate) fn stage(&self, stage: &str) -> Ended {
        self.finish(self.runner().args(["--stage", stage]).spawn().expect("the runner starts"))
    }

    pub(crate) fn stage_in(&self, document: Value) -> Ended {
        self.give(document);
        self.stage("in")
    }

    pub(crate) fn finish(&self, mut runner: Child) -> Ended {
        Ended { status: runner.wait().expect("the runner ends").code(), report: self.report() }
    }

    pub(crate) fn report(&self) -> Value {
        let bytes = fs::read(self.path("job/report.json")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Waits until the first executor's tail has `text`.
    #[track_caller]
    pub(crate) fn await_stdout(&self, text: &str) {
        wait_until(text, || self.report()["executors"][0]["stdout"].to_string().contains(text));
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn exited(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{:#}", self.report);
        assert_eq!(self.report["failure"], Value::Null, "{:#}", self.report);
        self
    }

    #[track_caller]
    pub(crate) fn failed(&self, parts: &[&str]) -> &Self {
        assert_eq!(self.status, Some(125), "{:#}", self.report);
        assert_has(self.report["failure"].as_str().unwrap_or_default(), parts);
        self
    }

    #[track_caller]
    pub(crate) fn noted(&self, parts: &[&str]) -> &Self {
        assert_has(&self.report["notes"].to_string(), parts);
        self
    }

    pub(crate) fn stdout(&self, executor: usize) -> &str {
        self.report["executors"][executor]["stdout"].as_str().unwrap_or_default()
    }

    pub(crate) fn exit_codes(&self) -> Vec<i64> {
        let logs = self.report["executors"].as_array().into_iter().flatten();
        logs.filter_map(|log| log["exit_code"].as_i64()).collect()
    }
}

/// Where a task's path is on this machine, between the stages.
pub(crate) fn staged(path: &str) -> String {
    format!("scratch/task/root{path}")
}

pub(crate) fn shell(line: &str) -> Value {
    json!({"command": ["sh", "-c", line]})
}

fn with_parent(path: &Path) -> &Path {
    fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
    path
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Whether any process has `mark` in its command line.
pub(crate) fn is_running(mark: &str) -> bool {
    let processes = fs::read_dir("/proc").expect("/proc").flatten();
    let mut lines = processes.flat_map(|process| fs::read(process.path().join("cmdline")));
    lines.any(|line| String::from_utf8_lossy(&line).contains(mark))
}
