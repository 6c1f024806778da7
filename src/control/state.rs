//! All that the step remembers: the ledger, and the indexes and caches made from it.

use std::{collections::BTreeSet, mem::take, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    Alternative, ControlSettings,
    calls::Subject,
    census::Census,
    decide::Budget,
    direct::Distrust,
    ladder::Ladder,
    ledger::{Ledger, NodePhase, Stage, TaskPhase, VolumePhase},
    place::Lifetime,
    queue::{LineId, Queue},
    sweep::Sweep,
    traffic::Traffic,
};
use crate::{
    catalog::Catalog,
    model::{Action, Buying, Event, EventKind, Launch, NodeId, TaskId, Usable},
    plan::{Allowance, OfferId, Planner, Policy, PolicyError},
    task::Request,
};

/// Until a node has been seen to boot.
const USUAL_BOOT_TIME: Duration = Duration::from_secs(60);

/// Of the messages that are not to be repeated.
const MOST_REMEMBERED: usize = 10_000;

/// A reason to look at something again. By the time it is due there may be nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Node(NodeId),
    Call(Subject),
    Line(LineId),
    Start(TaskId),
    Shortage,
    List,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(super) ledger: Ledger,
    pub(super) settings: ControlSettings,
    pub(super) planner: Planner,
    /// Each offer's usable size before anything was learned.
    pub(super) estimates: Vec<Usable>,
    pub(super) minimum_bill: Duration,
    pub(super) buying: Buying,
    pub(super) without_preferences: Option<Alternative>,

    pub(super) queue: Queue,
    /// Tasks that wait for other settings.
    pub(super) ruled_out: Queue,
    pub(super) census: Census,
    pub(super) running_tasks: usize,
    pub(super) ended_tasks: usize,
    /// Since when each of these running tasks has done no work.
    pub(super) stalled: FxHashMap<TaskId, Duration>,
    pub(super) sweep: Sweep,
    pub(super) traffic: FxHashMap<OfferId, Traffic>,
    timers: BTreeSet<(Duration, Timer)>,
    /// When a task was last placed.
    pub(super) placed_at: Duration,
    /// The line for which room is being made.
    pub(super) overtaken: Option<LineId>,
    /// No minimum is made up while its nodes are making way for a task.
    pub(super) is_recycling: bool,
    /// Requests that a scheduler has lately kept off nodes with room for them.
    pub(super) distrusted: FxHashMap<Request, Distrust>,
    /// When the start of each of these placed tasks was first deferred.
    pub(super) deferred_starts: FxHashMap<TaskId, Duration>,

    /// What could be bought if there were no limits: all but the offers that are unavailable.
    pub(super) on_sale: Allowance,
    pub(super) ladders: FxHashMap<Request, Ladder>,
    pub(super) lifetimes: FxHashMap<NodeId, Lifetime>,
    /// For each request, why it can never run.
    pub(super) verdicts: FxHashMap<Request, Option<Arc<str>>>,

    // What the facts of this step have left to decide.
    pub(super) now: Duration,
    pub(super) budget: Budget,
    pub(super) to_review: BTreeSet<LineId>,
    pub(super) freed: BTreeSet<NodeId>,
    /// Freed nodes that a step did not get to. They go before any that are freed later.
    pub(super) being_filled: BTreeSet<NodeId>,
    pub(super) overstayed: Vec<NodeId>,
    pub(super) have_offers_changed: bool,
    pub(super) is_allowance_wider: bool,
    pub(super) actions: Vec<Action>,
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
        ledger.discount_gap(now);
        Ok(Self::resume(Self::planner_for(catalog, policy)?, catalog, settings, ledger, now))
    }

    /// Whether [`State::reconfigure`] would take these.
    pub(crate) fn check(catalog: &Catalog, policy: &Policy) -> Result<(), PolicyError> {
        Self::planner_for(catalog, policy).map(drop)
    }

    /// Carries on under other settings. Nodes that they would not buy keep the tasks that they have.
    pub(crate) fn reconfigure(
        &mut self,
        catalog: &Catalog,
        policy: &Policy,
        settings: ControlSettings,
    ) -> Result<(), PolicyError> {
        let planner = Self::planner_for(catalog, policy)?;
        // These are kept by position among the old offers.
        let ledger = Ledger { shortages: Default::default(), ..take(&mut self.ledger) };
        let mut state = Self::resume(planner, catalog, settings, ledger, self.now);
        state.actions.splice(..0, take(&mut self.actions));
        state.buying = self.buying;
        state.stalled = take(&mut self.stalled);
        *self = state;
        Ok(())
    }

    fn planner_for(catalog: &Catalog, policy: &Policy) -> Result<Planner, PolicyError> {
        let planner = Planner::new(catalog, policy)?;
        planner.check_minimums().map(|()| planner)
    }

    fn resume(
        mut planner: Planner,
        catalog: &Catalog,
        settings: ControlSettings,
        mut ledger: Ledger,
        now: Duration,
    ) -> Self {
        let now = now.max(ledger.time);
        for id in ledger.nodes.keys().copied().collect::<Vec<_>>() {
            ledger.nodes.entry(id).and_modify(|node| {
                let Launch { node_type, market, .. } = &node.launch;
                let volume_type = planner.volume_types().for_node(node_type);
                let volumes = node.launch.volumes().map(|it| volume_type.hourly_price(it.size));
                let machine_price = node.price - volumes.sum();
                node.offer = planner.offer_of_node(node_type, *market, node.usable, machine_price);
            });
        }
        let mut state = Self {
            buying: Buying::On,
            ledger,
            settings,
            estimates: planner.offers().iter().map(|offer| offer.usable).collect(),
            planner,
            minimum_bill: catalog.minimum_bill(),
            without_preferences: None,
            queue: Queue::default(),
            ruled_out: Queue::default(),
            census: Census::default(),
            running_tasks: 0,
            ended_tasks: 0,
            stalled: FxHashMap::default(),
            sweep: Sweep::default(),
            traffic: FxHashMap::default(),
            timers: BTreeSet::from([(now, Timer::List)]),
            placed_at: now,
            overtaken: None,
            is_recycling: false,
            distrusted: FxHashMap::default(),
            deferred_starts: FxHashMap::default(),
            on_sale: Allowance::default(),
            ladders: FxHashMap::default(),
            lifetimes: FxHashMap::default(),
            verdicts: FxHashMap::default(),
            now,
            budget: Budget::default(),
            to_review: BTreeSet::new(),
            freed: BTreeSet::new(),
            being_filled: BTreeSet::new(),
            overstayed: Vec::new(),
            have_offers_changed: true,
            is_allowance_wider: false,
            actions: Vec::new(),
        };
        state.apply_all_capacities();
        state.note_settings(catalog);
        state.resume_nodes();
        state.resume_tasks();
        state.resume_calls();
        state
    }

    fn resume_nodes(&mut self) {
        let nodes: Vec<_> =
            self.ledger.nodes.iter().map(|(&id, node)| (id, node.deadline)).collect();
        for (id, deadline) in nodes {
            self.node_changed(id);
            self.freed.insert(id);
            self.timers.extend(deadline.map(|at| (at, Timer::Node(id))));
            if self.ledger.nodes[&id].phase == NodePhase::Closed {
                self.ask_if_empty(id);
            }
            self.await_news_of(id);
        }
        // An agent that did not ask for a volume will not ask again.
        let unused =
            self.ledger.volumes.values().filter(|volume| {
                volume.phase == VolumePhase::Ready && volume.announced < volume.size
            });
        for (node, space) in
            unused.map(|volume| (volume.node, volume.space)).collect::<BTreeSet<_>>()
        {
            if !self.is_growing(node, space) {
                self.supply_volumes(node, space);
            }
        }
        let offers = self.ledger.nodes.values().map(|node| self.planner.offer(node.offer));
        self.census.machine_price = offers.map(|offer| offer.price).sum();
        let volumes = self.ledger.volumes.values();
        self.census.volume_price = volumes.map(|volume| self.committed_price(volume)).sum();
    }

    fn resume_tasks(&mut self) {
        for task in self.task_ids() {
            let record = &self.ledger.tasks[&task];
            match record.phase {
                TaskPhase::Unseen => {}
                // It may have been placed or deleted meanwhile.
                TaskPhase::Waiting if record.request.direct.is_some() => self.lose_sight_of(task),
                TaskPhase::Waiting => self.join_line(task),
                TaskPhase::Placed(placement) => {
                    if let Stage::Running { since } = placement.stage {
                        self.running_tasks += 1;
                        self.ledger.kinds.started(record.kind, task, since);
                    }
                    self.tell_engine(task);
                }
                TaskPhase::Ended { .. } => self.ended_tasks += 1,
            }
        }
    }

    /// When to step again even if nothing is observed.
    pub(crate) fn wake_at(&self) -> Option<Duration> {
        let is_unfinished = !self.to_review.is_empty()
            || !self.freed.is_empty()
            || !self.being_filled.is_empty()
            || self.is_allowance_wider;
        if is_unfinished { Some(self.now) } else { self.timers.first().map(|&(at, _)| at) }
    }

    pub(super) fn set_timer(&mut self, at: Duration, timer: Timer) {
        self.timers.insert((at, timer));
    }

    pub(super) fn next_timer_due(&mut self) -> Option<Timer> {
        self.timers.first().filter(|&&(at, _)| at <= self.now)?;
        self.timers.pop_first().map(|(_, timer)| timer)
    }

    pub(super) fn boot_time(&self) -> Duration {
        self.ledger.boot_time.unwrap_or(USUAL_BOOT_TIME)
    }

    pub(super) fn report(
        &mut self,
        kind: EventKind,
        node: Option<NodeId>,
        task: Option<TaskId>,
        message: String,
    ) {
        self.actions.push(Action::Report(Event { at: self.now, kind, node, task, message }));
    }

    /// For what can hold for many tasks and many hours: the user is told once.
    pub(super) fn report_once(
        &mut self,
        kind: EventKind,
        task: Option<TaskId>,
        message: &Arc<str>,
    ) {
        // An explanation's first line is its reason; the table below it varies with the whole request.
        let reason = message.lines().next().unwrap_or_default();
        if !self.ledger.reported.contains(reason) {
            if self.ledger.reported.len() >= MOST_REMEMBERED {
                self.ledger.reported.clear();
            }
            self.ledger.reported.insert(reason.into());
            self.report(kind, None, task, message.to_string());
        }
    }
}
