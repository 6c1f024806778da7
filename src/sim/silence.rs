//! Agents that stop answering, while the cloud still lists their nodes and their tasks run on.

use std::time::Duration;

use super::world::{Happening, World};
use crate::model::{Action, Attempt, Fact, NodeId, Outcome};

/// How long an engine waits for an agent before it gives an attempt up.
pub(super) const AGENT_DEADLINE: Duration = Duration::from_mins(5);
/// Of a silence that ends. Some are shorter than that deadline, and some outlast their node.
const LONGEST_SILENCES: [Duration; 3] =
    [Duration::from_mins(1), Duration::from_mins(10), Duration::from_mins(60)];

/// What is held up, in either direction, until the agent is back.
#[derive(Debug)]
pub(super) struct Silence {
    since: Duration,
    orders: Vec<Action>,
    reports: Vec<Fact>,
}

fn attempt_of_order(order: &Action) -> Option<Attempt> {
    match order {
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

impl World<'_> {
    /// Lets the dice say when the agent next falls silent.
    pub(super) fn plan_silence(&mut self, node: NodeId) {
        let now = self.agenda.now();
        let Some(at) = self.dice.next_at(self.dice.faults.silence_rate, now) else { return };
        let longest = LONGEST_SILENCES.get(self.dice.below(LONGEST_SILENCES.len() + 1));
        let lasts = longest.map(|&longest| self.dice.up_to(longest, now));
        self.agenda.after(at - now, Happening::Silence { node, lasts });
    }

    pub(super) fn fall_silent(&mut self, node: NodeId, lasts: Option<Duration>) {
        if !self.engine.has_joined(node) {
            return;
        }
        let since = self.agenda.now();
        self.silences.insert(node, Silence { since, orders: Vec::new(), reports: Vec::new() });
        for attempt in self.engine.attempts_on(node).map(|writer| writer.attempt) {
            self.agenda.after(AGENT_DEADLINE, Happening::AgentDeadline { node, since, attempt });
        }
        if let Some(lasts) = lasts {
            self.agenda.after(lasts, Happening::Return(node));
        }
    }

    pub(super) fn end_silence(&mut self, node: NodeId) {
        let Some(Silence { orders, reports, .. }) = self.silences.remove(&node) else { return };
        reports.into_iter().for_each(|report| self.report(report));
        orders.into_iter().for_each(|order| self.carry_out(order));
        self.plan_silence(node);
    }

    /// Keeps an order for a silent agent, and gives any other action back.
    pub(super) fn unless_silenced(&mut self, action: Action) -> Option<Action> {
        if self.silences.is_empty() {
            return Some(action);
        }
        let attempt = attempt_of_order(&action);
        let node = match (&action, attempt) {
            // The engine answers for an attempt that it has given up.
            (_, Some(attempt)) if self.engine.has_given_up(attempt) => None,
            // It also knows a repeated start for what it is, without asking the agent.
            (Action::Start(start), _) => {
                self.engine.place_of(start.attempt).is_none().then_some(start.node)
            }
            (Action::Cancel(_), Some(attempt)) => self.node_of(attempt),
            (Action::Close(node) | Action::Supply { node, .. }, _) => Some(*node),
            _ => None,
        };
        let Some((node, silence)) = node.and_then(|it| Some((it, self.silences.get_mut(&it)?)))
        else {
            return Some(action);
        };
        if let Some(attempt) = attempt {
            let deadline = Happening::AgentDeadline { node, since: silence.since, attempt };
            self.agenda.after(AGENT_DEADLINE, deadline);
        }
        silence.orders.push(action);
        None
    }

    fn node_of(&self, attempt: Attempt) -> Option<NodeId> {
        let is_held = |silence: &Silence| {
            silence.orders.iter().any(|order| attempt_of_order(order) == Some(attempt))
        };
        let held = || self.silences.iter().find(|(_, it)| is_held(it)).map(|(&node, _)| node);
        self.engine.place_of(attempt).map(|(node, _)| node).or_else(held)
    }

    pub(super) fn report_from(&mut self, node: NodeId, fact: Fact) {
        match self.silences.get_mut(&node) {
            Some(silence) => silence.reports.push(fact),
            None => self.report(fact),
        }
    }

    /// If the silence that began at `since` still lasts, the engine kills the attempt and reports it.
    pub(super) fn give_up(&mut self, node: NodeId, since: Duration, attempt: Attempt) {
        if self.silences.get(&node).is_none_or(|silence| silence.since != since) {
            return;
        }
        self.cancel(attempt);
        let Some(silence) = self.silences.get_mut(&node) else { return };
        let was_canceled = silence.orders.contains(&Action::Cancel(attempt));
        let held = silence.orders.len() + silence.reports.len();
        silence.orders.retain(|order| attempt_of_order(order) != Some(attempt));
        silence.reports.retain(|report| attempt_of_report(report) != Some(attempt));
        // With nothing held up, an earlier deadline has given it up already.
        if silence.orders.len() + silence.reports.len() < held {
            let outcome = if was_canceled { Outcome::Canceled } else { Outcome::Lost };
            self.end_unreached(attempt, node, outcome);
        }
    }
}
