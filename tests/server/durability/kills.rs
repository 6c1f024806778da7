//! `kill -9` at random moments, while a client creates tasks and they run.

use std::{collections::BTreeMap, env, process::Stdio, thread, time::Duration};

use super::*;
use crate::{common::wait::let_time_pass, support::TASKS};

const KILLS: usize = 20;
/// The client is at most this many tasks ahead of those that have run, so that it is creating tasks
/// at every kill.
const LEAD: usize = 40;
/// With these options nodes come and go, and a large task has a volume of its own.
const CHURN: &str = "--max-nodes 2 --set scratch.dedicated_from=2GiB";

#[test]
#[ignore = "needs root and bubblewrap"]
fn twenty_kills_during_a_thousand_tasks_lose_and_duplicate_none() {
    survive_kills(isolated(CHURN), 1000);
}

#[test]
#[ignore = "needs bubblewrap"]
fn kills_lose_and_duplicate_no_task_without_cgroups_and_volumes() {
    survive_kills(plain(CHURN), 150);
}

fn survive_kills(setup: Setup, count: usize) {
    let seed = env::var("SNUGFIT_TEST_SEED").map_or(5, |seed| seed.parse().expect("a number"));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut moments: Vec<usize> = (0..KILLS).map(|_| random.usize(..count - LEAD)).collect();
    moments.sort_unstable();
    let mut server = setup.start();
    let client = Client::of(&server);
    let acknowledged = thread::scope(|scope| {
        let creating = scope.spawn(move || client.create(count));
        for moment in moments {
            wait_until("tasks to run", || server.setup.executions().len() >= moment);
            // Time is the input here: it sets when each kill comes, and how long the outage is.
            let_time_pass(Duration::from_micros(random.u64(..100_000)));
            server.kill();
            match random.u8(..4) {
                0 => kill_while_starting(&server.setup, random.u64(..150_000)),
                1 => let_time_pass(Duration::from_millis(random.u64(..300))),
                _ => {}
            }
            server.restart();
        }
        creating.join().expect("the client gets every task in")
    });

    // A create that was not answered may have been stored. Such a task must run once too.
    let stored = stored_tasks(&server);
    for (id, name) in &acknowledged {
        assert_eq!(stored.get(id), Some(name), "{id} was acknowledged");
    }
    for (id, name) in &stored {
        let status = status_of(name);
        let task = server.await_state(id, if status == 0 { "COMPLETE" } else { "EXECUTOR_ERROR" });
        let log = &task["logs"][0]["logs"][0];
        assert_eq!((&log["exit_code"], &log["stdout"]), (&json!(status), &json!(name)), "{task:#}");
    }
    let mut names: Vec<String> = stored.into_values().collect();
    names.sort();
    assert_eq!(server.setup.executions(), names);
    assert_eq!(acknowledged.len(), count);
    assert!(!server.log().contains("task-retried"));
    server.stop_and_assert_nothing_is_left();
}

fn kill_while_starting(setup: &Setup, after_micros: u64) {
    let mut server = setup.serve().stderr(Stdio::null()).spawn().expect("snugfit starts");
    let_time_pass(Duration::from_micros(after_micros));
    server.kill().and_then(|()| server.wait()).expect("a child");
}

/// A tenth of the tasks fail, each with a status that its name gives.
fn status_of(name: &str) -> u32 {
    let number: u32 = name.parse().expect("a number");
    if number % 10 == 3 { number % 100 } else { 0 }
}

/// The name of each stored task, by its id.
fn stored_tasks(server: &Server) -> BTreeMap<String, String> {
    let page = server.get(&format!("{TASKS}?view=BASIC&page_size=2000")).ok();
    let text = |value: &Value| value.as_str().expect("text").to_owned();
    let tasks = page["tasks"].as_array().expect("a list of tasks");
    tasks.iter().map(|task| (text(&task["id"]), text(&task["name"]))).collect()
}

struct Client {
    post: reqwest::blocking::RequestBuilder,
    /// A task's JSON, whose name and status are placeholders.
    task: String,
    ran: std::path::PathBuf,
}

impl Client {
    fn of(server: &Server) -> Self {
        let task = counted(&server.setup, "@name", "printf @name; exit @status").to_string();
        let post = server.request(reqwest::Method::POST, TASKS);
        Self { post, task, ran: server.setup.path("data/ran") }
    }

    /// Returns the name of each task that was acknowledged, by its id. Each try has a new name.
    fn create(self, count: usize) -> BTreeMap<String, String> {
        let (mut acknowledged, mut tries) = (BTreeMap::new(), 0..);
        for created in 0..count {
            let ran = || fs::read_to_string(&self.ran).unwrap_or_default().lines().count();
            wait_until("tasks to run", || ran() + LEAD > created);
            let answer = poll(|| self.try_to_create(tries.next()?));
            let (id, name) = answer.expect("the server comes back");
            assert_eq!(acknowledged.insert(id, name), None, "an id was given twice");
        }
        acknowledged
    }

    fn try_to_create(&self, number: u32) -> Option<(String, String)> {
        let name = number.to_string();
        let task = self.task.replace("@name", &name);
        let mut task: Value =
            serde_json::from_str(&task.replace("@status", &status_of(&name).to_string())).ok()?;
        if number % 25 == 7 {
            task["resources"]["disk_gb"] = json!(2);
        }
        let reply = self.post.try_clone()?.json(&task).send().ok()?;
        assert_eq!(reply.status(), 200);
        Some((reply.json::<Value>().ok()?["id"].as_str()?.to_owned(), name))
    }
}
