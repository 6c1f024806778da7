use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    control::Progress,
    model::{Attempt, Event, EventKind, NodeId, Preemption, TaskState, TaskSummary},
    store::{NewTask, Round, Selection},
    task::{Request, Reservation},
    tes::Document,
    units::{Bytes, Millicores},
};

const KILLED: i32 = 137;

/// A store with one task, whose first attempt was preempted.
struct Restarted {
    store: Store,
    task: TaskId,
    attempts: Vec<AttemptSummary>,
    _folder: TempDir,
}

fn request() -> Request {
    Request::new(Millicores::cpus(2), Bytes::gib(4), Bytes::gib(10))
}

fn attempt(number: u32) -> AttemptSummary {
    let start = Duration::from_secs(100) * number;
    let cpu_time = Some(Duration::from_secs(20));
    AttemptSummary {
        number,
        node: NodeId(number.into()).into(),
        request: request(),
        reserved: None,
        started_at: start,
        ended_at: Some(start + Duration::from_secs(50)),
        held_for: Duration::from_secs(10),
        peak_scratch: None,
        peak_memory: Some(Bytes::gib(3)),
        preemption: None,
        consumption: Some(Consumption { cpu_time, ..Consumption::ZERO }.into()),
        waited_for: None,
    }
}

fn log(exit_code: i32) -> AttemptLog {
    let executor = ExecutorLog {
        start_time: Timestamp::UNIX_EPOCH,
        end_time: Some(Timestamp::UNIX_EPOCH),
        stdout: String::new(),
        stderr: format!("status {exit_code}"),
        exit_code: Some(exit_code),
    };
    let report = JobReport { executors: vec![executor], ..JobReport::default() };
    AttemptLog { report, ..AttemptLog::default() }
}

impl Restarted {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let task = NewTask {
            document: Document::default(),
            warnings: Vec::new(),
            kind: "align".into(),
            workflow: None,
            request: request(),
            declares_disk: true,
        };
        let task = store.submissions().add(&[task.into()], Duration::ZERO).unwrap()[0].task;
        let first = AttemptSummary {
            reserved: Some(Reservation { cpus: Millicores::new(500), memory: Bytes::gib(1) }),
            preemption: Some(Preemption::NodeShort),
            ..attempt(1)
        };
        let restarted = Self { store, task, attempts: vec![first], _folder: folder };
        restarted.record(TaskState::Waiting, &[(1, KILLED)]);
        restarted
    }

    /// `logs` has the number and the exit code of each attempt whose end is reported.
    fn record(&self, state: TaskState, logs: &[(u32, i32)]) {
        let task = TaskSummary {
            id: self.task,
            kind: "align".into(),
            state,
            submitted_at: Duration::ZERO,
            attempts: self.attempts.clone(),
            reason: None,
            exit_status: (state == TaskState::Complete).then_some(0),
        };
        let logs = logs.iter().map(|&(number, it)| (Attempt { task: self.task, number }, log(it)));
        // A round that has no entry, event or log is skipped.
        let (at, kind) = (Duration::ZERO, EventKind::NodeReady);
        let round = Round {
            progress: Progress { tasks: vec![task], ..Progress::default() },
            events: vec![Event { at, kind, node: None, task: None, message: String::new() }],
            logs: logs.collect(),
            at,
        };
        self.store.rounds().record(&round).unwrap();
    }

    fn shown(&self, live_log: Option<AttemptLog>) -> Value {
        let mut task = self.store.tes().task(self.task).unwrap().unwrap();
        task.log = live_log.or(task.log);
        json!(of(task, &self.store).show(String::new(), View::Full, Client::Other))
    }
}

#[test]
fn a_restarted_task_stays_running_and_ends_with_only_its_last_attempts_status() {
    let mut task = Restarted::new();
    let waiting = task.shown(None);
    assert_eq!([&waiting["state"], &waiting["logs"][0]["logs"]], [&json!("RUNNING"), &json!([])]);
    assert_eq!(waiting["logs"][0]["metadata"]["reserved_cpus"], "0.5");

    task.attempts.push(attempt(2));
    task.record(TaskState::Complete, &[(2, 0), (1, KILLED)]);
    let ended = task.shown(None);
    let log = &ended["logs"][0];
    assert_eq!([&ended["state"], &log["logs"][0]["exit_code"]], [&json!("COMPLETE"), &json!(0)]);
    let keys = ["attempts", "restarts", "cpus", "reserved_cpus", "cpus_used"];
    assert_eq!(keys.map(|key| &log["metadata"][key]), ["2", "1", "2", "2", "0.5"]);
    let told = log["system_logs"][0].as_str().unwrap();
    assert!(told.contains("n1 ran short of memory") && told.contains("no retry"), "{told}");
    assert!(!told.contains(&KILLED.to_string()), "{told}");

    let (_, rows) = task.store.tasks().page(&Selection::default(), None, 1).unwrap();
    assert_eq!((rows[0].exit_code, &rows[0].attempts), (Some(0), &task.attempts));
    let counts = task.store.history().count_preemptions().unwrap();
    assert_eq!(counts, [("node-short".to_owned(), 1)].into());
}

#[test]
fn a_task_that_is_canceled_before_its_restart_shows_no_status() {
    let task = Restarted::new();
    task.record(TaskState::Canceled, &[]);
    assert_eq!(task.shown(None)["logs"][0]["logs"], json!([]));
}

#[test]
fn a_failing_status_is_not_shown_while_the_task_may_yet_run_again() {
    let task = Restarted::new();
    assert_eq!(task.shown(Some(log(KILLED)))["logs"][0]["logs"], json!([]));
    assert_eq!(task.shown(Some(log(0)))["logs"][0]["logs"][0]["exit_code"], 0);
}
