//! Learning what tasks use, and keeping reservations in line with it.

use std::time::Duration;

use crate::{
    control::{
        history::{Completion, Ending, Reading},
        keys::{Class, KindId, QueueId},
        schedule::{
            pace::{DISK_BOUND, conditions, is_disk_bound},
            sizing::{cpus_wanted, raised_memory, request_for, revised_takes},
        },
        state::State,
        tasks::{Queue, Stage},
    },
    model::{EventKind, Measurements, NodeId, TaskId},
    task::Request,
    units::{Bytes, Millicores},
};

/// How many of a kind's queues are revised as soon as its estimate moves.
const QUEUES_TOLD: usize = 8;
const STAGING_SECONDS: f64 = 60.0;

fn running_since(state: &State, task: TaskId) -> Option<Duration> {
    let Stage::Running { since } = state.tasks.placement(task)?.stage else { return None };
    Some(since)
}

fn reading(state: &State, task: TaskId, since: Duration, measured: &Measurements) -> Reading {
    let ran_for = measured.ran_for.unwrap_or(state.now() - since);
    Reading::new(ran_for, measured, |got| cpus_wanted(state, task, got))
}

/// Notes a task's traffic, and drops its use of cpus if its disk is what holds it back. Otherwise
/// more tasks would be put on that disk, and would use fewer cpus still.
fn allow_for_disk(
    state: &mut State,
    task: TaskId,
    reading: Reading,
    earlier: Option<Reading>,
) -> Reading {
    let traffic =
        reading.traffic_since(earlier).filter(|&it| it > 0.0 && state.settings.sizing.lowers());
    let Some((traffic, placement)) = traffic.zip(state.tasks.placement(task)) else {
        return reading;
    };
    let is_waiting = if placement.own_scratch.is_some() {
        conditions(state, task).disk_share.is_some_and(|share| traffic >= DISK_BOUND * share)
    } else {
        state.fleet.note_traffic(placement.node, task, traffic);
        state.fleet.node(placement.node).is_some_and(|node| is_disk_bound(state, node))
    };
    Reading { cpus: reading.cpus.filter(|_| !is_waiting), ..reading }
}

pub(super) fn on_measured(state: &mut State, task: TaskId, measured: &Measurements) {
    let since = running_since(state, task).filter(|_| state.settings.sizing.lowers());
    let Some(since) = since else { return };
    let (class, mut reading) = (state.tasks[task].class(), reading(state, task, since, measured));
    let earlier = state.history.reading(class, task);
    if earlier.is_some_and(|earlier| earlier.seconds >= reading.seconds) {
        return;
    }
    // A task that has finished staging wants more than its mean so far.
    let lately = earlier.and_then(|earlier| reading.cpus_since(earlier));
    reading.cpus = reading.cpus.map(|mean| mean.max(lately.unwrap_or_default()));
    let reading = allow_for_disk(state, task, reading, earlier);
    // At first a task is staging its inputs, which says nothing of its work.
    let traffic = reading.traffic_since(earlier).filter(|_| reading.seconds > STAGING_SECONDS);
    if let Some(traffic) = traffic.filter(|&it| it > 0.0) {
        state.history.note_traffic(class.kind, traffic, conditions(state, task).speed);
    }
    state.history.check_against(class, reading, since);
    state.history.note_reading(class, task, reading);
    follow_use(state, task);
    spread_news(state, class);
}

/// Learns from an attempt that is over, while it still has its place.
pub(super) fn on_stopped(state: &mut State, task: TaskId, ending: Ending, measured: &Measurements) {
    let Some(since) = running_since(state, task) else { return };
    let reading = allow_for_disk(state, task, reading(state, task, since, measured), None);
    let record = &state.tasks[task];
    let (class, had) = (record.class(), record.request.memory);
    let completion = (ending == Ending::Completed).then(|| Completion {
        reading,
        had,
        needed_retry: record
            .attempts
            .iter()
            .any(|attempt| attempt.request.memory < had && record.retries > 0),
    });
    let raised = state.history.raised_memory(class);
    if let Some(completion) = completion {
        state.history.check_against(class, completion.reading, since);
    }
    state.history.note_use(class, task, completion, state.now());
    let now_raised = state.history.raised_memory(class);
    if now_raised != raised && state.settings.sizing.raises {
        revise_queues(state, class.kind);
        if let Some(more) = now_raised.filter(|_| state.tasks[task].request.direct.is_none()) {
            let message = format!(
                "needed more than its {} of memory, so tasks like it now start with {more}",
                class.memory
            );
            state.effects.report(EventKind::MemoryLearned, None, Some(task), message);
        }
    }
    spread_news(state, class);
}

/// Brings the reservations of a class's other tasks up to date, if its estimate has moved. A kind
/// can have a queue for each task, so the later ones wait until they are about to be served.
fn spread_news(state: &mut State, class: Class) {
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

/// Gives a waiting task the memory that its class has needed if some node can, and else its own.
pub(super) fn revise_memory(state: &mut State, task: TaskId) {
    let record = &state.tasks[task];
    let raised =
        raised_memory(state, record).map(|memory| Request { memory, ..record.request.clone() });
    let feasible = raised.filter(|it| state.market.why_never(it).is_none()).map(|it| it.memory);
    let memory = feasible.or(record.unlearned_memory).filter(|&it| it != record.request.memory);
    if let Some(memory) = memory.filter(|_| !record.has_ended()) {
        state.tasks.set_learned_memory(task, memory, state.now());
    }
}

fn follow_use(state: &mut State, task: TaskId) {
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
