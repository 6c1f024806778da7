//! Azure Batch, as a mock that validates each request against Batch's model and really runs the
//! tasks.

mod commands;
mod faults;
mod pools;
mod run;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{common::wait::poll, contract, mock::Mock, support::Setup};

const SMALL: &str = "Standard_D2d_v5";
/// This size has 16 cpus, 64 GiB of memory and a disk of 256 GiB.
const LARGE: &str = "Standard_D16_disk";
const PROGRAM_URL: &str = "https://lab.test/snugfit-x86_64?sig=hunter2";

/// What the mock holds, and has seen.
#[derive(Debug, Deserialize)]
struct Account {
    pools: Vec<Value>,
    jobs: Vec<String>,
    tasks: Vec<String>,
    machines: Vec<String>,
    runs: Vec<Run>,
    /// The tasks that were running when their pool or job was deleted.
    killed_tasks: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct Run {
    task: String,
    slots: u64,
    machine: String,
    size: String,
}

fn mock() -> Mock {
    let mock = Mock::start("batch");
    configure(&mock, json!({"blobs": {PROGRAM_URL: env!("CARGO_BIN_EXE_snugfit")}}));
    mock
}

fn configure(mock: &Mock, settings: Value) {
    mock.send("batch", settings);
}

/// The settings that point at the mock are in the file `batch.toml`, so `options` override them.
fn setup(mock: &Mock, options: &str) -> Setup {
    let own = [
        ("engine.batch.program", &*PROGRAM_URL.replace("x86_64", "{arch}")),
        ("scale.batch_window", "0s"),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()));
    let settings = mock.connection.settings.clone().into_iter().chain(own);
    let config: String = settings.map(|(key, value)| format!("{key} = '{value}'\n")).collect();
    let setup =
        Setup::new(&format!("--config batch.toml --runtime host --allow-path data {options}"));
    let variables = mock.connection.env.iter();
    variables.fold(setup.file("batch.toml", config), |setup, (name, value)| setup.env(name, value))
}

fn account(mock: &Mock) -> Account {
    mock.query("account", json!({}))
}

#[track_caller]
fn await_account(mock: &Mock, is_as_expected: impl Fn(&Account) -> bool) -> Account {
    let found = poll(|| Some(account(mock)).filter(&is_as_expected));
    found.unwrap_or_else(|| panic!("{:#?}", account(mock)))
}

/// Asserts that no pool or job is left, and that no task was cut short.
#[track_caller]
fn await_nothing_left(mock: &Mock) -> Account {
    let account = await_account(mock, |it| it.pools.is_empty() && it.jobs.is_empty());
    assert_eq!(account.killed_tasks, [""; 0]);
    account
}

fn count_of(mock: &Mock, operation: &str) -> usize {
    mock.requests().iter().filter(|request| request.name == operation).count()
}

#[test]
#[ignore = "needs root, bubblewrap, Python and Batch's published model"]
fn keeps_the_contract() {
    let mock = mock();
    mock.send("set", json!({"page_size": 2, "delay": 0.3}));
    contract::check(&mut setup(&mock, "--max-nodes 3").start());
    let mut runs: Vec<_> = await_nothing_left(&mock).runs.into_iter().map(|it| it.task).collect();
    runs.sort();
    assert!(runs.is_sorted_by(|a, b| a != b), "a task ran twice: {runs:?}");
}

#[test]
#[ignore = "needs root, bubblewrap, Python and Batch's published model"]
fn keeps_the_contract_in_the_users_pool_and_leaves_it_alone() {
    let mock = mock();
    let pool =
        json!({"id": "mine", "vmSize": SMALL, "taskSlotsPerNode": 8, "targetDedicatedNodes": 2});
    mock.send("make_pool", pool);
    let before = await_account(&mock, |it| it.machines.len() == 2);
    contract::check(&mut setup(&mock, "--set engine.batch.pool=mine").start());
    let after = await_account(&mock, |it| it.jobs.is_empty());
    assert_eq!((after.pools, after.machines), (before.pools, before.machines));
    let requests = mock.requests();
    assert!(requests.iter().all(|it| it.method == "GET" || it.target.starts_with("/jobs")));
}
