//! A user with an account at moto.

use std::{
    collections::BTreeMap,
    env,
    process::{Command, Stdio},
};

use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use crate::{contract::Outcome, mock::Mock};

/// A small static program, for tests in which no machine boots.
pub(super) const STAND_IN: &str = "--binary /bin/busybox";

pub(super) struct Account {
    pub mock: Mock,
    pub home: TempDir,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Server {
    pub id: String,
    pub image: String,
    pub address: String,
    pub script: String,
}

impl Account {
    pub(super) fn new() -> Self {
        Self { mock: Mock::start("stack"), home: TempDir::new().expect("a folder") }
    }

    /// `line` is split at spaces. The command has credentials, and only the settings that it names.
    pub(super) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_snugfit"));
        command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.home.path()).envs(&self.mock.connection.env);
        command.current_dir(&self.home).stdin(Stdio::null()).args(line.split_whitespace());
        command
    }

    /// The options that lead to the mock.
    pub(super) fn place(&self) -> String {
        let settings = self.mock.connection.settings.iter();
        settings.map(|(key, value)| format!(" --set={key}={value}")).collect()
    }

    pub(super) fn run(&self, line: &str) -> Outcome {
        outcome(&mut self.command(line))
    }

    #[track_caller]
    pub(super) fn refusal(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(2), "{outcome:?}");
        outcome.err
    }

    pub(super) fn resources(&self) -> BTreeMap<String, Vec<String>> {
        self.mock.query("resources", json!({}))
    }

    /// The calls that have changed something since this was last asked.
    pub(super) fn changes(&self) -> Vec<String> {
        self.mock.query("changes", json!({}))
    }

    pub(super) fn server(&self) -> Server {
        self.mock.query("server", json!({}))
    }

    /// The text of an object in the setup bucket.
    pub(super) fn setup_file(&self, key: &str) -> Option<String> {
        let buckets = self.resources().remove("buckets")?;
        let bucket = buckets.iter().find(|name| name.contains("setupbucket"))?;
        self.mock.query("get", json!({"bucket": bucket, "key": key}))
    }
}

pub(super) fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().expect("snugfit");
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
    Outcome { status: output.status.code(), out, err }
}

#[track_caller]
pub(super) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}
