//! Agents that stop answering, while the cloud still lists their nodes and their tasks run on.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Action, Attempt, Fact, NodeId, Outcome};

/// How long an engine waits for an agent before it gives an attempt up.
pub(super) const AGENT_DEADLINE: Duration = Duration::from_mins(5);

/// The nodes whose agents are silent.
#[derive(Debug, Default)]
pub(super) struct Silences(BTreeMap<NodeId, Silence>);

/// The messages that are delayed, in either direction, until the agent is back.
#[derive(Debug)]
struct Silence {
    since: Duration,
    actions: Vec<Action>,
    reports: Vec<Fact>,
}

pub(super) fn attempt_of_action(action: &Action) -> Option<Attempt> {
    match action {
        Action::Start(start) => Some(start.attempt),
        Action::Cancel(attempt) => Some(*attempt),
        _ => None,
    }
}

fn attempt_of_report(report: &Fact) -> Option<Attempt> {
    match report {
        Fact::Started(attempt) | Fact::Ended { attempt, .. } => Some(*attempt),
        _ => None,
    }
}

impl Silences {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// When the node's agent fell silent, if it is silent.
    pub(super) fn since(&self, node: NodeId) -> Option<Duration> {
        self.0.get(&node).map(|silence| silence.since)
    }

    pub(super) fn begin(&mut self, node: NodeId, since: Duration) {
        self.0.insert(node, Silence { since, actions: Vec::new(), reports: Vec::new() });
    }

    /// Returns what was delayed, if the node's agent was silent.
    pub(super) fn end(&mut self, node: NodeId) -> Option<(Vec<Fact>, Vec<Action>)> {
        self.0.remove(&node).map(|silence| (silence.reports, silence.actions))
    }

    /// Gives the action back if the node's agent is not silent.
    pub(super) fn delay_action(&mut self, node: NodeId, action: Action) -> Option<Action> {
        let Some(silence) = self.0.get_mut(&node) else { return Some(action) };
        silence.actions.push(action);
        None
    }

    /// Gives the report back if the node's agent is not silent.
    pub(super) fn delay_report(&mut self, node: NodeId, report: Fact) -> Option<Fact> {
        let Some(silence) = self.0.get_mut(&node) else { return Some(report) };
        silence.reports.push(report);
        None
    }

    /// The node for which an action about the attempt is delayed.
    pub(super) fn node_awaiting(&self, attempt: Attempt) -> Option<NodeId> {
        let has_one = |silence: &Silence| {
            silence.actions.iter().any(|action| attempt_of_action(action) == Some(attempt))
        };
        self.0.iter().find(|(_, silence)| has_one(silence)).map(|(&node, _)| node)
    }

    /// Drops the delayed messages about an attempt, and returns the outcome that the engine gives
    /// it. If there were none, an earlier deadline has given the attempt up already.
    pub(super) fn give_up(&mut self, node: NodeId, attempt: Attempt) -> Option<Outcome> {
        let Silence { actions, reports, .. } = self.0.get_mut(&node)?;
        let was_canceled = actions.contains(&Action::Cancel(attempt));
        let delayed = actions.len() + reports.len();
        actions.retain(|action| attempt_of_action(action) != Some(attempt));
        reports.retain(|report| attempt_of_report(report) != Some(attempt));
        let outcome = if was_canceled { Outcome::Canceled } else { Outcome::Lost };
        (actions.len() + reports.len() < delayed).then_some(outcome)
    }
}
