//! How fast tasks are expected to run: what is known of their kind, and what their node gives them.

use crate::{
    control::{
        fleet::Node,
        history::{Conditions, RunTime, Usage},
        keys::KindId,
        state::State,
        tasks::Queue,
    },
    model::{Backing, Market, Preemption, ScratchSpec, TaskId},
    plan::{Figures, Group, Profile},
    units::Throughput,
};

/// This many waiting tasks of one kind and request are a scatter.
const LEAST_SCATTER: u64 = 8;

/// Tasks that move this share of what their disk can are probably waiting for it.
pub(in crate::control) const DISK_BOUND: f64 = 0.85;

/// The run time at speed 1 of a queue's tasks.
pub(super) fn run_time(state: &State, queue: &Queue) -> RunTime {
    match is_unproven(state, queue) {
        true => RunTime::unknown(),
        false => run_time_after(state, queue.class.kind, queue.preemption),
    }
}

/// A scatter would pay dearly for slow and crowded nodes, if its kind's record were from a test.
fn is_unproven(state: &State, queue: &Queue) -> bool {
    queue.len() >= LEAST_SCATTER && state.history.is_suspect(queue.class.kind, state.now())
}

/// A straggler has shown that its kind's run time says nothing of its own.
pub(super) fn run_time_after(
    state: &State,
    kind: KindId,
    preemption: Option<Preemption>,
) -> RunTime {
    let of_kind = state.history.run_time(kind, state.now());
    if preemption == Some(Preemption::Straggler) { of_kind.of_straggler() } else { of_kind }
}

pub(super) fn profile(state: &State, queue: &Queue) -> Profile {
    if is_unproven(state, queue) {
        return profile_of(state, &Usage::default(), &RunTime::unknown());
    }
    let kind = queue.class.kind;
    profile_of(state, state.history.usage(kind), &run_time_after(state, kind, queue.preemption))
}

pub(super) fn profile_of(state: &State, usage: &Usage, run_time: &RunTime) -> Profile {
    let (history, now) = (&state.history, state.now());
    let seconds = run_time.whole.mean();
    let billed = history.boot_time().as_secs_f64() + seconds;
    // A faster node saves nothing of the cloud's shortest bill.
    let can_shrink = billed > state.market.minimum_bill().as_secs_f64();
    Profile::new(Figures {
        busy_share: if can_shrink { seconds / billed } else { 0.0 },
        cpu_share: usage.cpu_share(),
        io: usage.io(),
        interruptions: match state.market.planner().sells_spot() {
            true => history.interruptions_per_hour(now) * seconds / 3600.0,
            false => 0.0,
        },
    })
}

/// `count` tasks of a queue, as the planner takes them.
pub(in crate::control) fn group<'a>(state: &State, queue: &'a Queue, count: u64) -> Group<'a> {
    Group { request: &queue.request, count, profile: profile(state, queue) }
}

/// The time that a task of `kind` takes on `node` if the disk keeps up, over its time at speed 1.
pub(super) fn cpu_factor(state: &State, kind: KindId, node: &Node) -> f64 {
    state.market.offer(node.offer).speed().time_factor(state.history.usage(kind).cpu_share())
}

/// The MiB/s that the tasks on a node's shared scratch were measured to want of it.
pub(super) fn shared_io(state: &State, node: &Node) -> f64 {
    let records = node.tasks.iter().map(|&task| &state.tasks[task]);
    let sharing = records.filter(|it| it.placement().is_some_and(|it| it.own_scratch.is_none()));
    let io = |kind| Some(state.history.usage(kind).io()? / cpu_factor(state, kind, node));
    sharing.filter_map(|record| io(record.kind)).sum()
}

/// Whether the tasks on a node's shared scratch are reported to move about all that it can.
pub(in crate::control) fn is_disk_bound(state: &State, node: &Node) -> bool {
    let shared = node.launch.scratch.filter(|_| !node.traffic.is_empty());
    let limit = shared.and_then(|scratch| throughput_of(state, node, scratch));
    limit.is_some_and(|it| node.traffic.values().sum::<f64>() >= DISK_BOUND * it.bytes_per_second())
}

/// What a scratch on `node` sustained when it was made, if that is known.
pub(super) fn throughput_of(
    state: &State,
    node: &Node,
    scratch: ScratchSpec,
) -> Option<Throughput> {
    let offer = state.market.offer(node.offer);
    match scratch.backing {
        Backing::LocalDisk(_) => offer.node_type.local_disk_throughput,
        Backing::Volume(volume) => offer.volume_throughput(volume.size, volume.throughput),
    }
}

/// What a task that has a place runs on.
pub(in crate::control) fn conditions(state: &State, task: TaskId) -> Conditions {
    let placed = state.tasks.placement(task).and_then(|it| Some((it, state.fleet.node(it.node)?)));
    let Some((placement, node)) = placed else {
        let cpus = state.tasks.job(task).map(|_| state.tasks[task].request.cpus);
        return cpus
            .map_or_else(Conditions::default, |cpus| Conditions { cpus, ..Conditions::default() });
    };
    let (offer, share) = (state.market.offer(node.offer), 1.0 / node.tasks.len().max(1) as f64);
    let in_bytes = |it: Option<Throughput>, share| it.map(|it| it.bytes_per_second() * share);
    let of_scratch = |scratch, share| in_bytes(throughput_of(state, node, scratch), share);
    let disk_share = match placement.own_scratch {
        Some(own) => {
            let of_machine = in_bytes(offer.node_type.disk_throughput, share);
            of_scratch(own, 1.0).into_iter().chain(of_machine).reduce(f64::min)
        }
        None => node.launch.scratch.and_then(|shared| of_scratch(shared, share)),
    };
    let spot_share = if offer.market == Market::Spot { share } else { 0.0 };
    Conditions {
        speed: offer.speed(),
        cpus: state.tasks[task].request.cpus,
        disk_share,
        spot_share,
    }
}
