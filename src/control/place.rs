//! Placing tasks on nodes that are there, when that costs less than a node of their own.
//!
//! Room on a running node is not free: a task that outlasts its neighbours keeps the node alive.

use std::{mem::take, time::Duration};

use super::{
    State,
    ladder::NodeAlone,
    ledger::{Node, Stage},
    outlook::Outlook,
    queue::LineId,
    restraint::PRICE_OF_ROOM,
};
use crate::{
    model::NodeId,
    plan::{Room, Seat},
    task::Request,
};

/// How many nodes may be found too dear for a line before it buys instead.
const NODES_APPRAISED: usize = 16;
/// How many lines that fit are offered a freed node at a time.
const LINES_OFFERED: usize = 16;
/// How far down the queue a busy node, or a limit with a little left, looks for work.
pub(super) const BACKFILL_DEPTH: usize = 256;
/// The most tasks whose effect on a node's life is weighed at once.
const TASKS_APPRAISED: u64 = 64;
/// The chance that some later task would have used room that is taken now.
const RESALE: f64 = 0.5;

/// When a node is expected to fall empty, as reckoned at some moment.
#[derive(Debug)]
pub(super) struct Lifetime {
    left: Outlook,
    at: Duration,
    good_until: Duration,
}

/// Putting `count` tasks on a node saves money.
#[derive(Clone, Copy, Debug)]
struct Bargain {
    node: NodeId,
    count: u64,
    /// The saving for each, less the worth of the room that it takes from later tasks.
    merit: f64,
}

/// How much of a node a task would make useless to others. Room counts only as far as it has both
/// cpus and memory, so a task that fills a lopsided gap spoils little.
fn share_spoiled(node: &Node, request: &Request) -> f64 {
    let share = |cpus, memory| {
        let (cpus, memory) = node.shares_of(cpus, memory);
        cpus.min(memory)
    };
    let Room { cpus, memory, .. } = node.free;
    share(cpus, memory) - share(cpus - request.cpus, memory - request.memory)
}

impl State {
    /// Places as much of a line as saves money, the best bargains first.
    pub(super) fn place_where_cheaper(&mut self, id: LineId) {
        let mut passed_over = 0;
        while let Some(line) = self.queue.get(id) {
            let (request, count) = (line.request.clone(), line.len());
            let wanted = passed_over + NODES_APPRAISED + count as usize;
            let nodes: Vec<NodeId> = self.nodes_with_a_seat(&request).take(wanted).collect();
            let mut bargains: Vec<Bargain> =
                nodes.iter().filter_map(|&node| self.appraise(id, node, 1.0)).collect();
            bargains.sort_by(|a, b| b.merit.total_cmp(&a.merit));
            passed_over = nodes.len() - bargains.len();
            // What a node saves depends on how many tasks are left to share its cost.
            let mut placed = 0;
            for bargain in bargains {
                placed += match placed {
                    0 => self.place_up_to(id, bargain.count, bargain.node),
                    _ => self.take_bargain(id, bargain.node, 1.0),
                };
            }
            if placed == 0 {
                return;
            }
        }
    }

    /// Places as much of a line as fits at a tolerable cost: for when no node can be bought.
    pub(super) fn place_where_tolerable(&mut self, id: LineId) {
        let Some(line) = self.queue.get(id) else { return };
        let nodes =
            self.nodes_with_a_seat(&line.request).take(line.len() as usize + NODES_APPRAISED);
        let nodes: Vec<NodeId> = nodes.collect();
        let alone = nodes.first().and_then(|_| self.node_alone(id));
        for node in nodes {
            self.take_room_if_tolerable(id, alone, node);
        }
    }

    fn take_room_if_tolerable(
        &mut self,
        id: LineId,
        alone: Option<NodeAlone>,
        node: NodeId,
    ) -> u64 {
        if alone.is_none_or(|alone| self.is_worth_keeping_for(id, alone, node)) {
            return self.place_up_to(id, u64::MAX, node);
        }
        self.take_bargain(id, node, PRICE_OF_ROOM)
    }

    fn take_bargain(&mut self, id: LineId, node: NodeId, tolerance: f64) -> u64 {
        let bargain = self.appraise(id, node, tolerance);
        bargain.map_or(0, |bargain| self.place_up_to(id, bargain.count, node))
    }

    /// Offers each node that has gained room to the waiting lines, the longest waiting first.
    pub(super) fn fill_freed_nodes(&mut self) {
        while self.budget.offers_of_room > 0 {
            if self.being_filled.is_empty() {
                self.being_filled = take(&mut self.freed);
            }
            let Some(node) = self.being_filled.pop_first() else { return };
            while self.fill(node) > 0 {}
            self.note_if_idle(node);
        }
    }

    fn fill(&mut self, id: NodeId) -> u64 {
        let Some(node) = self.ledger.nodes.get(&id).filter(|node| node.vacancy().is_some()) else {
            return 0;
        };
        let depth = if node.tasks.is_empty() { usize::MAX } else { BACKFILL_DEPTH };
        let fitting = self.queue.lines().take(depth).filter(|(_, line)| {
            line.request.cpus <= node.free.cpus
                && line.request.memory <= node.free.memory
                && self.seat_on(id, &line.request).is_some()
        });
        let lines: Vec<_> =
            fitting.take(LINES_OFFERED).map(|(line, it)| (line, it.blocked_by.is_some())).collect();
        self.budget.offers_of_room = self.budget.offers_of_room.saturating_sub(lines.len());
        let offer_room = |(line, is_blocked): (LineId, bool)| {
            if !is_blocked {
                return self.take_bargain(line, id, 1.0);
            }
            let alone = self.node_alone(line);
            self.take_room_if_tolerable(line, alone, id)
        };
        lines.into_iter().map(offer_room).sum()
    }

    fn place_up_to(&mut self, id: LineId, count: u64, node: NodeId) -> u64 {
        let mut placed = 0;
        while placed < count
            && let Some(line) = self.queue.get(id)
            && let Some((seat, seats)) = self.seat_on(node, &line.request)
        {
            let count = seats.min(count - placed).min(line.len());
            self.place(id, count, node, seat);
            placed += count;
        }
        placed
    }

    /// The tightest first.
    pub(super) fn nodes_with_a_seat(&self, request: &Request) -> impl Iterator<Item = NodeId> {
        self.census.vacant_for(request).filter(|&node| self.seat_on(node, request).is_some())
    }

    /// The seat that `request` would get on a node, and how many such there are within the limits.
    fn seat_on(&self, id: NodeId, request: &Request) -> Option<(Seat, u64)> {
        let node = self.ledger.nodes.get(&id).filter(|_| !self.distrusts(id, request))?;
        let free = node.vacancy()?;
        let seat = self.seat_in(node, &free, request)?;
        let price = self.planner.offer(node.offer).volume_price(seat.own_volume);
        let affordable = self.dollars_left().get().checked_div(price.get()).unwrap_or(u64::MAX);
        let admitted = self.planner.admits(self.planner.offer(node.offer), request);
        (admitted && affordable > 0).then(|| (seat, free.times(&seat.takes).min(affordable)))
    }

    fn seat_in(&self, node: &Node, free: &Room, request: &Request) -> Option<Seat> {
        let offer = self.planner.offer(node.offer);
        if !self.can_rely_on_growth(request) {
            return self.planner.seat(offer, node.disk, free, request);
        }
        let with_whole_scratch = Room { scratch: node.room.scratch, ..*free };
        let seat = self.planner.seat(offer, node.disk, &with_whole_scratch, request)?;
        Some(Seat { takes: seat.takes.at_most(free), ..seat })
    }

    /// Whether the task may join a node whose scratch is all planned for others. Its scheduler would
    /// put it there anyway, and its disk is small enough for growth to keep up.
    pub(super) fn can_rely_on_growth(&self, request: &Request) -> bool {
        request.direct.as_ref().is_some_and(|direct| direct.is_disk_uncounted)
            && self.settings.growth.enabled
            && request.disk < self.planner.policy().dedicated_from
    }

    /// How many of a line's tasks cost no more on a node than `tolerance` times new nodes would.
    fn appraise(&mut self, id: LineId, node_id: NodeId, tolerance: f64) -> Option<Bargain> {
        // Its scheduler will put a direct task in any room there is, whatever that costs.
        if self.queue.get(id)?.request.direct.is_some() {
            return Some(Bargain { node: node_id, count: u64::MAX, merit: 0.0 });
        }
        let elsewhere = self.cost_on_new_nodes(id)? * tolerance;
        let mut life = self.lifetime(node_id);
        let line = self.queue.get(id)?;
        let run_time = self.ledger.kinds.run_time(line.kind, self.now).whole;
        let node = self.ledger.nodes.get(&node_id)?;
        let price = if self.is_kept_for_minimum(node) { 0.0 } else { node.price.as_f64() };
        let (life_before, until_end) =
            (life.mean(), run_time.shifted(self.seconds_until_ready(node)));
        let (mut free, mut volumes) = (node.vacancy()?, 0.0);
        let mut best: Option<(u64, f64)> = None;
        for count in 1..=line.len().min(TASKS_APPRAISED) {
            let Some(seat) = self.seat_in(node, &free, &line.request) else { break };
            free = free.less(&seat.takes, 1);
            life = life.max(&until_end);
            let volume = self.planner.offer(node.offer).volume_price(seat.own_volume);
            volumes += volume.as_f64() * run_time.mean();
            let saving = elsewhere * count as f64 - price * (life.mean() - life_before) - volumes;
            if saving >= best.map_or(0.0, |(_, saving)| saving) {
                best = Some((count, saving));
            }
        }
        let (count, saving) = best?;
        let spoiled = share_spoiled(node, &line.request) * price * run_time.mean().min(life_before);
        Some(Bargain { node: node_id, count, merit: saving / count as f64 - RESALE * spoiled })
    }

    fn seconds_until_ready(&self, node: &Node) -> f64 {
        let ready_at = node.ready_at.unwrap_or(node.launched_at + self.boot_time());
        ready_at.saturating_sub(self.now).as_secs_f64()
    }

    /// How long a node will be paid for if it gets no more tasks.
    pub(super) fn lifetime(&mut self, id: NodeId) -> Outlook {
        if let Some(known) = self.lifetimes.get(&id).filter(|known| self.now <= known.good_until) {
            return known.left.shifted(-(self.now - known.at).as_secs_f64());
        }
        let Some(node) = self.ledger.nodes.get(&id) else { return Outlook::certain(0.0) };
        let until_ready = self.seconds_until_ready(node);
        let paid_for =
            (node.launched_at + self.minimum_bill).saturating_sub(self.now).as_secs_f64();
        let mut left = Outlook::certain(paid_for.max(until_ready));
        for &task in &node.tasks {
            let stage = self.placement(task).map(|placement| placement.stage);
            let run_time = self.ledger.kinds.run_time(self.ledger.tasks[&task].kind, self.now);
            left = left.max(&match stage {
                Some(Stage::Running { since }) => {
                    run_time.remaining((self.now - since).as_secs_f64())
                }
                _ => run_time.whole.shifted(until_ready),
            });
        }
        let good_until = self.now + Duration::from_secs_f64((left.mean() / 10.0).min(300.0));
        self.lifetimes.insert(id, Lifetime { left, at: self.now, good_until });
        left
    }
}
