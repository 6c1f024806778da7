//! A limit is there to cap spending, so it must not raise the bill by much. Left alone it would:
//! the most tasks at once go on the largest nodes, and a queue keeps any node alive.

use super::{State, ladder::NodeAlone, ledger::Node, queue::LineId};
use crate::{
    model::NodeId,
    plan::{Allowance, Group, Limit, Room},
    task::Request,
};

/// How much dearer a task may get through a larger node that shortens the queue.
const PRICE_OF_HASTE: f64 = 1.15;
/// A node with this share in use is worth its price.
pub(super) const FULL: f64 = 0.75;
/// How much dearer a waiting task may get by taking room that is there.
pub(super) const PRICE_OF_ROOM: f64 = 2.0;
/// Lines whose nodes differ more than this in price are not packed together.
const BAND: f64 = 4.0;
const MOST_TASKS_ON_A_NODE: usize = 256;
/// How many of the first lines are counted as able to fill a node.
const BACKLOG_COUNTED: usize = 32;

/// Lines to pack together, on nodes of at most this hourly price.
#[derive(Debug)]
pub(super) struct Band {
    pub lines: Vec<LineId>,
    pub dearest_node: f64,
}

/// What a line would buy if it were left to choose, in dollars an hour.
struct Choice {
    line: LineId,
    tasks: f64,
    node: f64,
    seat: f64,
}

impl State {
    /// Sorts the lines for which something can be bought into bands, the longest waiting first.
    pub(super) fn bands(&mut self, lines: &[LineId], allowance: &Allowance) -> Vec<Band> {
        let choices: Vec<Choice> =
            lines.iter().filter_map(|&id| self.choice(id, allowance)).collect();
        let tasks: f64 = choices.iter().map(|choice| choice.tasks).sum();
        let mut bands: Vec<Vec<Choice>> = Vec::new();
        for choice in choices {
            let is_near = |band: &&mut Vec<Choice>| {
                choice.node <= band[0].node * BAND && band[0].node <= choice.node * BAND
            };
            match bands.iter_mut().find(is_near) {
                Some(band) => band.push(choice),
                None => bands.push(vec![choice]),
            }
        }
        let band = |choices: Vec<Choice>| {
            let total = |amount: fn(&Choice) -> f64| choices.iter().map(amount).sum::<f64>();
            let seat = total(|choice| choice.seat * choice.tasks) / total(|choice| choice.tasks);
            let seats = self.seats_worth_having(choices[0].line, tasks / nodes_counted(allowance));
            let dearest = choices.iter().map(|choice| choice.node).fold(seat * seats, f64::max);
            Band {
                lines: choices.iter().map(|choice| choice.line).collect(),
                dearest_node: dearest * PRICE_OF_HASTE,
            }
        };
        bands.into_iter().map(band).collect()
    }

    fn choice(&mut self, id: LineId, allowance: &Allowance) -> Option<Choice> {
        let line = self.queue.get(id)?;
        let tasks = line.len();
        let allowed = self.planner.cheapest(&[Group::one(&line.request)], allowance)?;
        let size = self.best_grouping(id, tasks)?.size;
        let node = self.quote_for_group(id, size)?.price.as_f64();
        Some(Choice {
            line: id,
            tasks: tasks as f64,
            node: node.max(allowed.price.as_f64()),
            seat: node / size as f64,
        })
    }

    /// How many tasks should share a node that has `backlog` tasks to get through. The queue refills
    /// its seats until the last round, so the longer the queue, the less stragglers matter.
    fn seats_worth_having(&mut self, id: LineId, backlog: f64) -> f64 {
        let Some(kind) = self.queue.get(id).map(|line| line.kind) else { return 1.0 };
        let run_time = self.ledger.kinds.run_time(kind, self.now);
        let one = run_time.whole.mean();
        let sizes = (1..=MOST_TASKS_ON_A_NODE)
            .map(|seats| seats as f64)
            .zip(run_time.longest_of_each_count());
        let worthwhile = sizes.take_while(|&(seats, longest)| {
            let work = (backlog / seats).max(1.0) * one;
            seats < backlog + 1.0
                && self.billed_seconds(work - one + longest)
                    <= self.billed_seconds(work) * PRICE_OF_HASTE
        });
        worthwhile.last().map_or(1.0, |(seats, _)| seats)
    }

    /// `allowance`, without the offers that cost more than `dearest_node`.
    pub(super) fn restrained(&self, allowance: &Allowance, dearest_node: f64) -> Allowance {
        let mut allowance = allowance.clone();
        let too_dear =
            self.planner.offers().iter().filter(|offer| offer.price.as_f64() > dearest_node);
        allowance.unavailable.extend(too_dear.map(|offer| offer.id));
        allowance
    }

    /// Whether a line that can buy nothing should take any room on a node, rather than let the node
    /// drain and be replaced by one of its own size, which is `alone`.
    pub(super) fn is_worth_keeping_for(&self, id: LineId, alone: NodeAlone, node: NodeId) -> bool {
        let (Some(line), Some(node)) = (self.queue.get(id), self.ledger.nodes.get(&node)) else {
            return true;
        };
        let (price, tolerable) = (node.price.as_f64(), alone.price.as_f64() * PRICE_OF_ROOM);
        if price <= tolerable || self.is_kept_for_minimum(node) {
            return true;
        }
        let backlog = || -> f64 {
            let first = self.queue.lines().take(BACKLOG_COUNTED);
            let blocked = first.filter(|&(other, it)| other != id && it.blocked_by.is_some());
            let fitting = blocked.map(|(_, other)| other).chain([line]).filter(|it| {
                it.request.cpus <= node.free.cpus && it.request.memory <= node.free.memory
            });
            fitting.map(|it| share_of(node, &it.request) * it.len() as f64).sum()
        };
        let in_use = share_in_use(node);
        let stays_full = || in_use >= FULL || in_use + backlog() >= FULL;
        (share_of(node, &line.request) * price <= tolerable && stays_full())
            || !self.has_cheaper_replacement(node, &line.request, alone)
    }

    fn has_cheaper_replacement(
        &self,
        node: &Node,
        request: &Request,
        NodeAlone { offer, price }: NodeAlone,
    ) -> bool {
        let allowance = self.allowance_without(node);
        let replacement = match allowance.nodes_left(self.planner.offer(offer), price) {
            0 => self.planner.cheapest(&[Group::one(request)], &allowance).map(|it| it.price),
            // Nothing is cheaper, so the catalog need not be searched.
            _ => Some(price),
        };
        replacement.is_some_and(|price| price.as_f64() * PRICE_OF_ROOM < node.price.as_f64())
    }

    /// What could be bought once `node` had gone.
    pub(super) fn allowance_without(&self, node: &Node) -> Allowance {
        let (mut allowance, offer) = (self.allowance(), self.planner.offer(node.offer));
        for (limit, left) in &mut allowance.limits {
            *left += limit.used_by(offer, self.present_price(node));
        }
        for &count in &offer.counts {
            let minimum = self.planner.policy().counts[count].min;
            allowance.missing[count] =
                (minimum + 1).saturating_sub(self.open_nodes_in(count)).min(minimum);
        }
        allowance
    }
}

/// How many more nodes the limits on their number allow. Other limits give no cause for large ones.
fn nodes_counted(allowance: &Allowance) -> f64 {
    let left_of = |is_wanted: fn(&Limit) -> bool| {
        let limits = allowance.limits.iter().filter(|(limit, _)| is_wanted(limit));
        limits
            .map(|&(_, left)| left as f64)
            .reduce(|sum, left| sum + left)
            .filter(|&left| left > 0.0)
    };
    let limits = [
        left_of(|limit| matches!(limit, Limit::Nodes(_))),
        left_of(|limit| matches!(limit, Limit::NodesOfTypes { .. })),
    ];
    limits.into_iter().flatten().fold(f64::INFINITY, f64::min)
}

fn share_of(node: &Node, request: &Request) -> f64 {
    let (cpus, memory) = node.shares_of(request.cpus, request.memory);
    cpus.max(memory)
}

pub(super) fn share_in_use(node: &Node) -> f64 {
    let Room { cpus, memory, .. } = node.room.less(&node.free, 1);
    let (cpus, memory) = node.shares_of(cpus, memory);
    cpus.max(memory)
}
