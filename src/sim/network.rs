//! How the modelled parts reach the control step: late, twice, or not at all.

use std::{mem, time::Duration};

use super::{
    event::SimEvent,
    faults::{FaultInjector, Faults},
    queue::EventQueue,
    silence::Silences,
};
use crate::model::{CloudCall, Fact, NodeId};

/// The longest that a repeated report is delayed.
const LATEST_REPEAT: Duration = Duration::from_mins(5);

/// The one thing that the cloud, the engine and the agents share. Each is handed it when it acts.
#[derive(Debug)]
pub(super) struct Network {
    pub injector: FaultInjector,
    pub silences: Silences,
    queue: EventQueue<SimEvent>,
    /// The facts that have arrived, and that the step has yet to get.
    facts: Vec<Fact>,
    /// This changes with each restart of snugfit.
    connection: u32,
}

impl Network {
    pub(super) fn new(faults: &Faults) -> Self {
        Self {
            injector: FaultInjector::new(faults),
            silences: Silences::default(),
            queue: EventQueue::new(),
            facts: Vec::new(),
            connection: 0,
        }
    }

    /// The true time.
    pub(super) fn now(&self) -> Duration {
        self.queue.now()
    }

    pub(super) fn schedule(&mut self, delay: Duration, event: SimEvent) {
        self.queue.schedule(delay, event);
    }

    /// Moves time on to the next event that is due by `limit`, or else to `limit`.
    pub(super) fn next_by(&mut self, limit: Duration) -> Option<SimEvent> {
        self.queue.next_by(limit)
    }

    pub(super) fn connection(&self) -> u32 {
        self.connection
    }

    /// Replies to the calls that were made so far will never arrive.
    pub(super) fn disconnect(&mut self) {
        self.connection += 1;
    }

    /// Sends a call to the cloud, which needs `work` to carry it out.
    pub(super) fn call(&mut self, call: CloudCall, work: Duration) {
        let delay = self.injector.latency(self.queue.now()) + work;
        self.schedule(delay, SimEvent::Call { call, connection: self.connection });
    }

    pub(super) fn reply(&mut self, fact: Fact, connection: u32) {
        let delay = self.injector.latency(self.queue.now());
        self.schedule(delay, SimEvent::Reply { fact, connection });
    }

    /// Delivers a fact at once, and perhaps again later, when it is stale.
    pub(super) fn report(&mut self, fact: Fact) {
        let now = self.now();
        let may_repeat = matches!(
            fact,
            Fact::Started(_) | Fact::Ended { .. } | Fact::Measured { .. } | Fact::Joined { .. }
        );
        if may_repeat && self.injector.occurs(|faults| faults.repeated_report, now) {
            let delay = self.injector.up_to(LATEST_REPEAT, now);
            self.schedule(delay, SimEvent::Report(fact.clone()));
        }
        self.deliver(fact);
    }

    /// As [`Self::report`], for a fact that waits while the node's agent is silent.
    pub(super) fn report_from(&mut self, node: NodeId, fact: Fact) {
        if let Some(fact) = self.silences.delay_report(node, fact) {
            self.report(fact);
        }
    }

    /// Gives a fact to the next step, with no fault.
    pub(super) fn deliver(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    pub(super) fn facts_waiting(&self) -> usize {
        self.facts.len()
    }

    pub(super) fn take_facts(&mut self) -> Vec<Fact> {
        mem::take(&mut self.facts)
    }
}
