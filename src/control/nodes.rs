//! The life of a node: intent, launching, joined, closed, removed, each with a deadline.

use std::time::Duration;

use super::{
    State, Timer,
    calls::{Sequel, Subject},
    ledger::{Node, NodePhase, VolumePhase, next},
};
use crate::{
    model::{
        Action, Backing, CloudCall, CloudError, EventKind, Launch, Market, NodeId, NodeSummary,
        Outcome, ScratchId, ScratchSpec, Space, TaskId, Usable,
    },
    plan::{NodeDisk, Quote},
    units::{Dollars, Elapsed, Millicores},
};

/// How often a closed node is asked again whether it is empty.
const CLOSE_RETRY: Duration = Duration::from_secs(30);
/// A node with no task on record goes after this many further questions with no answer at all.
/// Questions are counted, and not time, because nobody asks while the server is down.
const MOST_UNANSWERED: u32 = 60;
/// For the engine to catch up, after a time in which no step ran.
pub(super) const FIRST_LOOK: Duration = Duration::from_mins(1);

impl State {
    /// Records a node and asks the cloud for it.
    pub(super) fn launch(&mut self, quote: &Quote) -> NodeId {
        let id = NodeId(next(&mut self.ledger.last_ids.node));
        let offer = self.planner.offer(quote.offer).clone();
        let scratch = (quote.disk == NodeDisk::Local || quote.volume.is_some()).then(|| {
            let scratch = ScratchId(next(&mut self.ledger.last_ids.scratch));
            let volume = quote.volume.map(|size| {
                self.add_volume(id, offer.id, Space::Scratch(scratch), size, VolumePhase::Ready)
            });
            ScratchSpec {
                id: scratch,
                backing: volume.map_or(Backing::LocalDisk(quote.room.scratch), Backing::Volume),
            }
        });
        let swap = self.planner.swap_volume(&offer);
        let launch = Launch {
            node: id,
            node_type: offer.node_type.name.clone(),
            market: offer.market,
            max_spot_price: offer.max_spot_price,
            zone: self.ledger.shortages.zone_for(offer.id, &self.settings.zones),
            scratch,
            swap: swap
                .map(|size| self.add_volume(id, offer.id, Space::Swap, size, VolumePhase::Ready)),
        };
        let node = Node {
            launch: launch.clone(),
            offer: offer.id,
            disk: quote.disk,
            usable: offer.usable,
            room: quote.room,
            free: quote.room,
            price: offer.price + offer.volume_price(quote.volume) + offer.volume_price(swap),
            phase: NodePhase::Intent,
            deadline: None,
            launched_at: self.now,
            made_by: self.now,
            ready_at: None,
            unanswered: 0,
            tasks: Default::default(),
            volumes: launch.volumes().map(|volume| volume.id).collect(),
            disk_cost: Dollars::ZERO,
            troubles: Default::default(),
        };
        self.census.machine_price += offer.price;
        self.ledger.nodes.insert(id, Box::new(node));
        self.node_changed(id);
        self.call(CloudCall::Launch(launch));
        id
    }

    /// Starts the clock, and the bill, for a launch of which no earlier send took effect.
    pub(super) fn begin_boot(&mut self, id: NodeId) {
        let Some(node) = self.ledger.nodes.get_mut(&id) else { return };
        node.launched_at = self.now;
        for volume in node.launch.volumes() {
            self.ledger
                .volumes
                .entry(volume.id)
                .and_modify(|volume| volume.billed_since = Some(self.now));
        }
        self.set_deadline(id, self.now + self.settings.boot_deadline);
    }

    pub(super) fn set_deadline(&mut self, id: NodeId, at: Duration) {
        self.ledger.nodes.entry(id).and_modify(|node| node.deadline = Some(at));
        self.set_timer(at, Timer::Node(id));
    }

    /// Brings what is derived from a node's record up to date.
    pub(super) fn node_changed(&mut self, id: NodeId) {
        self.census.update(id, self.ledger.nodes.get(&id).map(Box::as_ref));
        self.lifetimes.remove(&id);
    }

    fn set_phase(&mut self, id: NodeId, phase: NodePhase) {
        self.ledger.nodes.entry(id).and_modify(|node| node.phase = phase);
        self.node_changed(id);
    }

    fn phase(&self, id: NodeId) -> Option<NodePhase> {
        self.ledger.nodes.get(&id).map(|node| node.phase)
    }

    pub(super) fn tasks_on(&self, id: NodeId) -> Vec<TaskId> {
        self.ledger
            .nodes
            .get(&id)
            .map_or_else(Vec::new, |node| node.tasks.iter().copied().collect())
    }

    pub(super) fn on_launch_reply(
        &mut self,
        id: NodeId,
        result: &Result<(), CloudError>,
        may_have_acted: bool,
    ) -> Sequel {
        let error = match result {
            Ok(()) => {
                self.confirm_launch(id);
                return Sequel::Settled;
            }
            Err(CloudError::Throttled | CloudError::OutcomeUnknown(_)) => return Sequel::Repeat,
            Err(error @ CloudError::Denied(_)) => {
                let message = format!("could not launch a node: {error}");
                self.report_once(EventKind::LaunchFailed, None, &message.into());
                return Sequel::Repeat;
            }
            Err(error) => error,
        };
        self.note_refusal(id, error);
        if may_have_acted {
            self.remove(id);
            return Sequel::Replaced;
        }
        self.forget(id);
        self.ledger.past_nodes.remove(&id);
        Sequel::Settled
    }

    fn confirm_launch(&mut self, id: NodeId) {
        let Some(node) = self.ledger.nodes.get(&id).filter(|node| node.phase == NodePhase::Intent)
        else {
            return;
        };
        let Launch { node_type, market, .. } = &node.launch;
        let message =
            format!("launched {id}, {market} {node_type} with {} of scratch", node.room.scratch);
        self.ledger.nodes.entry(id).and_modify(|node| node.made_by = self.now);
        self.set_phase(id, NodePhase::Launching);
        self.report(EventKind::NodeLaunched, Some(id), None, message);
    }

    fn note_refusal(&mut self, id: NodeId, error: &CloudError) {
        // A quota that is not one of cpus may be one of disk.
        if let CloudError::Quota { cpus: None, .. } = error {
            self.tasks_on(id).into_iter().for_each(|task| _ = self.undo_learned_disk(task));
        }
        let Some(node) = self.ledger.nodes.get(&id) else { return };
        let offer = self.planner.offer(node.offer).clone();
        let message =
            format!("could not launch {} {}: {error}", offer.market, offer.node_type.name);
        match error {
            CloudError::Capacity(_) => {
                let (zone, zones) = (node.launch.zone.as_deref(), &self.settings.zones);
                self.ledger.shortages.no_capacity_in(zone, zones, &offer, self.now);
            }
            CloudError::Quota { cpus: None, .. }
                if self.ledger.shortages.has_emptied_since(offer.market, id) =>
            {
                return;
            }
            CloudError::Quota { message, cpus } => {
                // Where the cloud gives no figure, all that is known is that this node passed it.
                let ceiling = self.cpus_in(offer.market) - Millicores::cpus(1);
                let cpus = cpus.map_or(ceiling, |cpus| cpus.min(ceiling));
                self.ledger.shortages.over_quota(offer.market, cpus, message, self.now);
            }
            _ => {
                self.ledger.shortages.invalid(offer.id, &message, self.now);
                self.tasks_on(id).into_iter().for_each(|task| self.count_refusal(task, &message));
            }
        }
        self.report_once(EventKind::LaunchFailed, None, &message.into());
        self.offers_changed();
    }

    fn cpus_in(&self, market: Market) -> Millicores {
        let offers =
            self.census.by_offer().map(|(offer, count)| (self.planner.offer(offer), count));
        let in_market = offers.filter(|(offer, _)| offer.market == market);
        in_market.map(|(offer, count)| offer.node_type.cpus * count.all).sum()
    }

    pub(super) fn on_joined(&mut self, id: NodeId, usable: Usable) {
        let Some(node) = self.ledger.nodes.get(&id).filter(|node| node.ready_at.is_none()) else {
            return;
        };
        // One that is no longer wanted still shows how large its type is.
        if node.phase == NodePhase::Removing {
            return self.learn_capacity(node.offer, usable);
        }
        // A node that joins was launched, whatever became of the reply.
        self.confirm_launch(id);
        self.ledger.calls.remove(&Subject::Node(id));
        let Some(node) = self.ledger.nodes.get_mut(&id) else { return };
        (node.ready_at, node.deadline) = (Some(self.now), None);
        let (offer, boot_time) = (node.offer, self.now - node.launched_at);
        // A join that is heard of after the deadline says how long the server was away.
        if boot_time <= self.settings.boot_deadline {
            let known = self.ledger.boot_time;
            self.ledger.boot_time = Some(known.map_or(boot_time, |it| (it * 7 + boot_time) / 8));
        }
        self.ledger.shortages.joined(self.planner.offer(offer));
        self.set_phase(id, NodePhase::Joined);
        self.report(
            EventKind::NodeReady,
            Some(id),
            None,
            format!("{id} is ready after {}", Elapsed(boot_time)),
        );
        self.resize(id, usable);
        self.learn_capacity(offer, usable);
        self.tasks_on(id).into_iter().for_each(|task| self.advance(task));
        self.freed.insert(id);
    }

    pub(super) fn on_deadline(&mut self, id: NodeId) {
        let Some(node) = self.ledger.nodes.get_mut(&id) else { return };
        let Some(deadline) = node.deadline.take_if(|deadline| *deadline <= self.now) else {
            return;
        };
        match node.phase {
            // No step ran when it was due, so the node may have joined unheard.
            NodePhase::Intent | NodePhase::Launching if self.now > deadline + FIRST_LOOK => {
                self.set_deadline(id, self.now + FIRST_LOOK);
            }
            NodePhase::Intent | NodePhase::Launching => {
                self.ledger.shortages.never_joined(
                    self.planner.offer(node.offer),
                    node.launched_at,
                    self.now,
                );
                let message = format!(
                    "{id} ({}) did not join within {} (scale.boot_deadline); deleting it and planning its tasks again",
                    node.launch.node_type,
                    Elapsed(self.settings.boot_deadline)
                );
                self.report(EventKind::NodeLost, Some(id), None, message);
                self.note_setback_on(id, "never joined (scale.boot_deadline)");
                self.remove(id);
                self.offers_changed();
            }
            NodePhase::Joined => self.overstayed.push(id),
            NodePhase::Closed if node.tasks.is_empty() && node.unanswered >= MOST_UNANSWERED => {
                let message = format!(
                    "{id} ({}) has not answered for {} and has no task; deleting it",
                    node.launch.node_type,
                    Elapsed(CLOSE_RETRY * MOST_UNANSWERED)
                );
                self.report(EventKind::NodeLost, Some(id), None, message);
                self.remove(id);
            }
            NodePhase::Closed => {
                node.unanswered = if node.tasks.is_empty() { node.unanswered + 1 } else { 0 };
                self.ask_if_empty(id);
            }
            NodePhase::Removing => {}
        }
    }

    /// Lets a node take no more work, and removes it once it is empty.
    pub(super) fn close(&mut self, id: NodeId) {
        match self.phase(id) {
            // No task was ever started on it.
            Some(NodePhase::Intent | NodePhase::Launching) => self.remove(id),
            Some(NodePhase::Joined) => {
                self.set_phase(id, NodePhase::Closed);
                self.replan_unstarted(id);
                self.ask_if_empty(id);
            }
            _ => {}
        }
    }

    pub(super) fn ask_if_empty(&mut self, id: NodeId) {
        self.actions.push(Action::Close(id));
        if self.tasks_on(id).is_empty() {
            self.set_deadline(id, self.now + CLOSE_RETRY);
        }
    }

    pub(super) fn on_closed(&mut self, id: NodeId, is_empty: bool) {
        match self.ledger.nodes.get(&id) {
            Some(node) if is_empty && node.phase == NodePhase::Closed && node.tasks.is_empty() => {
                self.remove(id)
            }
            Some(node) if node.unanswered > 0 => {
                self.ledger.nodes.entry(id).and_modify(|node| node.unanswered = 0);
            }
            None if is_empty => self.delete_orphan(Subject::Node(id)),
            _ => {}
        }
    }

    pub(super) fn on_interrupted(&mut self, id: NodeId) {
        let Some(node) = self.ledger.nodes.get(&id).filter(|node| node.is_open()) else { return };
        self.ledger.shortages.no_capacity(self.planner.offer(node.offer), self.now);
        let message = format!("the cloud is taking back {id} (spot {})", node.launch.node_type);
        self.report(EventKind::NodeInterrupted, Some(id), None, message);
        self.note_setback_on(id, "was taken back by the cloud");
        self.close(id);
        self.offers_changed();
    }

    fn remove(&mut self, id: NodeId) {
        self.set_phase(id, NodePhase::Removing);
        self.replan_unstarted(id);
        self.call(CloudCall::DeleteNode(id));
    }

    pub(super) fn on_delete_node_reply(
        &mut self,
        id: NodeId,
        result: &Result<(), CloudError>,
        sent_at: Duration,
    ) -> Sequel {
        let node = self.ledger.nodes.get(&id);
        // A cloud can deny knowing a node that it has only just made.
        let was_known = |node: &Node| sent_at >= node.known_from();
        let is_fresh = node.is_some_and(|node| node.ready_at.is_none() && !was_known(node));
        match result {
            Ok(()) if node.is_none() => {
                let message =
                    format!("deleted {id}, which carried the ownership tag but was not in use");
                self.report(EventKind::OrphanDeleted, Some(id), None, message);
            }
            Ok(()) => self.report(EventKind::NodeRemoved, Some(id), None, format!("removed {id}")),
            Err(CloudError::NotFound) if !is_fresh => {}
            Err(error) => return self.keep_deleting(&id, error),
        }
        self.forget(id);
        Sequel::Settled
    }

    /// Closes the books on a node that is gone, or never was.
    pub(super) fn forget(&mut self, id: NodeId) {
        self.set_phase(id, NodePhase::Removing);
        self.replan_unstarted(id);
        for task in self.tasks_on(id) {
            self.end_attempt(task, Outcome::Lost, Default::default());
        }
        self.drop_volumes_of(id);
        let Some(mut node) = self.ledger.nodes.remove(&id) else { return };
        self.census.machine_price -= self.planner.offer(node.offer).price;
        // Volumes that are still being deleted add their cost when they have gone.
        node.volumes.clear();
        let summary =
            NodeSummary { ended_at: Some(self.now), ..self.summarize_node(&node, self.now) };
        self.ledger.past_nodes.insert(id, summary);
        self.node_changed(id);
        let market = node.launch.market;
        let is_made =
            |other: &Node| other.launch.market == market && other.phase != NodePhase::Intent;
        if node.ready_at.is_some() && !self.ledger.nodes.values().any(|other| is_made(other)) {
            self.have_offers_changed |=
                self.ledger.shortages.forget_quota(market, NodeId(self.ledger.last_ids.node));
        }
        self.is_allowance_wider = true;
    }
}
