//! Everything outside the control step: it carries out actions, and collects facts as time passes.
//!
//! The cloud, the engine and the network each own their state. Whatever concerns more than one of
//! them is here.

use std::time::Duration;

use super::{
    cloud::Cloud,
    engine::Engine,
    event::SimEvent,
    network::Network,
    scenario::{Scenario, VOLUME_TIME},
    silence::{AGENT_DEADLINE, attempt_of_action},
};
use crate::{
    control::REPORTS_IN_A_STEP,
    model::{Action, Attempt, CloudCall, Fact, NodeId, Space, Supply},
};

/// The time from a spot node's notice to its end.
const SPOT_NOTICE: Duration = Duration::from_mins(2);
/// Bounds on a silence that ends. Some end before the agent's deadline, and some outlast the node.
const LONGEST_SILENCES: [Duration; 3] =
    [Duration::from_mins(1), Duration::from_mins(10), Duration::from_mins(60)];

#[derive(Debug)]
pub(super) struct World<'a> {
    pub network: Network,
    pub cloud: Cloud<'a>,
    pub engine: Engine<'a>,
    /// The time that the latest step was told, which need not be the true one.
    pub step_time: Duration,
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            network: Network::new(&scenario.faults),
            cloud: Cloud::new(scenario),
            engine: Engine::new(scenario),
            step_time: Duration::ZERO,
        }
    }

    /// Runs to `earliest`, and on until there is a fact or it is `latest`.
    pub(super) fn advance(&mut self, earliest: Duration, latest: Duration) {
        while self.network.facts_waiting() < REPORTS_IN_A_STEP || self.network.now() < earliest {
            let limit = if self.network.facts_waiting() == 0 { latest } else { self.network.now() };
            let Some(event) = self.network.next_by(limit.max(earliest)) else { return };
            self.handle(event);
        }
    }

    pub(super) fn carry_out(&mut self, action: Action) {
        let Some(action) = self.unless_delayed(action) else { return };
        let network = &mut self.network;
        match action {
            Action::Call(call) => {
                let is_slow = matches!(call, CloudCall::Attach { .. } | CloudCall::Enlarge(_));
                network.call(call, if is_slow { VOLUME_TIME } else { Duration::ZERO });
            }
            Action::List => self.cloud.list(self.step_time, network),
            Action::ListQuotas => self.cloud.list_quotas(network),
            Action::Start(start) => self.engine.start(&start, network),
            Action::Cancel(attempt) => self.engine.cancel(attempt, network),
            // No scenario has a cluster of its own.
            Action::Cluster(_) => {}
            Action::Close(node) => self.engine.close(node, network),
            Action::Supply { node, space: Space::Scratch(scratch), mut supply } => {
                // An agent is told only sizes, but the volumes are as fast as the cloud made them.
                if let Supply::Volumes(volumes) = &mut supply {
                    volumes
                        .iter_mut()
                        .for_each(|it| it.throughput = self.cloud.throughput_of(it.id));
                }
                self.engine.supply((node, Some(scratch)), supply, network);
            }
            // Swap is paid for but its use is not modelled, so none is ever asked for.
            Action::Supply { space: Space::Swap, .. } => {}
            Action::Report(_) => {}
        }
    }

    fn handle(&mut self, event: SimEvent) {
        match event {
            SimEvent::Call { call, connection } => self.receive(call, connection),
            SimEvent::Reply { fact, connection } => {
                if connection == self.network.connection() {
                    self.network.deliver(fact);
                }
            }
            SimEvent::Report(fact) => self.network.deliver(fact),
            SimEvent::Join(node) => self.join(node),
            SimEvent::Interruption(node) => self.interrupt(node),
            SimEvent::Disappearance { node, is_noticed } => {
                self.cloud.end_node(node, self.network.now());
                self.lose_node(node, is_noticed);
            }
            SimEvent::Silence { node, lasts } => self.begin_silence(node, lasts),
            SimEvent::SilenceEnd(node) => self.end_silence(node),
            SimEvent::AgentDeadline { node, since, attempt } => self.give_up(node, since, attempt),
            SimEvent::TaskEnd { place, version } => {
                self.engine.task_due(place, version, &mut self.network);
            }
            SimEvent::Measure(attempt) => self.engine.measure(attempt, &mut self.network),
            SimEvent::MemoryCheck(node) => self.engine.check_memory(node, &mut self.network),
            SimEvent::Look(place) => self.engine.look(place, &mut self.network),
        }
    }

    fn receive(&mut self, call: CloudCall, connection: u32) {
        let to_delete = if let CloudCall::DeleteNode(node) = call { Some(node) } else { None };
        self.cloud.receive(call, connection, &mut self.network);
        if let Some(node) = to_delete.filter(|node| !self.cloud.nodes().contains_key(node)) {
            self.lose_node(node, false);
        }
    }

    fn join(&mut self, node: NodeId) {
        let Some(machine) = self.cloud.mark_booted(node) else { return };
        self.engine.join(&machine.launch, machine.node_type, &mut self.network);
        self.plan_silence(node);
    }

    fn interrupt(&mut self, node: NodeId) {
        if self.engine.has_joined(node) {
            self.network.report_from(node, Fact::Interrupted(node));
        }
        self.network.schedule(SPOT_NOTICE, SimEvent::Disappearance { node, is_noticed: true });
    }

    fn lose_node(&mut self, node: NodeId, is_noticed: bool) {
        self.engine.lose_node(node, is_noticed, &mut self.network);
        self.network.silences.end(node);
    }

    /// Draws when the node's agent next falls silent.
    fn plan_silence(&mut self, node: NodeId) {
        let (now, injector) = (self.network.now(), &mut self.network.injector);
        let Some(at) = injector.next_at(injector.faults().silence_rate, now) else { return };
        let longest = LONGEST_SILENCES.get(injector.below(LONGEST_SILENCES.len() + 1));
        let lasts = longest.map(|&longest| injector.up_to(longest, now));
        self.network.schedule(at - now, SimEvent::Silence { node, lasts });
    }

    fn begin_silence(&mut self, node: NodeId, lasts: Option<Duration>) {
        if !self.engine.has_joined(node) {
            return;
        }
        let since = self.network.now();
        self.network.silences.begin(node, since);
        for attempt in self.engine.attempts_on(node) {
            self.network.schedule(AGENT_DEADLINE, SimEvent::AgentDeadline { node, since, attempt });
        }
        if let Some(lasts) = lasts {
            self.network.schedule(lasts, SimEvent::SilenceEnd(node));
        }
    }

    fn end_silence(&mut self, node: NodeId) {
        let Some((reports, actions)) = self.network.silences.end(node) else { return };
        reports.into_iter().for_each(|report| self.network.report(report));
        actions.into_iter().for_each(|action| self.carry_out(action));
        self.plan_silence(node);
    }

    /// Delays an action that needs a silent agent, and gives any other action back.
    fn unless_delayed(&mut self, action: Action) -> Option<Action> {
        let silences = &self.network.silences;
        if silences.count() == 0 {
            return Some(action);
        }
        let attempt = attempt_of_action(&action);
        let node = match (&action, attempt) {
            // The engine itself answers for an attempt that it has given up.
            (_, Some(attempt)) if self.engine.has_given_up(attempt) => None,
            // The engine also recognises a repeated start without asking the agent.
            (Action::Start(start), _) => {
                self.engine.node_of(start.attempt).is_none().then_some(start.node)
            }
            (Action::Cancel(_), Some(attempt)) => {
                self.engine.node_of(attempt).or_else(|| silences.node_awaiting(attempt))
            }
            (Action::Close(node) | Action::Supply { node, .. }, _) => Some(*node),
            _ => None,
        };
        let Some(node) = node else { return Some(action) };
        if let (Some(since), Some(attempt)) = (silences.since(node), attempt) {
            self.network.schedule(AGENT_DEADLINE, SimEvent::AgentDeadline { node, since, attempt });
        }
        self.network.silences.delay_action(node, action)
    }

    /// If the silence that began at `since` still lasts, the engine kills the attempt and says so.
    fn give_up(&mut self, node: NodeId, since: Duration, attempt: Attempt) {
        if self.network.silences.since(node) != Some(since) {
            return;
        }
        self.engine.cancel(attempt, &mut self.network);
        if let Some(outcome) = self.network.silences.give_up(node, attempt) {
            self.engine.give_up(attempt, node, outcome, &mut self.network);
        }
    }
}
