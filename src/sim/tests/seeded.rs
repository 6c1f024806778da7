//! Random fleets, workloads and faults, with every invariant checked at every step.
//!
//! `SNUGFIT_SEEDS=1234..1235` replays one seed and prints every step. `SNUGFIT_SEEDS=0..10000` runs
//! many, on every cpu that the process may use, and names each one that fails.

use std::{
    collections::BTreeSet,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use fastrand::Rng;

use super::*;
use crate::{
    catalog::Enlarging,
    model::{CloudError, Measurements, NodeId, Observation, Outcome},
    plan::NodeCount,
    units::{Gpus, Throughput},
};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SNUGFIT_SEEDS") else { return 0..300 };
    let (start, end) = text.split_once("..").expect("SNUGFIT_SEEDS is a range such as 0..300");
    start.parse().unwrap()..end.parse().unwrap()
}

fn random_types(rng: &mut Rng) -> Vec<NodeType> {
    let random_type = |number| {
        let cpus = 1 << rng.u64(1..6);
        let gib = cpus << rng.u64(1..4);
        let name = format!("{}{number}.size", if number % 2 == 0 { "even" } else { "odd" });
        let base = node_type(&name, cpus, gib, cpus * rng.u64(2..5) + gib / 2);
        NodeType {
            price_spot: rng.bool().then(|| Dollars::new(base.price_on_demand.get() / 3)),
            local_disk: Bytes::gib(if rng.u8(..4) == 0 { rng.u64(20..400) } else { 0 }),
            max_data_disks: rng.u32(2..12),
            gpus: Gpus::whole((number == 4).into()),
            ..base
        }
    };
    (0..6).map(random_type).collect()
}

fn random_tasks(rng: &mut Rng) -> Vec<Tasks> {
    let mut rows = Vec::new();
    for kind in 0..rng.u64(1..5) {
        let typical = rng.u64(1..900);
        let mut row =
            tasks(&format!("kind{kind}"), 1, 1 << rng.u64(..5), 1 << rng.u64(..7), seconds(0));
        row = row.disk(rng.choice([0, 5, 20, 150]).unwrap());
        row.0.request.spot = rng.choice([None, None, Some(false)]).unwrap();
        row.0.request.gpus = Gpus::whole((rng.u8(..10) == 0).into());
        let (start, spread, writes) =
            (rng.u64(..1800), rng.choice([1, 60, 1200]).unwrap(), rng.u8(..3) == 0);
        for _ in 0..rng.u64(1..7) {
            let mut row = row.clone().at(seconds(start + rng.u64(..spread)));
            row.0.count = rng.choice([1, 1, 1, 4]).unwrap();
            row.1.duration = Some(seconds(rng.u64(..=2 * typical)));
            rows.push(if writes { row.writing(rng.u64(1..200)) } else { row });
        }
    }
    rows
}

/// Gives types speeds and limits on their disks, and tasks figures of what they use.
fn add_performance(rng: &mut Rng, node_types: &mut [NodeType], rows: &mut [Tasks]) {
    for node_type in node_types {
        node_type.speed = Some(Speed::new(rng.u64(600..2500)));
        node_type.disk_throughput = rng.bool().then(|| Throughput::new(rng.u64(60..600)));
        node_type.local_disk_throughput = rng.bool().then(|| Throughput::new(rng.u64(200..2000)));
    }
    for Tasks(task, details) in rows {
        let seconds = details.duration.unwrap().as_secs() + 1;
        let mut traffic = || (rng.u8(..3) == 0).then(|| Bytes::mib(rng.u64(..150 * seconds)));
        (details.used.bytes_read, details.used.bytes_written) = (traffic(), traffic());
        let most = task.request.cpus.get() * 2;
        details.used.cpus = (rng.u8(..4) > 0).then(|| Millicores::new(rng.u64(..most)));
    }
}

/// Turns right-sizing on, with figures of use, stragglers, tasks that must not be restarted, and
/// perhaps a history that is far too low.
fn add_sizing(rng: &mut Rng, rows: &mut Vec<Tasks>) -> Vec<Observation> {
    let (typical_share, mut history) = (rng.f64(), Vec::new());
    if rng.u8(..4) == 0 {
        let mut scatter = rows[0].clone();
        (scatter.0.count, scatter.1.duration) = (rng.u64(5..12), Some(seconds(rng.u64(1..200))));
        rows[0].1.duration = Some(minutes(rng.u64(15..90)));
        rows.insert(0, scatter);
    }
    for Tasks(task, details) in rows {
        let Request { cpus, memory, .. } = task.request;
        let share = [rng.f64() * typical_share, rng.f64(), 1.0, 1.0 + rng.f64()]
            [[0, 0, 0, 0, 0, 1, 2, 3][rng.usize(..8)]];
        details.used.memory =
            (rng.u8(..8) > 0).then(|| Bytes::new((memory.get() as f64 * share) as u64));
        let used_cpus = Millicores::new(rng.u64(..=cpus.get()));
        details.used.cpus = details.used.cpus.or((rng.u8(..8) > 0).then_some(used_cpus));
        task.request.forbids_restart = rng.u8(..12) == 0;
        history.extend((rng.u8(..6) == 0).then(|| Observation {
            kind: details.kind.clone(),
            cpus: if rng.u8(..4) == 0 { Millicores::ZERO } else { cpus },
            memory: if rng.u8(..4) == 0 { Bytes::ZERO } else { memory },
            duration: seconds(rng.u64(1..900)),
            longest_in_run: seconds(rng.u64(..900)),
            cpus_used: Some(Millicores::new(rng.u64(..=cpus.get() / 4))),
            memory_used: Some(Bytes::new(rng.u64(..=memory.get() / 4))),
            disk_used: None,
            bytes_read: None,
            bytes_written: None,
        }));
    }
    history
}

fn random_policy(rng: &mut Rng) -> Policy {
    let mut counts = Vec::new();
    if rng.u8(..3) == 0 {
        let (types, min) = (rng.choice(["odd*", "even0.size"]).unwrap(), rng.u64(..3));
        counts.push(NodeCount::new(
            types.parse().unwrap(),
            min,
            rng.bool().then(|| min + rng.u64(..3)),
        ));
    }
    Policy {
        counts,
        spot: rng.bool(),
        max_nodes: (rng.u8(..3) == 0).then(|| rng.u64(2..6)),
        max_hourly_cost: (rng.u8(..4) == 0).then(|| Dollars::new(rng.u64(1_000_000..8_000_000))),
        node_storage: (rng.u8(..8) == 0).then(|| Bytes::gib(200)),
        swap: (rng.u8(..8) == 0).then(|| Bytes::gib(8)),
        ..Policy::default()
    }
}

/// Each fault is either absent or far more common than in life, so that they meet in every mix.
fn random_faults(rng: &mut Rng, seed: u64) -> Faults {
    let is_calm = rng.u8(..5) == 0;
    let mut some = |most: f64| if !is_calm && rng.bool() { rng.f64() * most } else { 0.0 };
    let quota = Millicores::cpus(some(64.0) as u64);
    Faults {
        seed,
        until: minutes(60),
        latency: seconds(some(10.0) as u64),
        no_capacity: some(0.6),
        no_spot_during: minutes(0)..minutes(some(60.0) as u64),
        quotas: (quota > Millicores::ZERO)
            .then_some((minutes(some(20.0) as u64), quota))
            .into_iter()
            .collect(),
        states_quota: seed.is_multiple_of(2),
        throttled: some(0.5),
        lost_reply: some(0.4),
        listing_lag: seconds(some(100.0) as u64),
        unanswered: some(0.4),
        repeated_report: some(0.5),
        never_joins: some(0.4),
        joins_late: some(0.4),
        disappearance_rate: some(2.0),
        interruption_rate: some(6.0),
        restart_rate: some(12.0),
        reboots: some(1.0),
        long_downtime: some(0.2),
        suspension_rate: some(1.5),
        clock_jump_rate: some(30.0),
        silence_rate: some(6.0),
        outgrows_memory: some(0.3),
        family_quota: Some(("odd", Millicores::cpus(some(40.0) as u64))).filter(|_| seed % 3 == 1),
        refused_type: if seed % 4 == 1 { some(0.7) } else { 0.0 },
    }
}

fn random_scenario(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    loop {
        let mut node_types = random_types(rng);
        let shrunk = node_types.iter().filter(|_| rng.u8(..5) == 0);
        let actual_memory =
            shrunk.map(|t| (t.name.clone(), Bytes::new(t.memory.get() * 6 / 10))).collect();
        let (policy, boot_time) = (random_policy(rng), seconds(rng.u64(20..150)));
        let (faults, mut rows) = (random_faults(rng, seed), random_tasks(rng));
        if seed.is_multiple_of(3) {
            add_performance(&mut Rng::with_seed(seed), &mut node_types, &mut rows);
        }
        let is_sized = seed % 7 != 6;
        let history = if is_sized {
            add_sizing(&mut Rng::with_seed(seed << 1), &mut rows)
        } else {
            Vec::new()
        };
        let mut scenario = Scenario {
            policy,
            boot_time,
            actual_memory,
            faults,
            history,
            ..scenario(node_types, rows)
        };
        scenario.settings.sizing = if is_sized { SIZING } else { SizingSettings::default() };
        scenario.settings.lists_quotas = seed % 5 < 2;
        if rng.u8(..4) == 0 {
            let mut volume_type = scenario.catalog.volume_type().clone();
            volume_type.enlarging = Enlarging::Never;
            scenario.catalog = scenario.catalog.with_volume_type(volume_type);
        }
        // Minimum counts that contradict the limits are refused before anything runs.
        if Run::new(&scenario, Ledger::default()).is_ok() {
            return scenario;
        }
    }
}

/// In one scenario of three, the user cancels some tasks within a quarter of an hour.
fn cancel_some(trial: &mut Trial<'_>, seed: u64) {
    let mut rng = Rng::with_seed(!seed);
    let share = if rng.u8(..3) == 0 { rng.f64() * 0.5 } else { 0.0 };
    let tasks = &trial.run.scenario.tasks;
    for task in 1..=tasks.len() as u64 {
        if rng.f64() < share {
            let longest = rng.choice([30, 200, 900]).unwrap();
            let submit = tasks.row(TaskId(task)).details.submit;
            trial.cancel_at(submit + seconds(rng.u64(1..longest)), task);
        }
    }
}

/// The kinds of event that a seed led to, or else how it failed.
fn try_seed(seed: u64) -> Result<BTreeSet<EventKind>, String> {
    let scenario = random_scenario(seed);
    let mut trial = Trial::new(&scenario);
    cancel_some(&mut trial, seed);
    trial.is_traced = seeds().nth(1).is_none();
    trial.trace("under", &[(&scenario.policy, &scenario.faults)]);
    trial.trace("with", scenario.catalog.node_types());
    let outcome = catch_unwind(AssertUnwindSafe(|| trial.try_finish().map(drop)));
    match outcome {
        Ok(Ok(())) => Ok(trial.run.events.iter().map(|event| event.kind).collect()),
        Ok(Err(violation)) => Err(format!("at {:?}: {violation:?}", trial.run.now())),
        Err(_) => Err(format!("at {:?} with a panic", trial.run.now())),
    }
}

#[test]
fn the_invariants_hold_at_every_step_under_faults() {
    let (left, seen, failed) =
        (Mutex::new(seeds()), Mutex::new(BTreeSet::new()), Mutex::new(BTreeSet::new()));
    let next_seed = || left.lock().unwrap().next();
    let try_seeds = || {
        while let Some(seed) = next_seed() {
            match try_seed(seed) {
                Ok(kinds) => seen.lock().unwrap().extend(kinds),
                Err(how) => {
                    println!("seed {seed} failed {how}");
                    failed.lock().unwrap().insert(seed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(try_seeds);
        }
    });
    let (seen, failed) = (seen.into_inner().unwrap(), failed.into_inner().unwrap());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}; SNUGFIT_SEEDS=7..8 replays seed 7");
    use EventKind::*;
    let cures = [
        NodeLost,
        NodeInterrupted,
        LaunchFailed,
        CapacityLearned,
        TaskWaiting,
        TaskUnfit,
        TaskRetried,
        TaskRestarted,
        MemoryLearned,
        TaskHeld,
        DiskGrown,
        DiskAttached,
        GrowthFailed,
    ];
    let unseen: Vec<_> = cures.into_iter().filter(|kind| !seen.contains(kind)).collect();
    assert!(unseen.is_empty() || seeds().count() < 100, "the scenarios never led to {unseen:?}");
}

#[test]
fn a_seed_decides_the_whole_run() {
    let scenario = random_scenario(7);
    let [first, second] = [(); 2].map(|()| crate::sim::simulate(&scenario).unwrap());
    assert_eq!((first.summary, first.events), (second.summary, second.events));
}

/// The invariant that the first of the random scenarios to catch a faulty step finds broken.
fn caught(spoil: impl Fn(&mut Trial<'_>)) -> u8 {
    let violation = (0..100).find_map(|seed| {
        let scenario = random_scenario(seed);
        let mut trial = Trial::new(&scenario);
        spoil(&mut trial);
        trial.try_finish().err()
    });
    violation.expect("no scenario caught the faulty step").invariant
}

#[test]
fn the_checker_catches_a_step_that_overfills_nodes() {
    let ignore_measurements = |trial: &mut Trial<'_>| {
        trial.on_facts = Box::new(|facts, _| {
            for fact in facts {
                if let Fact::Joined { usable, .. } = fact {
                    usable.memory = usable.memory * 2;
                }
            }
        });
    };
    assert_eq!(caught(ignore_measurements), 1);
}

#[test]
fn the_checker_catches_a_step_that_restarts_a_task_without_its_full_request() {
    let take_for_a_failed_start = |trial: &mut Trial<'_>| {
        trial.on_checked_facts = Box::new(|facts, _| {
            for fact in facts {
                if let Fact::Ended { outcome: outcome @ Outcome::Preempted, .. } = fact {
                    *outcome = Outcome::StartFailed(String::new());
                }
            }
        });
    };
    assert_eq!(caught(take_for_a_failed_start), 8);
}

#[test]
fn the_checker_catches_a_step_that_gives_no_reason_for_a_wait() {
    assert_eq!(caught(|trial| trial.checker.distorts_reasons = |_| None), 6);
}

#[test]
fn the_checker_catches_a_step_that_calls_a_booting_node_ready() {
    use crate::control::WaitReason::{Boot, Starting};
    let distort = |reason| Some(if let Boot(node) = reason { Starting(node) } else { reason });
    assert_eq!(caught(|trial| trial.checker.distorts_reasons = distort), 6);
}

#[test]
fn the_checker_catches_a_step_that_removes_a_node_without_evidence() {
    let delete_at_once = |trial: &mut Trial<'_>| {
        trial.on_actions = Box::new(|actions, _| {
            for action in actions {
                if let Action::Close(node) = *action {
                    *action = Action::Call(CloudCall::DeleteNode(node));
                }
            }
        });
    };
    assert_eq!(caught(delete_at_once), 5);
}

#[test]
fn the_checker_catches_a_step_that_retries_a_launch_under_a_new_token() {
    let forget_the_token = |trial: &mut Trial<'_>| {
        let mut sent = BTreeSet::new();
        trial.on_actions = Box::new(move |actions, _| {
            for action in actions {
                if let Action::Call(CloudCall::Launch(launch)) = action
                    && !sent.insert(launch.node)
                {
                    launch.node = NodeId(launch.node.0 + 1000);
                }
            }
        });
    };
    assert_eq!(caught(forget_the_token), 4);
}

#[test]
fn the_checker_catches_a_step_that_times_tasks_by_when_it_hears_of_them() {
    let ignore_run_times = |trial: &mut Trial<'_>| {
        trial.on_checked_facts = Box::new(|facts, _| {
            for fact in facts {
                if let Fact::Ended { measured, .. } = fact {
                    measured.ran_for = None;
                }
            }
        });
    };
    assert_eq!(caught(ignore_run_times), 0);
}

#[test]
fn the_checker_catches_run_times_and_use_that_the_model_does_not_give() {
    let spoilers: [fn(&mut Measurements); 3] = [
        |measured| measured.ran_for = measured.ran_for.map(|time| time.mul_f64(0.99)),
        |measured| measured.ran_for = measured.ran_for.map(|time| time.mul_f64(1.01)),
        |measured| measured.cpu_time = measured.ran_for,
    ];
    for spoil in spoilers {
        let node_type = NodeType { speed: Some(Speed::new(1500)), ..node_type("only", 4, 8, 20) };
        let scenario = scenario(vec![node_type], [tasks("a", 1, 2, 1, minutes(5))]);
        let mut trial = Trial::new(&scenario);
        trial.on_facts = Box::new(move |facts, _| {
            for fact in facts {
                if let Fact::Ended { measured, .. } = fact {
                    spoil(measured);
                }
            }
        });
        let what = trial.try_finish().unwrap_err().what;
        assert!(what.starts_with("Attempt"), "{what}");
    }
}

#[test]
fn the_checker_catches_a_step_that_buys_late_after_a_refusal() {
    // The step avoids the whole market, where the cloud only lacked one type.
    let overreact = |trial: &mut Trial<'_>| {
        trial.on_checked_facts = Box::new(|facts, _| {
            for fact in facts {
                if let Fact::Replied { result: Err(error @ CloudError::Capacity(_)), .. } = fact {
                    let (message, cpus) = (error.to_string(), Some(Millicores::ZERO));
                    *error = CloudError::Quota { message, cpus };
                }
            }
        });
    };
    assert_eq!(caught(overreact), 2);
}
