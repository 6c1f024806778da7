//! How long a node will be paid for if it gets no more tasks.

use super::pace::{cpu_factor, run_time_after};
use crate::control::{distribution::Distribution, fleet::Node, state::State, tasks::Stage};

pub(super) fn seconds_until_ready(state: &State, node: &Node) -> f64 {
    let ready_at = node.ready_at.unwrap_or(node.launched_at + state.history.boot_time());
    ready_at.saturating_sub(state.now()).as_secs_f64()
}

pub(super) fn lifetime(state: &State, node: &Node) -> Distribution {
    state.fleet.lifetime(node.launch.node, state.now(), || estimate(state, node))
}

fn estimate(state: &State, node: &Node) -> Distribution {
    let (now, until_ready) = (state.now(), seconds_until_ready(state, node));
    let paid_for = (node.launched_at + state.market.minimum_bill()).saturating_sub(now);
    let mut left = Distribution::certain(paid_for.as_secs_f64().max(until_ready));
    for record in node.tasks.iter().map(|&task| &state.tasks[task]) {
        let run_time = run_time_after(state, record.kind, record.preemption);
        let factor = cpu_factor(state, record.kind, node);
        left = left.max(&match record.placement().map(|placement| placement.stage) {
            Some(Stage::Running { since }) => {
                run_time.remaining((now - since).as_secs_f64() / factor).scaled(factor)
            }
            _ => run_time.whole.scaled(factor).shifted(until_ready),
        });
    }
    left
}
