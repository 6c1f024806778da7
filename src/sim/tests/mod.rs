//! Tests of the control step: its invariants under faults, and failures seen elsewhere.

mod buying;
mod checker;
mod clocks;
mod commands;
mod failures;
mod growth;
mod learning;
mod quotas;
mod races;
mod seeded;
mod silence;
mod sizing;
mod speed;
mod stragglers;

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use self::checker::{Checker, Violation};
use super::{Faults, Run, Scenario, event::SimEvent};
use crate::{
    catalog::{Catalog, NodeType},
    control,
    control::{ControlSettings, Ledger, SizingSettings},
    model::{Action, CloudCall, EventKind, Fact, Launch, Summary, TaskId, TaskState},
    plan::Policy,
    task::{Request, Task},
    units::{Bytes, Dollars, Millicores, Speed},
    workload::{Details, Numbered, Workload},
};

const SIZING: SizingSettings =
    SizingSettings { lowers_cpus: true, lowers_memory: true, raises: true, moves_stragglers: true };

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A type whose usable size is exactly as given.
fn node_type(name: &str, cpus: u64, gib: u64, cents: u64) -> NodeType {
    let (cpus, memory) = (Millicores::cpus(cpus), Bytes::gib(gib));
    NodeType {
        usable_cpus: Some(cpus),
        usable_memory: Some(memory),
        ..NodeType::new(name, cpus, memory + Bytes::gib(1), Dollars::new(cents * 10_000))
    }
}

/// A row of a task table.
#[derive(Clone)]
struct Tasks(Task, Details);

fn tasks(kind: &str, count: u64, cpus: u64, gib: u64, duration: Duration) -> Tasks {
    let request = Request::new(Millicores::cpus(cpus), Bytes::gib(gib), Bytes::gib(10));
    let details = Details {
        kind: kind.into(),
        declares_cpus: true,
        declares_memory: true,
        declares_disk: true,
        duration: Some(duration),
        ..Details::default()
    };
    Tasks(Task::new(kind, count, request), details)
}

impl Tasks {
    fn at(mut self, submit: Duration) -> Self {
        self.1.submit = submit;
        self
    }

    fn memory(mut self, memory: &str) -> Self {
        self.0.request.memory = memory.parse().unwrap();
        self
    }

    fn disk(mut self, gib: u64) -> Self {
        self.0.request.disk = Bytes::gib(gib);
        self
    }

    /// With a mean of so many cpus, and this peak of memory.
    fn uses(mut self, cpus: f64, memory: &str) -> Self {
        self.1.used.cpus = Some(Millicores::new((cpus * 1e3) as u64));
        self.1.used.memory = Some(memory.parse().unwrap());
        self
    }

    fn never_restarted(mut self) -> Self {
        self.0.request.forbids_restart = true;
        self
    }

    fn writing(mut self, gib: u64) -> Self {
        self.1.disk_used = Some(Bytes::gib(gib));
        self
    }
}

fn scenario(node_types: Vec<NodeType>, rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    let (tasks, details) = rows.into_iter().map(|Tasks(task, details)| (task, details)).unzip();
    Scenario {
        catalog: Catalog::new(node_types),
        policy: Policy::default(),
        settings: ControlSettings::default(),
        tasks: Numbered::new(Workload { tasks, details, ..Workload::default() }).unwrap(),
        history: Vec::new(),
        measured_on: Speed::ONE,
        boot_time: seconds(60),
        actual_memory: BTreeMap::new(),
        faults: Faults::default(),
    }
}

fn sized(node_types: Vec<NodeType>, rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    let settings = ControlSettings { sizing: SIZING, ..ControlSettings::default() };
    Scenario { settings, ..scenario(node_types, rows) }
}

/// Types of 1 to 64 cpus, each with 4 GiB and at 5 cents for a cpu, and a little less if large.
fn size_range() -> Vec<NodeType> {
    let of_size = |cpus: u64| node_type(&format!("m{cpus}"), cpus, 4 * cpus, 5 * cpus - cpus / 8);
    [1, 2, 4, 8, 16, 32, 64].map(of_size).into()
}

fn bill(summary: &Summary) -> f64 {
    summary.nodes.iter().map(|node| node.machine_cost.as_f64()).sum()
}

/// No fault occurs by chance, but the cloud answers listings, and scripted faults are in force.
fn scripted() -> Faults {
    Faults { until: Duration::MAX, ..Faults::default() }
}

type Hook<'a, T> = Box<dyn FnMut(&mut Vec<T>, Duration) + 'a>;

/// A simulation whose every step is checked, and whose facts and actions a test may change.
struct Trial<'a> {
    run: Run<'a>,
    checker: Checker<'a>,
    calls: Vec<(Duration, CloudCall)>,
    on_facts: Hook<'a, Fact>,
    /// Runs after the checker has seen the facts, to model a step that misreads them.
    on_checked_facts: Hook<'a, Fact>,
    /// Runs before the checker sees the actions, to model a faulty step.
    on_actions: Hook<'a, Action>,
    /// Runs after the checker has seen the actions, to model a faulty network.
    on_checked_actions: Hook<'a, Action>,
    /// Prints the facts and actions of each step.
    is_traced: bool,
}

impl<'a> Trial<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        Self {
            run: Run::new(scenario, Ledger::load([]).unwrap()).unwrap(),
            checker: Checker::new(scenario),
            calls: Vec::new(),
            on_facts: Box::new(|_, _| {}),
            on_checked_facts: Box::new(|_, _| {}),
            on_actions: Box::new(|_, _| {}),
            on_checked_actions: Box::new(|_, _| {}),
            is_traced: false,
        }
    }

    fn try_step(&mut self) -> Result<(), Violation> {
        let mut facts = self.run.observe().unwrap();
        let now = self.run.now();
        self.checker.check_world(&self.run)?;
        (self.on_facts)(&mut facts, now);
        self.checker.hear(&facts, now)?;
        (self.on_checked_facts)(&mut facts, now);
        self.trace("hears", &facts);
        let mut actions = self.run.decide(facts);
        self.trace("does", &actions);
        (self.on_actions)(&mut actions, now);
        self.checker.check_step(&self.run, &actions)?;
        let calls = actions.iter().filter_map(|action| match action {
            Action::Call(call) => Some((now, call.clone())),
            _ => None,
        });
        self.calls.extend(calls);
        (self.on_checked_actions)(&mut actions, now);
        self.run.act(actions).unwrap();
        Ok(())
    }

    fn trace(&self, verb: &str, items: &[impl Debug]) {
        if self.is_traced {
            items.iter().for_each(|item| println!("{:?} {verb} {item:?}", self.run.now()));
        }
    }

    fn step(&mut self) {
        self.try_step().unwrap();
    }

    fn run_until(&mut self, time: Duration) {
        while self.run.now() < time {
            self.step();
        }
    }

    /// Runs until the work is done, the faults are over and the fleet has settled; then shuts down.
    fn try_finish(&mut self) -> Result<Summary, Violation> {
        while !self.run.is_work_done() {
            self.try_step()?;
        }
        let faults_end =
            Some(self.run.scenario.faults.until).filter(|&until| until < Duration::MAX);
        let mut calm_from = self.run.now().max(faults_end.unwrap_or_default());
        while self.run.now() < calm_from + checker::SETTLING_TIME {
            if self.run.down_until > self.run.now() {
                calm_from = calm_from.max(self.run.down_until);
            }
            let silences = self.run.world.network.silences.count();
            self.try_step()?;
            // A silence is a fault for as long as its node lasts.
            if self.run.world.network.silences.count() < silences {
                calm_from = calm_from.max(self.run.now());
            }
        }
        self.checker.check_settled(&self.run)?;
        self.run.shut_down();
        self.try_step()?;
        while !self.run.is_torn_down() {
            self.try_step()?;
        }
        self.checker.check_nothing_left(&self.run)?;
        self.checker.check_times(&mut self.run)?;
        Ok(self.run.state.summary(self.run.time()))
    }

    fn finish(&mut self) -> Summary {
        self.try_finish().unwrap()
    }

    fn schedule_at(&mut self, at: Duration, event: SimEvent) {
        self.run.world.network.schedule(at - self.run.now(), event);
    }

    fn cancel_at(&mut self, at: Duration, task: u64) {
        self.schedule_at(at, SimEvent::Report(Fact::Canceled(TaskId(task))));
    }

    fn launches(&self) -> impl Iterator<Item = (Duration, &Launch)> {
        self.calls.iter().filter_map(|(at, call)| match call {
            CloudCall::Launch(launch) => Some((*at, launch)),
            _ => None,
        })
    }

    fn launches_of(&self, node_type: &str) -> usize {
        self.launches().filter(|(_, launch)| launch.node_type == node_type).count()
    }

    fn messages(&self, kind: EventKind) -> Vec<&str> {
        let events = self.run.events.iter().filter(|event| event.kind == kind);
        events.map(|event| event.message.as_str()).collect()
    }

    fn nodes_alive(&self) -> usize {
        self.run.world.cloud.nodes().len()
    }
}

fn count(summary: &Summary, state: TaskState) -> usize {
    summary.tasks.iter().filter(|task| task.state == state).count()
}
