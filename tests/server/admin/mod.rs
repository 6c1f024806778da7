//! The routes under `/api/v1`, and the commands that call them.

mod advise;
mod fleet;
mod machine;
mod preferences;
mod reaching;
mod tasks;
mod usage;

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::{
    common::wait::poll,
    support::{Server, assert_has, shell_task},
};

/// The status and output of a finished command.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn by(command: &mut Command) -> Self {
        command.output().expect("snugfit starts").into()
    }

    /// Asserts success and each of `parts` in standard output.
    #[track_caller]
    fn prints(self, parts: &[&str]) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        assert_has(&self.stdout, parts);
        self
    }

    #[track_caller]
    fn notes(self, parts: &[&str]) -> Self {
        assert_has(&self.stderr, parts);
        self
    }

    #[track_caller]
    fn is_refused(&self, parts: &[&str]) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{self:#?}");
        assert_has(&self.stderr, parts);
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.prints(&[]).stdout).expect("one JSON document")
    }
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
        Self { status: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

/// A client that finds the server by its state folder. `line` is split as a shell would.
fn command(server: &Server, line: &str) -> Command {
    let mut command = server.setup.snugfit();
    command.args(shlex::split(line).expect("closed quotes")).args(["--state-dir", "state"]);
    command
}

fn run(server: &Server, line: &str) -> Outcome {
    Outcome::by(&mut command(server, line))
}

/// Polls `route` until `is_wanted` accepts its answer, and returns that.
#[track_caller]
fn await_answer(server: &Server, route: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let ask = || server.get(&format!("/api/v1/{route}")).ok();
    let answer = poll(|| Some(ask()).filter(&is_wanted));
    answer.unwrap_or_else(|| panic!("{route} stays at {:#}", ask()))
}

#[track_caller]
fn await_reason(server: &Server, id: &str, part: &str) -> Value {
    let has_it = |story: &Value| story["reason"].as_str().is_some_and(|all| all.contains(part));
    await_answer(server, &format!("tasks/{id}/why"), has_it)
}

fn submit(server: &Server, name: &str, workflow: &str, cpus: u32) -> String {
    let mut task = shell_task(name, "true");
    task["tags"] = json!({"workflow": workflow});
    task["resources"]["cpu_cores"] = cpus.into();
    server.create(&task)
}

/// One field of each entry of a list.
fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().expect("a list").iter().map(|entry| entry[field].clone()).collect()
}
