//! All that the step remembers between two calls.

use std::time::Duration;

use super::{
    cluster::Cluster, effects::Effects, fleet::Fleet, history::History, market::MarketState,
    settings::ControlSettings, tasks::Tasks,
};

#[derive(Debug)]
pub(crate) struct State {
    pub(super) fleet: Fleet,
    pub(super) tasks: Tasks,
    pub(super) history: History,
    pub(super) market: MarketState,
    pub(super) cluster: Cluster,
    /// The market as it would be without the operator's preferences, if there are any.
    pub(super) without_preferences: Option<MarketState>,
    pub(super) settings: ControlSettings,
    /// A hash of the catalog and the policy, to tell a restart under other settings from a plain one.
    pub(super) settings_digest: u64,
    /// The latest `Fact::SharesCpus`.
    pub(super) shares_cpus: bool,
    pub(super) effects: Effects,
}

impl State {
    pub(super) fn now(&self) -> Duration {
        self.effects.now()
    }

    /// When to step again even if nothing is observed.
    pub(crate) fn wake_at(&self) -> Option<Duration> {
        let is_unfinished = self.tasks.has_queues_to_review()
            || self.fleet.has_freed_nodes()
            || self.effects.has_limit_eased();
        if is_unfinished { Some(self.now()) } else { self.effects.next_timer_at() }
    }
}
