//! Keeping what waiting and running tasks reserve in line with what has been learned.

use crate::{
    control::{
        keys::{Class, KindId, QueueId},
        schedule::{
            cluster::{can_hold, has_cloud},
            sizing::{raised_memory, request_for, revised_takes},
        },
        state::State,
        tasks::{ClusterOffer, Queue},
    },
    model::{NodeId, TaskId},
    task::Request,
    units::{Bytes, Millicores},
};

/// How many of a kind's queues are revised as soon as its estimate moves.
const QUEUES_TOLD: usize = 8;

/// Brings the reservations of a class's other tasks up to date, if its estimate has moved. A kind
/// can have a queue for each task, so the later ones wait until they are about to be served.
pub(super) fn revise_class(state: &mut State, class: Class) {
    if state.settings.sizing.lowers() && state.history.take_news(class, state.now()) {
        let first: Vec<QueueId> = state.tasks.queues_of(class.kind).take(QUEUES_TOLD).collect();
        first.into_iter().for_each(|id| revise_and_review(state, id));
        state.history.reported(class).into_iter().for_each(|task| follow_use(state, task));
    }
}

pub(super) fn on_shares_cpus(state: &mut State, shares_cpus: bool) {
    state.shares_cpus = shares_cpus;
    let all: Vec<QueueId> = state.tasks.queues().map(|(id, _)| id).collect();
    all.into_iter().for_each(|id| revise_and_review(state, id));
}

/// Applies what is now known of a kind to all its waiting tasks.
pub(in crate::control) fn revise_queues(state: &mut State, kind: KindId) {
    let for_cluster = state.tasks.cluster_queues().filter(|(_, queue)| queue.class.kind == kind);
    let tasks: Vec<_> = for_cluster.flat_map(|(_, queue)| queue.positions()).collect();
    tasks.into_iter().for_each(|(_, task)| revise_memory(state, task));
    for id in state.tasks.queues_of(kind).collect::<Vec<_>>() {
        let tasks = state.tasks.queue(id).into_iter().flat_map(Queue::positions);
        tasks.collect::<Vec<_>>().into_iter().for_each(|(_, task)| revise_memory(state, task));
        revise_and_review(state, id);
    }
}

fn revise_and_review(state: &mut State, id: QueueId) {
    if revise_queue(state, id) {
        state.tasks.unblock(id);
    }
}

/// Says whether the queue's reservation has changed.
pub(super) fn revise_queue(state: &mut State, id: QueueId) -> bool {
    let Some(queue) = state.tasks.queue(id) else { return false };
    let request = request_for(state, queue);
    let is_change = request != queue.request;
    if is_change {
        state.tasks.set_reserved(id, request);
    }
    is_change
}

/// Whether the cluster's own nodes or a node that can be bought could run a task with `request`.
pub(super) fn can_run(state: &mut State, task: TaskId, request: &Request) -> bool {
    (state.tasks[task].cluster_offer != ClusterOffer::Never && can_hold(state, request))
        || (has_cloud(state) && state.market.why_never(request).is_none())
}

/// Gives a waiting task the memory that its class has needed if some node can, and else its own.
pub(super) fn revise_memory(state: &mut State, task: TaskId) {
    let record = &state.tasks[task];
    let raised =
        raised_memory(state, record).map(|memory| Request { memory, ..record.request.clone() });
    let feasible = raised.filter(|it| can_run(state, task, it)).map(|it| it.memory);
    let record = &state.tasks[task];
    let memory = feasible.or(record.unlearned_memory).filter(|&it| it != record.request.memory);
    if let Some(memory) = memory.filter(|_| !record.has_ended()) {
        state.tasks.set_learned_memory(task, memory, state.now());
    }
}

pub(super) fn follow_use(state: &mut State, task: TaskId) {
    if let Some((takes, placement)) = revised_takes(state, task).zip(state.tasks.placement(task)) {
        state.tasks.set_takes(task, takes);
        state.fleet.change_takes(placement.node, &placement.takes, &takes);
    }
}

/// A task that outgrows its node takes all that is free, so only on a full one can any be short.
pub(super) fn is_full(state: &State, node: NodeId) -> bool {
    let free = state.fleet.node(node).map(|node| node.free);
    free.is_some_and(|free| free.cpus == Millicores::ZERO || free.memory == Bytes::ZERO)
}

/// Tasks that have outgrown a full node get its room before any new task does.
pub(super) fn top_up(state: &mut State, node: NodeId) {
    if state.settings.sizing.lowers() {
        state.fleet.tasks_on(node).into_iter().for_each(|task| follow_use(state, task));
    }
}
