//! The tracker, the step and the store together, against a scheduler that each test plays.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tempfile::TempDir;

use super::tracker::Tracker;
use crate::{
    catalog::{Catalog, EngineKind, NodeType},
    control,
    control::{ControlSettings, State},
    engine::{DirectTask, Explanation, Key, PendingStatus, Snapshot},
    model::{Action, CloudCall, Fact, Launch, NodeId, Overhead, SchedulerStatus, TaskId},
    plan::Policy,
    service::serve::intake::row,
    store::{Round, Store, TesFilter},
    task::{Direct, Feature, Request, Rule},
    units::{Bytes, Dollars, Millicores},
};

const BOOT: u64 = 20;

struct Cluster {
    _folder: TempDir,
    store: Store,
    state: State,
    tracker: Tracker,
    now: Duration,
    facts: Vec<Fact>,
    snapshot: Snapshot,
    /// Each launch, with the second at which it joins.
    launches: Vec<(u64, Launch)>,
    deleted: Vec<NodeId>,
    explanations: Vec<(Key, Explanation)>,
    steering: BTreeMap<NodeId, Vec<Key>>,
    withdrawn: Vec<Key>,
}

fn catalog() -> Catalog {
    let node_type = |name, cpus: u64, cents: u64| NodeType {
        usable_cpus: Some(Millicores::cpus(cpus)),
        usable_memory: Some(Bytes::gib(4 * cpus)),
        ..NodeType::new(
            name,
            Millicores::cpus(cpus),
            Bytes::gib(5 * cpus),
            Dollars::new(cents * 10_000),
        )
    };
    Catalog::new(vec![node_type("small", 4, 10), node_type("large", 16, 80)])
}

fn recover(store: &Store, now: Duration) -> (State, Tracker) {
    let policy = Policy { engine: EngineKind::Kubernetes, ..Policy::default() };
    let settings = ControlSettings { batch_window: Duration::ZERO, ..ControlSettings::default() };
    let state =
        State::recover(&catalog(), &policy, settings, store.rounds().ledger().unwrap(), now);
    (state.unwrap(), Tracker::new(store.submissions().open_direct().unwrap()))
}

impl Cluster {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let (state, tracker) = recover(&store, Duration::ZERO);
        Self {
            _folder: folder,
            store,
            state,
            tracker,
            now: Duration::ZERO,
            facts: Vec::new(),
            snapshot: Snapshot::default(),
            launches: Vec::new(),
            deleted: Vec::new(),
            explanations: Vec::new(),
            steering: BTreeMap::new(),
            withdrawn: Vec::new(),
        }
    }

    fn submit(&mut self, key: &str, cpus: u64, direct: Direct) -> &mut DirectTask {
        let request = Request::new(Millicores::cpus(cpus), Bytes::gib(1), Bytes::gib(500));
        self.snapshot.tasks.push_mut(DirectTask {
            key: key.into(),
            name: key.to_owned(),
            kind: "pod".into(),
            workflow: None,
            request: Request { direct: Some(Arc::new(direct)), ..request },
            gang: None,
            scheduler_status: SchedulerStatus::Pending(Some("it has a taint".into())),
        })
    }

    fn see(&mut self, key: &str, scheduler_status: SchedulerStatus) {
        self.snapshot.tasks.iter_mut().find(|it| &*it.key == key).unwrap().scheduler_status =
            scheduler_status;
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.poll();
            self.step();
        }
    }

    fn poll(&mut self) {
        let view = self.tracker.view(&self.state);
        self.tracker.note_ends(&self.store.tasks().by_ids(&view.ended).unwrap());
        let new = self.tracker.new_tasks(&self.snapshot);
        let stored =
            self.store.submissions().add_direct(new.iter().copied().map(row), self.now).unwrap();
        self.tracker.add(&new, &stored.iter().map(|it| it.task).collect::<Vec<_>>());
        self.facts.extend(stored.into_iter().map(Fact::Submitted));
        let updates = self.tracker.compare(&self.snapshot, &view);
        self.facts.push(Fact::SchedulerStatuses(updates.statuses));
        self.explanations.extend(updates.explanations);
        self.steering.extend(updates.steering);
        self.withdrawn.extend(updates.withdrawals);
    }

    fn step(&mut self) {
        for (_, launch) in self.launches.iter().filter(|(at, _)| *at == self.now.as_secs()) {
            let usable = catalog().usable_by_name(&launch.node_type, EngineKind::Kubernetes);
            self.facts.push(Fact::Joined { node: launch.node, usable: usable.unwrap() });
        }
        for action in control::step(&mut self.state, std::mem::take(&mut self.facts), self.now) {
            match action {
                Action::Call(call) => {
                    match &call {
                        CloudCall::Launch(it) => {
                            self.launches.push((self.now.as_secs() + BOOT, it.clone()))
                        }
                        CloudCall::DeleteNode(node) => self.deleted.push(*node),
                        other => panic!("a direct task has no volume of its own: {other:?}"),
                    }
                    self.facts.push(Fact::Replied { call, result: Ok(()) });
                }
                Action::Close(node) => {
                    let is_empty = self
                        .snapshot
                        .tasks
                        .iter()
                        .all(|it| it.scheduler_status != SchedulerStatus::On(node));
                    self.facts.push(Fact::Closed { node, is_empty });
                }
                Action::Start(_) | Action::Cancel(_) => panic!("the engine was told {action:?}"),
                _ => {}
            }
        }
        let round =
            Round { at: self.now, progress: self.state.take_progress(), ..Round::default() };
        self.store.rounds().record(&round).unwrap();
    }

    fn follow_steering(&mut self) {
        for (node, keys) in self.steering.clone() {
            keys.iter().for_each(|key| self.see(key, SchedulerStatus::On(node)));
        }
    }

    fn restart(&mut self) {
        (self.state, self.tracker) = recover(&self.store, self.now);
    }

    fn types(&self) -> Vec<&str> {
        self.launches.iter().map(|(_, launch)| launch.node_type.as_str()).collect()
    }

    fn refusals(&self) -> Vec<&str> {
        let refused =
            self.explanations.iter().filter(|(_, it)| it.status == PendingStatus::Refused);
        refused.map(|(_, it)| &*it.text).collect()
    }
}

fn of_type(name: &str) -> Direct {
    let rule = Rule { about: Feature::NodeType, values: vec![name.to_owned()], is_negated: false };
    Direct { any_of: vec![vec![rule]], ..Direct::default() }
}

/// The second at which each node is launched, for three pods that come a second apart.
fn launches_for_three_kinds(direct: &Direct, disk: Bytes) -> Vec<u64> {
    let mut cluster = Cluster::new();
    let policy = Policy { engine: EngineKind::Kubernetes, ..Policy::default() };
    cluster.state.reconfigure(&catalog(), &policy, ControlSettings::default()).unwrap();
    for kind in ["a", "b", "c"] {
        let pod = cluster.submit(kind, 1, direct.clone());
        (pod.kind, pod.request.disk) = (kind.into(), disk);
        cluster.run(1);
    }
    cluster.run(40);
    cluster.launches.iter().map(|(joins_at, _)| joins_at - BOOT).collect()
}

#[test]
fn small_pods_of_different_kinds_join_one_node_that_is_launched_at_once() {
    let direct = Direct { is_disk_uncounted: true, ..Direct::default() };
    assert_eq!(launches_for_three_kinds(&direct, Bytes::gib(22)), [1]);
}

#[test]
fn pods_whose_disks_must_be_planned_share_the_node_of_the_first_to_fall_due() {
    assert_eq!(launches_for_three_kinds(&Direct::default(), Bytes::gib(22)), [31]);
    let direct = Direct { is_disk_uncounted: true, ..Direct::default() };
    assert_eq!(launches_for_three_kinds(&direct, Bytes::gib(100)), [31]);
}

#[test]
fn a_pending_task_gets_a_node_with_its_disk_which_goes_when_it_has_ended() {
    let mut cluster = Cluster::new();
    cluster.submit("a", 4, Direct::default());
    cluster.run(BOOT + 3);
    assert_eq!(cluster.types(), ["small"]);
    assert!(cluster.launches[0].1.volumes().next().unwrap().size >= Bytes::gib(500));
    assert_eq!(cluster.explanations.last().unwrap().1.status, PendingStatus::Coming);

    cluster.follow_steering();
    cluster.run(600);
    assert_eq!((cluster.state.totals().running, cluster.deleted.len()), (1, 0));
    cluster.see("a", SchedulerStatus::Over(Some(0), None));
    cluster.run(120);
    assert_eq!((cluster.launches.len(), cluster.deleted.len()), (1, 1));
    assert_eq!(cluster.store.tasks().by_ids(&[TaskId(1)]).unwrap()[0].exit_code, Some(0));
    assert_eq!(cluster.store.tes().state(TaskId(1)).unwrap(), None);
    assert_eq!(cluster.store.tes().list(&TesFilter::default(), 10).unwrap(), []);
}

#[test]
fn tasks_that_the_scheduler_swaps_need_no_further_node() {
    let mut cluster = Cluster::new();
    for key in ["a", "b"] {
        cluster.submit(key, 4, Direct::default());
    }
    cluster.run(BOOT + 3);
    let [(first, ours), (second, theirs)] =
        cluster.steering.clone().into_iter().collect::<Vec<_>>().try_into().unwrap();
    cluster.see(&ours[0], SchedulerStatus::On(second));
    cluster.run(3);
    assert_eq!(cluster.steering[&first], theirs);
    cluster.see(&theirs[0], SchedulerStatus::On(first));
    cluster.run(600);
    assert_eq!((cluster.launches.len(), cluster.state.totals().running), (2, 2));
}

#[test]
fn a_task_that_is_passed_over_twice_gets_the_reason_and_no_third_node() {
    let mut cluster = Cluster::new();
    cluster.submit("a", 4, Direct::default());
    cluster.run(3600);
    assert_eq!((cluster.launches.len(), cluster.deleted.len()), (2, 2));
    let [refusal] = cluster.refusals().try_into().unwrap();
    assert!(refusal.contains("no more are bought; it says: it has a taint"), "{refusal}");
}

#[test]
fn what_can_never_be_served_is_explained_once_and_buys_nothing() {
    let mut cluster = Cluster::new();
    cluster.submit("huge", 64, Direct::default());
    cluster.submit("picky", 8, of_type("small"));
    cluster.submit("odd", 1, Direct::default()).scheduler_status =
        SchedulerStatus::Unservable("no such label".into());
    cluster.submit("theirs", 1, Direct::default()).scheduler_status = SchedulerStatus::Elsewhere;
    cluster.run(60);
    assert_eq!(cluster.types(), [""; 0]);
    let [huge, picky, odd] = cluster.refusals().try_into().unwrap();
    assert!(huge.contains("64"), "{huge}");
    assert!(picky.contains("it demands node type small"), "{picky}");
    assert_eq!(odd, "no such label");

    cluster.see("odd", SchedulerStatus::Pending(None));
    cluster.run(3);
    assert_eq!(cluster.types(), ["small"]);
}

#[test]
fn rules_solitude_and_overhead_choose_the_nodes() {
    let mut cluster = Cluster::new();
    cluster.submit("picky", 1, of_type("large"));
    cluster.run(2);
    assert_eq!(cluster.types(), ["large"]);

    let mut cluster = Cluster::new();
    for key in ["a", "b"] {
        cluster.submit(key, 1, Direct { is_alone: true, ..Direct::default() });
    }
    cluster.run(2);
    assert_eq!(cluster.types(), ["small", "small"]);

    let mut cluster = Cluster::new();
    cluster
        .facts
        .push(Fact::Overhead(Overhead { cpus: Millicores::new(100), ..Overhead::default() }));
    cluster.submit("a", 4, Direct::default());
    cluster.run(2);
    assert_eq!(cluster.types(), ["large"]);
}

#[test]
fn a_gang_is_not_passed_over_while_one_of_its_nodes_boots() {
    let mut cluster = Cluster::new();
    for key in ["a", "b"] {
        cluster.submit(key, 4, Direct::default()).gang = Some("job".into());
    }
    cluster.run(2);
    cluster.launches[1].0 = 500;
    cluster.run(510);
    assert_eq!((cluster.launches.len(), cluster.deleted.len()), (2, 0));
}

#[test]
fn a_restart_buys_nothing_twice_and_notices_what_went_meanwhile() {
    let mut cluster = Cluster::new();
    for key in ["a", "b"] {
        cluster.submit(key, 4, Direct::default());
    }
    cluster.run(5);
    cluster.restart();
    cluster.run(BOOT);
    cluster.follow_steering();
    cluster.run(2);
    cluster.snapshot.tasks.pop();
    cluster.restart();
    cluster.run(120);
    assert_eq!((cluster.launches.len(), cluster.deleted.len()), (2, 1));
    assert_eq!(cluster.store.submissions().open_direct().unwrap().len(), 1);
}

#[test]
fn a_node_that_got_its_task_while_there_was_no_server_outlives_its_boot_deadline() {
    let mut cluster = Cluster::new();
    cluster.submit("a", 4, Direct::default());
    cluster.run(5);
    cluster.see("a", SchedulerStatus::On(cluster.launches[0].1.node));
    cluster.now += Duration::from_hours(1);
    cluster.launches[0].0 = cluster.now.as_secs() + 3;
    cluster.restart();
    cluster.run(600);
    assert_eq!((cluster.state.totals().running, cluster.deleted.len()), (1, 0));
}

#[test]
fn a_canceled_task_is_withdrawn_and_keeps_its_node_until_it_has_gone() {
    let mut cluster = Cluster::new();
    cluster.submit("a", 4, Direct::default());
    cluster.run(BOOT + 3);
    cluster.follow_steering();
    cluster.submit("b", 16, Direct::default());
    cluster.run(2);
    cluster.facts.extend([1, 2].map(|task| Fact::Canceled(TaskId(task))));
    cluster.run(300);
    assert!(["a", "b"].iter().all(|key| cluster.withdrawn.contains(&Key::from(*key))));
    assert_eq!((cluster.launches.len(), cluster.state.totals().nodes), (2, 1));
    cluster.snapshot.tasks.clear();
    cluster.run(60);
    assert_eq!(cluster.state.totals().nodes, 0);
}
