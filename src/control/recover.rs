//! Building the state: afresh, from a stored ledger, or under other settings.

use std::{hash::BuildHasher, mem::take, sync::Arc, time::Duration};

use rustc_hash::FxBuildHasher;

use super::{
    cluster::Cluster,
    effects::{Effects, Timer},
    fleet::{Fleet, FleetSettings},
    history::History,
    ledger::Ledger,
    market::MarketState,
    settings::ControlSettings,
    state::State,
    step,
    tasks::Tasks,
};
use crate::{
    catalog::Catalog,
    plan::{Planner, Policy, PolicyError},
    task::Request,
};

/// A catalog and a policy that are not in force, made ready to say what could run under them.
#[derive(Debug)]
pub(crate) struct Alternative(MarketState);

/// The waiting tasks that could run now and could not after a change.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RuledOut {
    pub tasks: u64,
    /// The reason of the task that has waited longest.
    pub reason: Arc<str>,
}

impl Alternative {
    pub(crate) fn why_never(&mut self, request: &Request) -> Option<Arc<str>> {
        self.0.why_never(request)
    }
}

impl State {
    pub(crate) fn new(
        catalog: &Catalog,
        policy: &Policy,
        settings: ControlSettings,
    ) -> Result<Self, PolicyError> {
        Self::recover(catalog, policy, settings, Ledger::default(), Duration::ZERO)
    }

    /// Carries on from the ledger that an earlier step left. That step's actions may or
    /// may not have been carried out, so the next one repeats whatever is unsettled.
    pub(crate) fn recover(
        catalog: &Catalog,
        policy: &Policy,
        settings: ControlSettings,
        mut ledger: Ledger,
        now: Duration,
    ) -> Result<Self, PolicyError> {
        ledger.fleet.allow_for_gap(ledger.time, now);
        let mut effects = Effects::default();
        effects.advance_to(now.max(ledger.time));
        let planner = planner_for(catalog, policy)?;
        Ok(build(planner, catalog, settings, ledger, Cluster::default(), effects))
    }

    /// Whether [`State::reconfigure`] would take these.
    pub(crate) fn check(catalog: &Catalog, policy: &Policy) -> Result<(), PolicyError> {
        planner_for(catalog, policy).map(drop)
    }

    /// Carries on under other settings. Nodes that they would not buy keep the tasks that they have.
    pub(crate) fn reconfigure(
        &mut self,
        catalog: &Catalog,
        policy: &Policy,
        settings: ControlSettings,
    ) -> Result<(), PolicyError> {
        let planner = planner_for(catalog, policy)?;
        let ledger = Ledger {
            fleet: self.fleet.take_records(),
            tasks: self.tasks.take_records(),
            history: self.history.take_records(),
            settings_digest: Some(self.settings_digest),
            time: self.now(),
        };
        let (buying, shares_cpus) = (self.market.buying(), self.shares_cpus);
        let effects = take(&mut self.effects).without_timers();
        *self = build(planner, catalog, settings, ledger, take(&mut self.cluster), effects);
        self.market.set_buying(buying);
        self.shares_cpus = shares_cpus;
        Ok(())
    }

    /// The alternative knows what has been learned of the types' sizes so far.
    pub(crate) fn alternative(
        &self,
        catalog: &Catalog,
        policy: &Policy,
    ) -> Result<Alternative, PolicyError> {
        let planner = planner_for(catalog, policy)?;
        let market = MarketState::new(planner, catalog.minimum_bill(), self.history.capacities());
        Ok(Alternative(market))
    }

    pub(crate) fn ruled_out_by(&mut self, change: &mut Alternative) -> Option<RuledOut> {
        let queues = self.tasks.queues().filter(|(_, it)| change.why_never(&it.asked).is_some());
        let suspects: Vec<_> = queues.flat_map(|(_, queue)| queue.positions()).collect();
        let mut ruled_out = None;
        for (_, task) in suspects {
            let request = self.tasks[task].unlearned_request();
            if let (None, Some(reason)) =
                (self.market.why_never(&request), change.why_never(&request))
            {
                ruled_out.get_or_insert(RuledOut { tasks: 0, reason }).tasks += 1;
            }
        }
        ruled_out
    }

    /// A task that could run under `settings` waits while the present ones rule it out. They are
    /// not in the ledger, so they must be set again after each restart and each change.
    pub(crate) fn set_without_preferences(&mut self, settings: Option<Alternative>) {
        self.without_preferences = settings.map(|Alternative(market)| market);
    }
}

fn planner_for(catalog: &Catalog, policy: &Policy) -> Result<Planner, PolicyError> {
    let planner = Planner::new(catalog, policy)?;
    planner.check_minimums().map(|()| planner)
}

fn build(
    mut planner: Planner,
    catalog: &Catalog,
    settings: ControlSettings,
    mut ledger: Ledger,
    cluster: Cluster,
    mut effects: Effects,
) -> State {
    ledger.fleet.find_offers(&mut planner);
    let settings_digest = FxBuildHasher.hash_one(format!("{catalog:?}{:?}", planner.policy()));
    let fleet_settings = FleetSettings::new(&planner, catalog, &settings);
    effects.set_timer(effects.now(), Timer::List);
    if settings.sizing.moves_stragglers {
        effects.set_timer(effects.now(), Timer::Stragglers);
    }
    if settings.lists_quotas {
        effects.set_timer(effects.now(), Timer::ListQuotas);
    }
    let history = History::new(ledger.history);
    let mut state = State {
        fleet: Fleet::resume(ledger.fleet, fleet_settings, &mut effects),
        tasks: Tasks::resume(ledger.tasks, settings.cluster, effects.now()),
        market: MarketState::new(planner, catalog.minimum_bill(), history.capacities()),
        history,
        cluster,
        without_preferences: None,
        settings,
        settings_digest,
        shares_cpus: false,
        effects,
    };
    if ledger.settings_digest != Some(settings_digest) {
        step::mark_ruled_out(&mut state);
    }
    step::resume(&mut state);
    state
}
