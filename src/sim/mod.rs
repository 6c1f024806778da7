//! The control step under virtual time, against a modelled cloud, engine and agent, with faults.

mod baseline;
mod cloud;
mod comparison;
mod engine;
mod event;
mod faults;
mod host;
mod memory;
mod network;
mod node;
mod process;
mod queue;
mod scenario;
mod scratch;
mod sharing;
mod silence;
mod traced_order;
mod work;
mod workflow;
mod world;

#[cfg(test)]
mod tests;

pub(crate) use comparison::estimate;
pub(crate) use faults::Faults;
pub(crate) use scenario::Scenario;
pub(crate) use work::ASSUMED_DURATION;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use self::{
    host::{Host, REBOOT_TIME},
    work::duration,
    workflow::Workflow,
    world::World,
};
use crate::{
    control,
    control::{Entry, Ledger, LedgerError, RecordKind, State},
    model::{Action, Event, Fact, Market, Summary, Totals},
    plan::PolicyError,
    report::{Delays, Simulation},
};

/// Virtual time is bounded, because the step runs at least once in each minute of it.
const HORIZON: Duration = Duration::from_hours(24 * 365 * 5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum SimulationError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(
        "the run would last longer than the five years that can be simulated; \
         check the units of `submit` and `duration`, and the limits on nodes"
    )]
    TooLong,
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// How a simulation went.
#[derive(Debug)]
pub(crate) struct Replay {
    pub summary: Summary,
    pub events: Vec<Event>,
    delays: Delays,
    /// The real time of the slowest step, with the tasks and nodes that there were after it.
    pub slowest_step: (Duration, Totals),
}

impl Replay {
    /// What the report of a simulation has besides that of a real run.
    pub(crate) fn simulation(&self, scenario: &Scenario) -> Result<Simulation, PolicyError> {
        let planner = baseline::planner(scenario)?;
        let has_spot = self.summary.nodes.iter().any(|node| node.market == Market::Spot);
        let mut uses = scenario.tasks.rows().iter().map(|row| row.details.used);
        Ok(Simulation {
            node_per_task: baseline::node_per_task(scenario, &self.summary, &planner),
            fixed_disk: baseline::fixed_disk(&self.summary, &planner),
            delays: self.delays,
            has_disk_traffic: uses.any(|used| used.disk_traffic().is_some()),
            interruption_rate: has_spot.then_some(scenario.faults.interruption_rate),
        })
    }
}

/// Runs every task to its end and tears the fleet down.
pub(crate) fn simulate(scenario: &Scenario) -> Result<Replay, SimulationError> {
    if scenario.boot_time > HORIZON
        || scenario
            .tasks
            .rows()
            .iter()
            .any(|row| row.details.submit.saturating_add(duration(row)) > HORIZON)
    {
        return Err(SimulationError::TooLong);
    }
    // Recording the ledger's changes takes time, and only a restart reads them.
    let can_crash = scenario.faults.restart_rate > 0.0;
    let mut run =
        Run::new(scenario, if can_crash { Ledger::load([])? } else { Ledger::default() })?;
    while !run.is_work_done() {
        run.step()?;
    }
    run.shut_down();
    run.step()?;
    while !run.is_torn_down() {
        run.step()?;
    }
    Ok(Replay {
        summary: without_assumed_use(run.state.summary(run.time()), scenario),
        events: run.events,
        delays: run.world.engine.delays,
        slowest_step: run.slowest_step,
    })
}

/// A task with no figure is modelled as using all that it asks for. A report must not show that as
/// its use, which would hide waste.
fn without_assumed_use(mut summary: Summary, scenario: &Scenario) -> Summary {
    for task in &mut summary.tasks {
        let given = scenario.tasks.row(task.id).details.used;
        for attempt in &mut task.attempts {
            attempt.peak_memory = given.memory.and(attempt.peak_memory);
            if let (None, Some(consumption)) = (given.cpus, &mut attempt.consumption) {
                consumption.cpu_time = None;
            }
        }
    }
    summary
}

/// A simulation under way.
struct Run<'a> {
    scenario: &'a Scenario,
    state: State,
    /// What a store would hold, as of the latest crash.
    stored: BTreeMap<(RecordKind, String), Entry>,
    world: World<'a>,
    host: Host,
    workflow: Workflow<'a>,
    events: Vec<Event>,
    /// The step does not run before this, as it is restarting or its machine sleeps.
    down_until: Duration,
    slowest_step: (Duration, Totals),
}

impl<'a> Run<'a> {
    fn new(scenario: &'a Scenario, ledger: Ledger) -> Result<Self, SimulationError> {
        let Scenario { catalog, policy, settings, .. } = scenario;
        let mut world = World::new(scenario);
        let mut state = State::recover(catalog, policy, settings.clone(), ledger, Duration::ZERO)?;
        state.import(scenario.history.clone());
        Ok(Self {
            scenario,
            state,
            stored: BTreeMap::new(),
            host: Host::new(&mut world.network.injector),
            world,
            workflow: Workflow::new(&scenario.tasks),
            events: Vec::new(),
            down_until: Duration::ZERO,
            slowest_step: Default::default(),
        })
    }

    /// The true time.
    fn now(&self) -> Duration {
        self.world.network.now()
    }

    /// The time that the step is told.
    fn time(&self) -> Duration {
        self.host.time(self.now())
    }

    fn step(&mut self) -> Result<(), SimulationError> {
        let facts = self.observe()?;
        let started = Instant::now();
        let actions = self.decide(facts);
        let took = started.elapsed();
        if took > self.slowest_step.0 {
            self.slowest_step = (took, self.state.totals());
        }
        self.act(actions)
    }

    fn decide(&mut self, facts: Vec<Fact>) -> Vec<Action> {
        let now = self.now();
        self.host.check_clock(&mut self.world.network.injector, now);
        self.world.step_time = self.time();
        let actions = control::step(&mut self.state, facts, self.world.step_time);
        self.workflow.follow_ends(|task| self.state.has_ended(task), now);
        actions
    }

    /// Lets time pass until the step has a fact to get, or asked to be woken.
    fn observe(&mut self) -> Result<Vec<Fact>, SimulationError> {
        let back_at = self.now().max(self.down_until);
        let wake_at = self.state.wake_at().map(|time| self.host.when(time, back_at));
        let wanted = [wake_at, self.workflow.next_submit()].into_iter().flatten().min();
        self.world.advance(self.down_until, wanted.unwrap_or(HORIZON));
        if self.now() >= HORIZON {
            return Err(SimulationError::TooLong);
        }
        let mut facts = self.world.network.take_facts();
        self.workflow.submit_ready(&mut facts, self.now());
        Ok(facts)
    }

    fn act(&mut self, actions: Vec<Action>) -> Result<(), SimulationError> {
        let now = self.now();
        let crash = self.world.network.injector.crash(now, actions.len());
        for (position, action) in actions.into_iter().enumerate() {
            match action {
                Action::Report(event) => self.events.push(event),
                _ if crash.is_some_and(|crash| position >= crash.actions_done) => {}
                action => self.world.carry_out(action),
            }
        }
        match crash {
            Some(crash) if crash.is_reboot => self.reboot(crash.downtime),
            Some(crash) => self.restart(crash.downtime),
            None => {
                self.down_until =
                    now + self.world.network.injector.suspension(now).unwrap_or_default();
                Ok(())
            }
        }
    }

    fn reboot(&mut self, downtime: Duration) -> Result<(), SimulationError> {
        let downtime = downtime + REBOOT_TIME;
        self.host.reboot(self.now() + downtime);
        self.restart(downtime)
    }

    /// Only the ledger and the clock survive, and replies to earlier calls never arrive.
    fn restart(&mut self, downtime: Duration) -> Result<(), SimulationError> {
        let Scenario { catalog, policy, settings, .. } = self.scenario;
        self.down_until = self.now() + downtime;
        self.world.network.disconnect();
        self.store();
        let ledger = Ledger::load(self.stored.values().cloned())?;
        self.host.restart(&mut self.world.network.injector, self.world.step_time, self.down_until);
        let time = self.host.time(self.down_until);
        self.state = State::recover(catalog, policy, settings.clone(), ledger, time)?;
        Ok(())
    }

    fn store(&mut self) {
        for entry in self.state.take_entries() {
            self.stored.insert((entry.kind, entry.key.clone()), entry);
        }
    }

    fn is_work_done(&self) -> bool {
        let totals = self.state.totals();
        totals.waiting + totals.running == 0 && self.workflow.next_submit().is_none()
    }

    fn shut_down(&mut self) {
        for fact in self.workflow.abandon().chain([Fact::ShutDown]) {
            self.world.network.deliver(fact);
        }
    }

    fn is_torn_down(&self) -> bool {
        !self.state.totals().has_fleet()
    }
}
