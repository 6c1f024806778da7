//! Nodes that are kept alive only by tasks that have far outlived their kinds.
//!
//! Such a task is worth starting afresh on a node of its own size if that would cost less than the
//! large node will, although its work so far is lost.

use super::{
    allowance::{self, is_kept_for_minimum},
    pace,
};
use crate::{
    control::{
        fleet::{Node, NodePhase},
        state::State,
        tasks::Stage,
    },
    model::{NodeId, Preemption, TaskId},
    plan::Group,
};

/// A younger task is never moved, because the saving would not be worth a restart.
const LEAST_AGE: f64 = 300.0;
/// A straggler is expected to run for its age and this much more. So a young one moves for a small
/// saving, and an old one, whose restart delays its workflow, only for a large one.
const BEYOND_AGE: f64 = 1800.0;
/// A move must promise to save this share of the bill for keeping the node.
const LEAST_SAVING: f64 = 0.1;

/// The nodes whose tasks should all start again elsewhere.
pub(in crate::control) fn nodes_to_leave(state: &State) -> Vec<NodeId> {
    let leaving = state.fleet.nodes().filter(|node| should_leave(state, node));
    leaving.map(|node| node.launch.node).collect()
}

fn should_leave(state: &State, node: &Node) -> bool {
    if !matches!(node.phase, NodePhase::Joined | NodePhase::Closed) || node.tasks.is_empty() {
        return false;
    }
    let ages: Option<Vec<(TaskId, f64)>> =
        node.tasks.iter().map(|&task| Some((task, straggler_age(state, node, task)?))).collect();
    let Some(ages) = ages.filter(|_| !is_kept_for_minimum(state, node)) else { return false };
    let oldest = ages.iter().map(|&(_, age)| age).fold(0.0, f64::max);
    let afresh: Option<f64> = ages
        .into_iter()
        .map(|(task, age)| cost_afresh(state, node, task, 2.0 * age + BEYOND_AGE))
        .sum();
    afresh.is_some_and(|cost| {
        cost < node.price.as_f64() * (oldest + BEYOND_AGE) * (1.0 - LEAST_SAVING)
    })
}

/// For how many seconds a task has run, if it is a straggler that may be moved.
fn straggler_age(state: &State, node: &Node, task: TaskId) -> Option<f64> {
    let record = Some(&state.tasks[task]).filter(|record| record.is_preemptible())?;
    let placement = record.placement().filter(|it| !it.is_canceled && !it.is_moving)?;
    let Stage::Running { since } = placement.stage else { return None };
    let age = Some((state.now() - since).as_secs_f64()).filter(|&age| age >= LEAST_AGE)?;
    let usual_limit = state.history.straggler_after(record.kind, since)?;
    (age > usual_limit * pace::cpu_factor(state, record.kind, node)).then_some(age)
}

/// The bill for a new node on which a task runs alone, if it would take `seconds` on `node`.
fn cost_afresh(state: &State, node: &Node, task: TaskId, seconds: f64) -> Option<f64> {
    let record = &state.tasks[task];
    let run_time = pace::run_time_after(state, record.kind, Some(Preemption::Straggler));
    let profile = pace::profile_of(state, state.history.usage(record.kind), &run_time);
    let quote = state.market.planner().cheapest(
        &[Group { request: &record.request, count: 1, profile }],
        &allowance::without(state, node),
    )?;
    let factor = profile.time_factor(state.market.offer(quote.offer), 1.0)
        / pace::cpu_factor(state, record.kind, node);
    Some(quote.price.as_f64() * (state.history.boot_time().as_secs_f64() + seconds * factor))
}
