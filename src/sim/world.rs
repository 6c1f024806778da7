//! Everything outside the control step: it carries out actions, and collects facts as time passes.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Scenario, agenda::Agenda, cloud::Cloud, engine::Engine, faults::Dice, scratch::Place,
    silence::Silence,
};
use crate::{
    control::REPORTS_IN_A_STEP,
    model::{Action, Attempt, CloudCall, Fact, NodeId, Space},
};

/// How long the cloud takes to attach or enlarge a volume.
pub(super) const VOLUME_TIME: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) enum Happening {
    /// A call reaches the cloud. Its reply needs the same `connection`.
    Call {
        call: CloudCall,
        connection: u32,
    },
    Answer {
        fact: Fact,
        connection: u32,
    },
    /// The engine and the agents keep their reports until snugfit is there to take them.
    Report(Fact),
    Join(NodeId),
    Interruption(NodeId),
    Disappearance {
        node: NodeId,
        is_noticed: bool,
    },
    /// The node's agent stops answering for so long, or for good.
    Silence {
        node: NodeId,
        lasts: Option<Duration>,
    },
    Return(NodeId),
    AgentDeadline {
        node: NodeId,
        /// Tells one silence from the next.
        since: Duration,
        attempt: Attempt,
    },
    Scratch {
        place: Place,
        version: u64,
    },
}

#[derive(Debug)]
pub(super) struct World<'a> {
    pub scenario: &'a Scenario,
    pub agenda: Agenda<Happening>,
    pub dice: Dice,
    pub cloud: Cloud<'a>,
    pub engine: Engine,
    pub silences: BTreeMap<NodeId, Silence>,
    /// The time that the latest step was told, which need not be the true one.
    pub step_time: Duration,
    /// What the step has yet to hear.
    pub facts: Vec<Fact>,
    /// Changes with each restart of snugfit.
    pub connection: u32,
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            agenda: Agenda::new(),
            dice: Dice::new(&scenario.faults),
            cloud: Cloud::new(&scenario.catalog),
            engine: Engine::new(scenario.tasks.len()),
            silences: BTreeMap::new(),
            step_time: Duration::ZERO,
            facts: Vec::new(),
            connection: 0,
        }
    }

    /// Runs to `earliest`, and on until there is a fact or it is `latest`.
    pub(super) fn advance(&mut self, earliest: Duration, latest: Duration) {
        while self.facts.len() < REPORTS_IN_A_STEP || self.agenda.now() < earliest {
            let limit = if self.facts.is_empty() { latest } else { self.agenda.now() };
            let Some(happening) = self.agenda.next_by(limit.max(earliest)) else { return };
            self.happen(happening);
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Call { call, connection } => self.receive(call, connection),
            Happening::Answer { fact, connection } => {
                self.facts.extend((connection == self.connection).then_some(fact))
            }
            Happening::Report(fact) => self.facts.push(fact),
            Happening::Join(node) => self.join(node),
            Happening::Interruption(node) => self.interrupt(node),
            Happening::Disappearance { node, is_noticed } => {
                self.cloud.end_node(node, self.agenda.now());
                self.lose_node(node, is_noticed);
            }
            Happening::Silence { node, lasts } => self.fall_silent(node, lasts),
            Happening::Return(node) => self.end_silence(node),
            Happening::AgentDeadline { node, since, attempt } => self.give_up(node, since, attempt),
            Happening::Scratch { place, version } => self.tend_if_current(place, version),
        }
    }

    pub(super) fn carry_out(&mut self, action: Action) {
        let Some(action) = self.unless_silenced(action) else { return };
        match action {
            Action::Call(call) => {
                let is_slow = matches!(call, CloudCall::Attach { .. } | CloudCall::Enlarge(_));
                let delay = self.dice.latency(self.agenda.now())
                    + if is_slow { VOLUME_TIME } else { Duration::ZERO };
                self.agenda.after(delay, Happening::Call { call, connection: self.connection });
            }
            Action::List => self.list(),
            Action::Start(start) => self.start(&start),
            Action::Cancel(attempt) => self.cancel(attempt),
            Action::Close(node) => self.close(node),
            Action::Supply { node, space: Space::Scratch(scratch), supply } => {
                self.supply((node, Some(scratch)), supply)
            }
            // Swap is paid for but its use is not modelled, so none is ever asked for.
            Action::Supply { space: Space::Swap, .. } => {}
            Action::Report(_) => {}
        }
    }

    /// Tells the step at once and perhaps again later, when it is stale.
    pub(super) fn report(&mut self, fact: Fact) {
        let now = self.agenda.now();
        let may_repeat =
            matches!(fact, Fact::Started(_) | Fact::Ended { .. } | Fact::Joined { .. });
        if may_repeat && self.dice.strikes(|faults| faults.repeated_report, now) {
            let delay = self.dice.up_to(Duration::from_mins(5), now);
            self.agenda.after(delay, Happening::Report(fact.clone()));
        }
        self.facts.push(fact);
    }

    pub(super) fn answer(&mut self, fact: Fact, connection: u32) {
        let delay = self.dice.latency(self.agenda.now());
        self.agenda.after(delay, Happening::Answer { fact, connection });
    }

    pub(super) fn hang_up(&mut self) {
        self.connection += 1;
    }
}
