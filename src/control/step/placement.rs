//! Putting a task on a node and taking it off again, which changes both the tasks and the fleet.

use super::{measurements, reservations};
use crate::{
    control::{
        fleet::NodePhase,
        history::{Ending, Stop},
        schedule::{decision::Assignment, pace::conditions},
        state::State,
        tasks::{Placement, Stage},
    },
    model::{Action, Measurements, NodeId, Start, TaskId, TaskScratch},
    plan::Room,
    task::Request,
};

pub(super) fn assign(state: &mut State, Assignment { queue, count, node, allocation }: Assignment) {
    let Some((offer, phase)) = state.fleet.node(node).map(|it| (it.offer, it.phase)) else {
        return;
    };
    let takes = Room { attachments: 0, ..allocation.takes };
    let placement = Placement::new(node, takes, Stage::AwaitingNode);
    for task in state.tasks.place_from_queue(queue, count, placement, state.now()) {
        if let Some(size) = allocation.own_volume {
            let scratch = state.fleet.plan_own_scratch(
                node,
                state.market.offer(offer),
                size,
                allocation.own_throughput,
            );
            state.tasks.set_own_scratch(task, scratch);
        }
        if state.fleet.node(node).is_some_and(|node| node.tasks.is_empty()) {
            state.history.note_demand(offer, state.effects.now());
        }
        state.fleet.add_task(node, task, &takes);
        if phase == NodePhase::Joined {
            advance(state, task);
        }
    }
}

/// Takes a task whose node is ready to its next stage: its own volume, and then its start.
pub(super) fn advance(state: &mut State, task: TaskId) {
    let Some(placement) = state.tasks.placement(task) else { return };
    match (placement.stage, placement.own_scratch.and_then(|scratch| scratch.volume())) {
        (Stage::AwaitingNode, Some(volume)) => {
            state.tasks.await_volume(task);
            state.fleet.attach(volume.id, Some(task), &mut state.effects);
        }
        (Stage::AwaitingNode, _) if state.tasks.is_direct(task) => {
            state.tasks.await_scheduler(task, state.now());
        }
        (Stage::AwaitingNode | Stage::AwaitingVolume, _) => {
            let (Request { cpus, memory, .. }, takes) =
                (&state.tasks[task].request, placement.takes);
            // The settings may have changed since the task was placed.
            let is_lowered = takes.cpus < *cpus || takes.memory < *memory;
            state.tasks.begin_attempt(task, is_lowered || state.settings.sizing.lowers());
            send_start(state, task);
        }
        (Stage::Reserved { .. } | Stage::Starting | Stage::Running { .. }, _) => {}
    }
}

/// Tells the engine, for the first time or again, what to do with a task's attempt.
pub(super) fn send_start(state: &mut State, task: TaskId) {
    let attempt = state.tasks.current_attempt(task).filter(|_| !state.tasks.is_direct(task));
    let Some((attempt, placement)) = attempt.zip(state.tasks.placement(task)) else { return };
    let shared = state.fleet.node(placement.node).and_then(|node| node.launch.scratch);
    let scratch = match (placement.own_scratch, shared) {
        (Some(own), _) => TaskScratch::Own(own),
        (None, Some(shared)) => TaskScratch::Shared(shared.id),
        (None, None) => TaskScratch::None,
    };
    let (node, reserved, slots) = (placement.node, placement.reserved, placement.takes.slots);
    let request = state.tasks[task].request.clone();
    state.effects.act(Action::Start(Start { attempt, node, request, reserved, scratch, slots }));
    if placement.is_canceled || placement.is_moving {
        state.effects.act(Action::Cancel(attempt));
    }
}

pub(super) fn on_started(state: &mut State, task: TaskId) {
    let now = state.now();
    if state.tasks.mark_running(task, now) {
        state.history.note_start(state.tasks[task].kind, task, now, conditions(state, task));
    }
}

/// Frees a task's room on its node, before the task is requeued or ended.
pub(super) fn unplace(state: &mut State, task: TaskId) -> Option<Placement> {
    let placement @ Placement { node, takes, own_scratch, .. } = state.tasks.placement(task)?;
    state
        .fleet
        .remove_task(node, task, &takes, own_scratch, &mut state.effects)
        .then_some(placement)
}

/// As [`unplace`], and also closes the record of the task's attempt if it was running.
pub(super) fn vacate(
    state: &mut State,
    task: TaskId,
    ending: Ending,
    measured: Measurements,
) -> Option<Placement> {
    let disk_share = conditions(state, task).disk_share;
    measurements::on_stopped(state, task, ending, &measured);
    let was_full = reservations::is_full(state, state.tasks.placement(task)?.node);
    let placement = unplace(state, task)?;
    if was_full {
        reservations::top_up(state, placement.node);
    }
    if let Stage::Running { since } = placement.stage {
        let (kind, now) = (state.tasks[task].kind, state.now());
        let ran_for = measured.ran_for.unwrap_or(now - since);
        state.tasks.close_attempt(task, ran_for, &measured, now);
        if let Some(node) = state.fleet.node(placement.node) {
            state.history.note_departure(node.offer, now);
        }
        let stop = Stop { started_at: since, ran_for, ending, measured: &measured };
        state.history.note_stop(kind, task, stop, disk_share, now);
    }
    Some(placement)
}

/// Sends a task that has not started back to its queue.
pub(super) fn requeue(state: &mut State, task: TaskId) {
    unplace(state, task);
    state.tasks.enqueue(task, state.now());
}

pub(super) fn requeue_unstarted(state: &mut State, node: NodeId) {
    for task in state.fleet.tasks_on(node) {
        if state.tasks.is_unstarted(task) {
            requeue(state, task);
        }
    }
}

/// Notes `what` became of a node, for each task that was to start on it.
pub(super) fn note_failed_node(state: &mut State, node: NodeId, what: &str) {
    let what = format!("{node} {what}").into();
    for task in state.fleet.tasks_on(node) {
        if state.tasks.is_unstarted(task) {
            state.tasks.note_failed_placement(task, &what);
        }
    }
}

/// Lets a node take no more work, and has it removed once it is empty.
pub(super) fn close_node(state: &mut State, id: NodeId) {
    match state.fleet.node(id).map(|node| node.phase) {
        // No task was ever started on a node that has not joined.
        Some(NodePhase::Intent | NodePhase::Launching) => remove_node(state, id),
        Some(NodePhase::Joined) => {
            state.fleet.mark_closed(id);
            requeue_unstarted(state, id);
            state.fleet.ask_if_empty(id, &mut state.effects);
        }
        _ => {}
    }
}

/// Asks the cloud to delete a node on which no task runs.
pub(super) fn remove_node(state: &mut State, id: NodeId) {
    state.fleet.mark_removing(id);
    requeue_unstarted(state, id);
    state.fleet.delete_node(id, &mut state.effects);
}
