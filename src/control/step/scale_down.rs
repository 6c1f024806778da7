//! Closing nodes: idle ones, those that only stragglers keep alive, and those in a waiting task's way.

use std::time::Duration;

use super::{
    placement::close_node,
    scale_up::{WorkLeft, purchase},
};
use crate::{
    control::{
        effects::Timer,
        fleet::{Node, NodePhase},
        schedule::{
            idle,
            minimum::{self, Replacement},
            starvation, stragglers,
        },
        state::State,
    },
    model::{Action, NodeId},
};

const STRAGGLER_CHECK_INTERVAL: Duration = Duration::from_mins(1);

fn idle_node(state: &State, id: NodeId) -> Option<&Node> {
    state.fleet.node(id).filter(|node| node.is_open() && node.tasks.is_empty())
}

/// Starts the grace period of a node that no waiting task has taken.
pub(super) fn note_if_idle(state: &mut State, id: NodeId) {
    let Some(node) = idle_node(state, id) else { return };
    match idle::end_of_grace(state, node) {
        None => state.fleet.note_overdue_idle(id),
        Some(end) if node.deadline.is_none() => {
            state.fleet.set_deadline(id, end, &mut state.effects)
        }
        Some(_) => {}
    }
}

pub(super) fn retire_idle_nodes(state: &mut State, work: &mut WorkLeft) {
    for id in state.fleet.take_overdue_idle() {
        let Some(node) = idle_node(state, id) else { continue };
        match idle::extension(state, node) {
            None => close_node(state, id),
            Some(time) if node.phase == NodePhase::Joined => {
                state.fleet.set_deadline(id, state.effects.now() + time, &mut state.effects);
            }
            Some(_) => {}
        }
    }
    replace(state, minimum::next_replacement(state), work);
}

pub(super) fn replace(state: &mut State, replacement: Replacement, work: &mut WorkLeft) {
    match replacement {
        Replacement::Wait => {}
        Replacement::Close { node, is_of_minimum } => {
            if is_of_minimum {
                state.fleet.begin_replacing_minimum();
            }
            close_node(state, node);
        }
        Replacement::Buy(nodes) => {
            purchase(state, &nodes, work);
            state.fleet.end_replacing_minimum(&mut state.effects);
        }
        Replacement::Stop => state.fleet.end_replacing_minimum(&mut state.effects),
    }
}

/// Ends the stragglers' attempts. Each task is queued again once its engine reports that end.
pub(super) fn move_stragglers(state: &mut State) {
    state.effects.set_timer(state.now() + STRAGGLER_CHECK_INTERVAL, Timer::Stragglers);
    for node in stragglers::nodes_to_leave(state) {
        for task in state.fleet.tasks_on(node) {
            state.tasks.mark_moving(task);
            if let Some(attempt) = state.tasks.current_attempt(task) {
                state.effects.act(Action::Cancel(attempt));
            }
        }
        close_node(state, node);
    }
}

pub(super) fn drain_for_starved_queue(state: &mut State) {
    state.tasks.set_starved(starvation::starved_queue(state), &mut state.effects);
    if let Some(node) = starvation::node_to_drain(state) {
        close_node(state, node);
    }
}
