//! The step beside a cluster of the user's own, which is modelled here as a number of slots.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    time::Duration,
};

use super::step;
use crate::{
    catalog::EngineKind,
    control::{
        ClusterSettings, ControlSettings, Entry, Ledger, State,
        fixtures::{catalog, request, secs},
    },
    model::{
        Action, Attempt, Buying, CloudCall, ClusterCall, ClusterJob, ClusterLimits, Fact, NodeSize,
        Outcome, Site, Start, Submission, TaskId, TaskState,
    },
    plan::Policy,
    task::Request,
    units::{Bytes, Gpus, Millicores},
};

const MAX_PENDING: usize = 5;
const LONGEST_JOB: Duration = Duration::from_hours(10);

struct World {
    state: State,
    settings: ControlSettings,
    policy: Policy,
    now: u64,
    facts: Vec<Fact>,
    stored: Vec<Entry>,
    slots: usize,
    /// The cluster's queue, in order.
    pending: Vec<ClusterJob>,
    running: BTreeMap<TaskId, ClusterJob>,
    submitted: BTreeSet<Attempt>,
    on_nodes: BTreeSet<Attempt>,
    ended: BTreeMap<Attempt, Outcome>,
    launched: Vec<String>,
}

fn limits() -> Fact {
    let size = NodeSize { cpus: Millicores::cpus(4), memory: Bytes::gib(3), gpus: Gpus::ZERO };
    Fact::ClusterLimits(Ok(ClusterLimits { sizes: vec![size], longest_job: Some(LONGEST_JOB) }))
}

impl World {
    fn new(slots: usize, has_cloud: bool) -> Self {
        Self::under(Policy::default(), slots, has_cloud)
    }

    fn under(policy: Policy, slots: usize, has_cloud: bool) -> Self {
        let cluster = ClusterSettings { max_pending: MAX_PENDING, has_cloud, wait: secs(30) };
        let settings = ControlSettings { cluster: Some(cluster), ..ControlSettings::default() };
        let ledger = Ledger::load([]).unwrap();
        let state = State::recover(&catalog(), &policy, settings.clone(), ledger, secs(0)).unwrap();
        let (stored, pending, running, submitted, on_nodes, ended, launched) = Default::default();
        let (now, facts) = (0, vec![limits()]);
        Self {
            state,
            settings,
            policy,
            now,
            facts,
            stored,
            slots,
            pending,
            running,
            submitted,
            on_nodes,
            ended,
            launched,
        }
    }

    fn submit(&mut self, tasks: impl IntoIterator<Item = u64>, request: &Request) {
        self.facts.extend(tasks.into_iter().map(|task| {
            let (task, kind, request) = (TaskId(task), "any".into(), request.clone());
            Fact::Submitted(Submission { task, kind, request, declares_disk: true })
        }));
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += 1;
            for action in step(&mut self.state, take(&mut self.facts), secs(self.now)) {
                self.carry_out(action);
            }
            self.stored.extend(self.state.take_entries());
            assert!(self.pending.len() <= MAX_PENDING, "{:?}", self.pending);
            while self.running.len() < self.slots && !self.pending.is_empty() {
                let job = self.pending.remove(0);
                self.facts.push(Fact::Started(job.attempt));
                assert!(self.running.insert(job.attempt.task, job).is_none());
            }
            let is_elsewhere = |it: &Attempt| !self.running.contains_key(&it.task);
            assert!(self.on_nodes.iter().all(is_elsewhere), "a task runs twice");
            let reason = |job: &ClusterJob| Fact::Pending {
                attempt: job.attempt,
                reason: "Resources".into(),
            };
            self.facts.extend(self.pending.iter().map(reason));
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Start(Start { attempt, .. })
            | Action::Cluster(ClusterCall::Submit(ClusterJob { attempt, .. }))
                if self.ended.contains_key(&attempt) =>
            {
                self.report_end(attempt, self.ended[&attempt].clone());
            }
            Action::Cluster(ClusterCall::Submit(job))
                if self
                    .running
                    .get(&job.attempt.task)
                    .is_some_and(|it| it.attempt == job.attempt) =>
            {
                self.facts.push(Fact::Started(job.attempt));
            }
            Action::Cluster(ClusterCall::Submit(job)) => {
                self.pending.extend(self.submitted.insert(job.attempt).then_some(job));
            }
            Action::Cancel(it) if self.on_nodes.remove(&it) => {
                self.report_end(it, Outcome::Canceled)
            }
            Action::Close(node) => self.facts.push(Fact::Closed { node, is_empty: true }),
            Action::Cluster(ClusterCall::Cancel(it)) if self.running.contains_key(&it.task) => {
                self.end(it.task.0, Outcome::Canceled);
            }
            Action::Cluster(ClusterCall::Recall(it) | ClusterCall::Cancel(it))
                if self.pending.iter().any(|job| job.attempt == it) =>
            {
                self.end(it.task.0, Outcome::Canceled);
            }
            Action::Start(start) => {
                self.on_nodes.insert(start.attempt);
                self.facts.push(Fact::Started(start.attempt));
            }
            Action::Call(call) => {
                if let CloudCall::Launch(launch) = &call {
                    let usable = catalog().usable_by_name(&launch.node_type, EngineKind::Local);
                    self.facts.push(Fact::Joined { node: launch.node, usable: usable.unwrap() });
                    self.launched.push(launch.node_type.clone());
                }
                self.facts.push(Fact::Replied { call, result: Ok(()) });
            }
            _ => {}
        }
    }

    fn end(&mut self, task: u64, outcome: Outcome) {
        let pending = self.pending.extract_if(.., |job| job.attempt.task.0 == task).next();
        let attempt = pending.or_else(|| self.running.remove(&TaskId(task))).unwrap().attempt;
        self.report_end(attempt, outcome);
    }

    fn report_end(&mut self, attempt: Attempt, outcome: Outcome) {
        self.ended.insert(attempt, outcome.clone());
        self.facts.push(Fact::Ended { attempt, outcome, measured: Default::default() });
    }

    /// The facts that were on their way are lost.
    fn restart(&mut self) {
        let latest: BTreeMap<_, _> =
            self.stored.iter().map(|it| ((it.kind, &it.key), it)).collect();
        let ledger = Ledger::load(latest.into_values().cloned()).unwrap();
        let (settings, now) = (self.settings.clone(), secs(self.now));
        self.state = State::recover(&catalog(), &self.policy, settings, ledger, now).unwrap();
        self.facts = vec![limits()];
    }

    #[track_caller]
    fn assert_is(&self, task: u64, state: TaskState, words: &str) {
        let (found, reason) = self.state.status(TaskId(task)).unwrap();
        let reason = reason.unwrap_or_default();
        assert!(found == state && reason.contains(words), "{found:?}: {reason}");
    }

    fn sites(&self, task: u64) -> Vec<Site> {
        self.state.tasks[TaskId(task)].attempts.iter().map(|attempt| attempt.node).collect()
    }
}

#[test]
fn without_a_cloud_a_scatter_goes_through_a_bounded_queue_in_order_and_nothing_is_bought() {
    let mut world = World::new(2, false);
    world.submit(1..=20, &request(1));
    world.pass(600);
    world.assert_is(2, TaskState::Running, "");
    world.assert_is(7, TaskState::Waiting, "in the cluster's queue: Resources");
    world.assert_is(8, TaskState::Waiting, "no more than 5 may be pending");
    assert_eq!(world.state.waits().iter().map(|it| it.count).sum::<u64>(), 18);
    for task in 1..=20 {
        world.end(task, Outcome::Exited(0));
        world.pass(3);
        world.assert_is(task, TaskState::Complete, "");
        assert_eq!(world.sites(task), [Site::Cluster]);
    }
    assert_eq!((world.submitted.len(), world.launched.len()), (20, 0));
    assert!(world.state.wake_at() > Some(secs(world.now)));
}

#[test]
fn a_scatter_fills_the_cluster_and_only_the_rest_is_bought_for() {
    let mut world = World::new(12, true);
    world.submit(1..=19, &request(1));
    world.pass(30);
    assert_eq!((world.running.len(), world.launched.len()), (12, 0));
    world.pass(10);
    assert_eq!((world.running.len(), world.on_nodes.len(), world.pending.len()), (12, 7, 0));
    // The local engine keeps no cpu, so seven tasks take four nodes of two cpus or one of eight.
    let cpus = |name: &String| if name == "m.large" { 8 } else { 2 };
    assert_eq!(world.launched.iter().map(cpus).sum::<u32>(), 8, "{:?}", world.launched);
    // The two tasks behind the pending ones were never submitted.
    assert_eq!(world.submitted.len(), 12 + MAX_PENDING);
}

#[test]
fn a_job_that_starts_as_it_is_taken_back_runs_on_and_is_not_bought_for() {
    let mut world = World::new(0, true);
    world.submit([1], &request(1));
    world.pass(31);
    let job = world.pending.remove(0);
    world.running.insert(TaskId(1), job.clone());
    world.facts.clear();
    world.pass(5);
    assert!(world.state.tasks.job(TaskId(1)).unwrap().is_recalled);
    world.facts.push(Fact::Started(job.attempt));
    world.end(1, Outcome::Canceled);
    world.pass(60);
    world.assert_is(1, TaskState::Canceled, "not through snugfit");
    assert_eq!(world.launched.len(), 0);
}

#[test]
fn tasks_that_a_limit_holds_up_take_the_clusters_room_when_it_comes_free() {
    let mut world = World::under(Policy { max_nodes: Some(0), ..Policy::default() }, 0, true);
    world.submit(1..=3, &request(1));
    world.pass(100);
    assert_eq!(world.pending.len(), 3, "nothing can ever be bought, so none is taken back");

    let mut world = World::new(0, true);
    world.facts.push(Fact::Buying(Buying::Paused));
    world.submit(1..=30, &request(1));
    world.pass(600);
    assert_eq!((world.pending.len(), world.submitted.len()), (1, MAX_PENDING + 1));
    world.slots = 30;
    world.pass(15);
    assert_eq!(world.running.len(), 30);
}

#[test]
fn a_task_larger_than_every_node_is_refused_or_else_bought_for_at_once() {
    let mut world = World::new(1, false);
    world.submit([1], &request(6));
    world.pass(1);
    let words = "no node of the cluster has 6 cpus and 1 GiB of memory; the nearest has 4 cpus";
    world.assert_is(1, TaskState::Unfit, words);

    let mut world = World::new(1, true);
    world.submit([1], &request(6));
    world.submit([2], &Request { node_type: Some("m.small".into()), ..request(1) });
    world.pass(35);
    assert_eq!((world.on_nodes.len(), world.submitted.len()), (2, 0));
}

#[test]
fn jobs_that_no_cloud_could_run_keep_their_place_and_hold_up_no_other_task() {
    let mut world = World::new(0, true);
    let huge = NodeSize { cpus: Millicores::cpus(64), memory: Bytes::gib(9), gpus: Gpus::ZERO };
    world.facts =
        vec![Fact::ClusterLimits(Ok(ClusterLimits { sizes: vec![huge], longest_job: None }))];
    world.submit(1..=5, &request(64));
    world.pass(100);
    world.submit([6], &request(1));
    world.pass(70);
    assert_eq!((world.pending.len(), world.submitted.len(), world.on_nodes.len()), (5, 5, 1));
}

#[test]
fn a_cluster_that_refuses_a_job_or_cannot_be_used_fails_no_task_that_a_cloud_can_run() {
    for has_cloud in [false, true] {
        let mut world = World::new(0, has_cloud);
        world.submit([1], &request(1));
        world.pass(1);
        world.end(1, Outcome::NotStarted("Invalid account".to_owned()));
        world.facts.push(Fact::ClusterLimits(Err("no such partition".into())));
        world.submit([2], &request(1));
        world.pass(40);
        if has_cloud {
            assert_eq!(world.on_nodes.len(), 2);
        } else {
            world.assert_is(1, TaskState::Failed, "Invalid account");
            world.assert_is(2, TaskState::Waiting, "cannot be used: no such partition");
        }
    }
}

#[test]
fn retries_get_more_memory_as_far_as_the_largest_node_and_then_a_node_is_bought() {
    for has_cloud in [false, true] {
        let mut world = World::new(1, has_cloud);
        world.submit([1], &request(1));
        for _ in 0..2 {
            world.pass(2);
            world.end(1, Outcome::OutOfMemory { status: 137, cause: None });
        }
        world.pass(40);
        let attempts = &world.state.tasks[TaskId(1)].attempts;
        let gib = Vec::from_iter(attempts.iter().map(|it| it.request.memory.get() >> 30));
        assert_eq!(gib, [1, 2, if has_cloud { 4 } else { 3 }]);
        assert_eq!(world.sites(1)[2] == Site::Cluster, !has_cloud);
    }
}

#[test]
fn a_job_that_runs_out_of_time_gets_more_as_far_as_the_partition_allows() {
    let mut world = World::new(1, false);
    world.submit([1], &request(1));
    let hours = Duration::from_hours;
    for (given, had) in
        [(None, hours(1)), (Some(hours(4)), hours(4)), (Some(LONGEST_JOB), LONGEST_JOB)]
    {
        world.pass(2);
        assert_eq!(world.running[&TaskId(1)].time, given);
        world.end(1, Outcome::OutOfJobTime(had));
    }
    world.pass(1);
    world.assert_is(1, TaskState::Failed, "after 10h, and no job may run longer there");
}

#[test]
fn a_lost_node_costs_a_retry_unless_the_task_must_not_be_restarted() {
    let mut world = World::new(2, false);
    world.submit([1], &request(1));
    world.submit([2], &Request { forbids_restart: true, ..request(1) });
    world.pass(2);
    [1, 2].into_iter().for_each(|task| world.end(task, Outcome::Lost));
    world.pass(2);
    assert_eq!(world.sites(1), [Site::Cluster; 2]);
    world.assert_is(2, TaskState::Failed, "must not be restarted");
}

#[test]
fn a_restart_submits_nothing_twice_and_forgets_no_cancel() {
    let mut world = World::new(1, false);
    world.submit(1..=8, &request(1));
    world.pass(3);
    let cancels = vec![Fact::Canceled(TaskId(2)), Fact::Canceled(TaskId(8))];
    // The server dies after it has stored this step, and before it acts.
    step(&mut world.state, cancels, secs(world.now));
    world.stored.extend(world.state.take_entries());
    world.restart();
    world.pass(3);
    world.assert_is(1, TaskState::Running, "");
    [2, 8].into_iter().for_each(|task| world.assert_is(task, TaskState::Canceled, ""));
    assert!(world.submitted.iter().all(|it| it.number == 1) && world.submitted.len() == 7);
    assert_eq!((world.state.totals().running, world.state.totals().cluster_jobs), (1, 6));
}

#[test]
fn going_down_takes_the_pending_jobs_back_until_the_server_is_resumed() {
    let mut world = World::new(1, false);
    world.submit(1..=3, &request(1));
    world.pass(2);
    world.facts.push(Fact::Buying(Buying::Down));
    world.pass(5);
    assert_eq!((world.running.len(), world.pending.len()), (1, 0));
    world.assert_is(2, TaskState::Waiting, "snugfit resume");
    world.facts.push(Fact::Buying(Buying::On));
    world.pass(1);
    assert_eq!(world.pending.len(), 2);
}

/// `pass` checks at every step that no task runs twice, and that the queue keeps its bound.
#[test]
fn whatever_happens_every_task_ends_once_and_no_job_is_left() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let policy = Policy { max_nodes: random.bool().then_some(1), ..Policy::default() };
        let (mut world, mut last) = (World::under(policy, 2, seed % 4 != 0), 0);
        for _ in 0..60 {
            let running =
                random.choice(world.running.keys().map(|task| task.0).collect::<Vec<_>>());
            match (random.u8(..10), running) {
                (0..=2, _) => {
                    let first = last + 1;
                    last += random.u64(1..6);
                    world.submit(first..=last, &request(random.u64(1..7)));
                }
                (3, _) => world.slots = random.usize(..4),
                (4, _) => world.facts.push(Fact::Canceled(TaskId(random.u64(..=last)))),
                (5, _) => {
                    let buying = random.choice([Buying::On, Buying::Paused, Buying::Down]);
                    world.facts.extend(buying.map(Fact::Buying));
                }
                (6, _) => world.restart(),
                (_, Some(task)) => {
                    let out_of_memory = Outcome::OutOfMemory { status: 137, cause: None };
                    let out_of_time = Outcome::OutOfJobTime(LONGEST_JOB);
                    let ends = [Outcome::Exited(0), Outcome::Lost, out_of_memory, out_of_time];
                    world.end(task, random.choice(ends).unwrap());
                }
                (_, None) => {}
            }
            world.pass(random.u64(1..20));
        }
        world.facts.push(Fact::Buying(Buying::On));
        world.slots = 3;
        for _ in 0..200 {
            world.pass(5);
            let running: Vec<TaskId> = world.running.keys().copied().collect();
            running.into_iter().for_each(|task| world.end(task.0, Outcome::Exited(0)));
            take(&mut world.on_nodes)
                .into_iter()
                .for_each(|it| world.report_end(it, Outcome::Exited(0)));
        }
        let totals = world.state.totals();
        assert_eq!(
            (totals.ended, totals.cluster_jobs),
            (last as usize, 0),
            "seed {seed}: {totals:?}"
        );
        let successes = world.ended.iter().filter(|(_, end)| **end == Outcome::Exited(0));
        let tasks: Vec<TaskId> = successes.map(|(attempt, _)| attempt.task).collect();
        assert!(tasks.is_sorted_by(|a, b| a < b), "seed {seed}: a task succeeded twice");
    }
}
