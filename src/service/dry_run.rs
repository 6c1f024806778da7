//! A world that agrees to everything and runs nothing.

use crate::{
    config::Settings,
    model::{Action, CloudCall, Fact, Outcome},
};

/// What that world answers. It gives no listing, so no node is ever found to be missing.
pub(super) fn imagine(action: Action, settings: &Settings) -> Vec<Fact> {
    match action {
        Action::Call(call) => {
            let joined = match &call {
                CloudCall::Launch(launch) => settings
                    .catalog
                    .usable_by_name(&launch.node_type, settings.policy.engine)
                    .map(|usable| Fact::Joined { node: launch.node, usable }),
                _ => None,
            };
            [Fact::Replied { call, result: Ok(()) }].into_iter().chain(joined).collect()
        }
        Action::Cancel(attempt) => {
            vec![Fact::Ended { attempt, outcome: Outcome::Canceled, measured: Default::default() }]
        }
        Action::Close(node) => vec![Fact::Closed { node, is_empty: true }],
        Action::List | Action::Start(_) | Action::Supply { .. } | Action::Report(_) => Vec::new(),
    }
}
