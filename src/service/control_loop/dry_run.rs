//! The executor of a dry run, in which every call succeeds at once and nothing is run.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{ActionExecutor, FactSender};
use crate::{
    config::Settings,
    host::Locked,
    model::{Action, CloudCall, Fact, Outcome},
};

pub(crate) struct DryRunExecutor<'a> {
    pub settings: &'a Mutex<Arc<Settings>>,
    pub sender: &'a FactSender,
}

impl ActionExecutor for DryRunExecutor<'_> {
    fn execute(&self, action: Action, _now: Duration) {
        let facts = answer(action, &self.settings.locked());
        facts.into_iter().for_each(|fact| self.sender.send(fact));
    }
}

/// A listing gets no answer, so no node is ever found to be missing.
fn answer(action: Action, settings: &Settings) -> Vec<Fact> {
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
        Action::List
        | Action::ListQuotas
        | Action::Start(_)
        | Action::Cluster(_)
        | Action::Supply { .. }
        | Action::Report(_) => Vec::new(),
    }
}
