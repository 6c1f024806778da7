//! Placing tasks on nodes that exist, when that costs less than new nodes would.
//!
//! Room on a running node is not free: a task that outlasts its neighbours keeps the node alive.

use super::{
    allowance::is_kept_for_minimum,
    group_size::{NodeAlone, best_grouping, node_alone},
    lifetime::{lifetime, seconds_until_ready},
    pace,
    price_cap::{PREMIUM_FOR_ROOM, is_worth_keeping_for},
    room::{fit_in, fit_on, might_fit, nodes_with_room},
};
use crate::{
    control::{fleet::Node, keys::QueueId, state::State},
    model::NodeId,
    plan::{Room, slowdown},
    task::Request,
};

/// How many nodes may be found too dear for a queue before it buys instead.
const NODES_APPRAISED: usize = 16;
/// How many queues that fit are offered a freed node at a time.
const QUEUES_OFFERED: usize = 16;
/// How many of the first queues are searched for work to fill a busy node or the rest of a limit.
pub(super) const BACKFILL_DEPTH: usize = 256;
/// The most tasks whose effect on a node's lifetime is weighed at once.
const TASKS_APPRAISED: u64 = 64;
/// The chance that some later task would have used room that is taken now.
const CHANCE_OF_LATER_USE: f64 = 0.5;

/// Putting `count` tasks on this node saves money.
#[derive(Clone, Copy, Debug)]
pub(in crate::control) struct Saving {
    pub node: NodeId,
    pub count: u64,
    /// The saving for each task, less the worth of the room that it takes from later ones.
    score: f64,
}

/// The nodes on which a queue's tasks cost less than on new ones, the best first, and how many others
/// were found too dear. `too_dear` is that number from the last call, so that the search goes deeper.
pub(in crate::control) fn savings(
    state: &State,
    id: QueueId,
    too_dear: usize,
) -> (Vec<Saving>, usize) {
    let Some(queue) = state.tasks.queue(id) else { return (Vec::new(), 0) };
    let wanted = too_dear + NODES_APPRAISED + queue.len() as usize;
    let nodes: Vec<NodeId> = nodes_with_room(state, &queue.request).take(wanted).collect();
    let mut savings: Vec<Saving> =
        nodes.iter().filter_map(|&node| appraise(state, id, node, 1.0)).collect();
    savings.sort_by(|a, b| b.score.total_cmp(&a.score));
    let too_dear = nodes.len() - savings.len();
    (savings, too_dear)
}

/// How many of a queue's tasks cost no more on `node` than on new nodes.
pub(in crate::control) fn cheaper_count(state: &State, id: QueueId, node: NodeId) -> u64 {
    appraise(state, id, node, 1.0).map_or(0, |saving| saving.count)
}

/// Judges the room on existing nodes for a queue that can buy nothing, and so will pay a premium.
#[derive(Clone, Copy)]
pub(in crate::control) struct Fallback {
    queue: QueueId,
    alone: Option<NodeAlone>,
}

impl Fallback {
    pub(in crate::control) fn new(state: &State, id: QueueId) -> Self {
        Self { queue: id, alone: state.tasks.queue(id).and_then(|queue| node_alone(state, queue)) }
    }

    /// The nodes that are worth judging for a queue, the tightest first.
    pub(in crate::control) fn candidates(state: &State, id: QueueId) -> Vec<NodeId> {
        let Some(queue) = state.tasks.queue(id) else { return Vec::new() };
        nodes_with_room(state, &queue.request)
            .take(queue.len() as usize + NODES_APPRAISED)
            .collect()
    }

    /// The most of the queue's tasks that should go on a node.
    pub(in crate::control) fn count_on(self, state: &State, id: NodeId) -> u64 {
        let pair = self.alone.zip(state.fleet.node(id));
        if pair.is_none_or(|(alone, node)| is_worth_keeping_for(state, self.queue, alone, node)) {
            return u64::MAX;
        }
        appraise(state, self.queue, id, PREMIUM_FOR_ROOM).map_or(0, |saving| saving.count)
    }
}

/// The longest waiting queues that fit on a node which has gained room.
pub(in crate::control) fn queues_for(state: &State, id: NodeId) -> Vec<QueueId> {
    let Some(node) = state.fleet.node(id).filter(|node| node.vacancy().is_some()) else {
        return Vec::new();
    };
    let depth = if node.tasks.is_empty() { usize::MAX } else { BACKFILL_DEPTH };
    let fitting = state.tasks.queues().take(depth).filter(|(_, queue)| {
        might_fit(node, &queue.request) && fit_on(state, id, &queue.request).is_some()
    });
    fitting.take(QUEUES_OFFERED).map(|(queue, _)| queue).collect()
}

/// The most of a queue's tasks that should go on a node which has gained room.
pub(in crate::control) fn backfill_count(state: &State, id: QueueId, node: NodeId) -> u64 {
    if state.tasks.queue(id).is_some_and(|queue| queue.is_blocked()) {
        Fallback::new(state, id).count_on(state, node)
    } else {
        cheaper_count(state, id, node)
    }
}

/// How many of a queue's tasks cost no more on a node than `premium` times new nodes would.
fn appraise(state: &State, id: QueueId, node_id: NodeId, premium: f64) -> Option<Saving> {
    let queue = state.tasks.queue(id)?;
    // A direct task's scheduler will put it in any room there is, whatever that costs.
    if queue.request.direct.is_some() {
        return Some(Saving { node: node_id, count: u64::MAX, score: 0.0 });
    }
    let elsewhere = best_grouping(state, queue, queue.len())?.cost_per_task * premium;
    // Room on a node whose tasks wait for its disk would only make all of them wait longer.
    let node = state.fleet.node(node_id).filter(|node| !pace::is_disk_bound(state, node))?;
    let mut life = lifetime(state, node);
    let (offer, profile) = (state.market.offer(node.offer), pace::profile(state, queue));
    let run_time = pace::run_time(state, queue).whole;
    let run_time = run_time.scaled(profile.time_factor(offer, 1.0));
    let price = if is_kept_for_minimum(state, node) { 0.0 } else { node.price.as_f64() };
    let until_end = run_time.shifted(seconds_until_ready(state, node));
    // Tasks that want more than the shared scratch gives make the node live longer.
    let shared = node.launch.scratch.filter(|_| profile.has_io());
    let throughput = shared.and_then(|scratch| pace::throughput_of(state, node, scratch));
    let mut io = throughput.map_or(0.0, |_| pace::shared_io(state, node));
    let life_before = life.mean() * slowdown(io, throughput);
    let (mut free, mut volumes) = (node.vacancy()?, 0.0);
    let mut best: Option<(u64, f64)> = None;
    for count in 1..=queue.len().min(TASKS_APPRAISED) {
        let Some(allocation) = fit_in(state, node, &free, &queue.request) else { break };
        free = free.less(&allocation.takes, 1);
        life = life.max(&until_end);
        io += profile.io_on(offer).filter(|_| allocation.own_volume.is_none()).unwrap_or_default();
        volumes += offer.volume_price(allocation.own_volume).as_f64() * run_time.mean();
        let longer = life.mean() * slowdown(io, throughput) - life_before;
        let saving = elsewhere * count as f64 - price * longer - volumes;
        if saving >= best.map_or(0.0, |(_, saving)| saving) {
            best = Some((count, saving));
        }
    }
    let (count, saving) = best?;
    let taken = share_taken(node, &queue.request) * price * run_time.mean().min(life_before);
    Some(Saving {
        node: node_id,
        count,
        score: saving / count as f64 - CHANCE_OF_LATER_USE * taken,
    })
}

/// How much of a node a task would make useless to others. Room counts only as far as it has both
/// cpus and memory, so a task that fills a lopsided gap takes little.
fn share_taken(node: &Node, request: &Request) -> f64 {
    let share = |cpus, memory| {
        let (cpus, memory) = node.shares_of(cpus, memory);
        cpus.min(memory)
    };
    let Room { cpus, memory, .. } = node.free;
    share(cpus, memory) - share(cpus - request.cpus, memory - request.memory)
}
