//! Picking real tasks for the places on a node that was planned for the classes' means.

use super::cluster::Member;
use crate::{
    plan::{
        Room,
        pack::{
            bins::Bin,
            problem::{Node, Problem, pseudo_random},
            shape::Shape,
        },
    },
    task::Request,
};

/// How many members compete for a place. If none of them fits, four times as many are tried.
const WINDOW: usize = 12;
/// Taking room that later places need is this much worse than leaving room unused.
const OVERUSE_PENALTY: f64 = 4.0;
/// The places for one class are filled in about so many picks at a time, however many there are.
const PICKS: u64 = 64;

/// An amount of each resource, as a share of the node.
type Shares = [f64; 6];

/// The members that have no node yet.
pub(super) struct Class {
    pub members: Vec<Member>,
    /// Where the next search among them starts.
    cursor: usize,
}

impl Class {
    pub(super) fn new(mut members: Vec<Member>) -> Self {
        // Neighbours in placement order are alike, and a window should hold a fair sample.
        for last in 1..members.len() {
            let other = pseudo_random(members[last].shape) >> 32;
            members.swap(last, other as usize % (last + 1));
        }
        Self { members, cursor: 0 }
    }
}

/// Tasks that are set aside for one node, until the node is bought or rejected.
pub(super) struct Assignment {
    /// A class, one of its members, and a number of tasks.
    picks: Vec<(usize, usize, u64)>,
    /// Whether every place got a task.
    pub is_complete: bool,
}

impl Assignment {
    pub(super) fn tasks(&self, classes: &[Class]) -> impl Iterator<Item = (usize, u64)> {
        self.picks
            .iter()
            .map(|&(class, member, count)| (classes[class].members[member].shape, count))
    }

    /// Takes the tasks of `nodes` such nodes out of their classes. With 0, all tasks are put back.
    pub(super) fn commit(mut self, classes: &mut [Class], nodes: u64) {
        for &(class, member, count) in &self.picks {
            classes[class].members[member].count += count;
        }
        for &(class, member, count) in &self.picks {
            classes[class].members[member].count -= count * nodes;
        }
        // From the back, so that a removal moves no member that is still to be looked at.
        self.picks.sort_unstable();
        self.picks.dedup_by_key(|&mut (class, member, _)| (class, member));
        for &(class, member, _) in self.picks.iter().rev() {
            if classes[class].members[member].count == 0 {
                classes[class].members.swap_remove(member);
            }
        }
    }
}

/// Picks tasks of `real` for `template`, whose shapes are the `means` of the `classes`.
pub(super) fn assign(
    real: Problem<'_>,
    means: &[Shape],
    classes: &mut [Class],
    template: &Node,
) -> Assignment {
    let mut node = PartialNode::new(real, real.bin(template.bin));
    let place = |&(class, count): &(usize, u64)| {
        let allocation = Problem { shapes: means, ..real }.footprint(node.bin, class);
        (
            class,
            count,
            node.shares(&allocation.map(|allocation| allocation.takes).unwrap_or_default()),
        )
    };
    let mut places: Vec<(usize, u64, Shares)> = template.load.iter().map(place).collect();
    // Large tasks differ most from their means, and the small ones can then make up for it.
    places.sort_by(|one, other| other.2.iter().sum::<f64>().total_cmp(&one.2.iter().sum()));
    places.iter().for_each(|(_, count, mean)| node.add_slack(mean, -(*count as f64)));

    let mut assignment = Assignment { picks: Vec::new(), is_complete: true };
    for (position, mut open, mean) in places {
        let class = &mut classes[position];
        while open > 0
            && let Some((member, takes)) = node.pick(class, &means[position].request, &mean)
        {
            let left = &mut class.members[member].count;
            let count = open.div_ceil(PICKS).min(*left).min(node.free.times(&takes));
            (*left, open) = (*left - count, open - count);
            assignment.picks.push((position, member, count));
            node.free = node.free.less(&takes, count);
            node.add_slack(&mean, count as f64);
            node.add_slack(&node.shares(&takes), -(count as f64));
        }
        assignment.is_complete &= open == 0;
        node.add_slack(&mean, open as f64);
    }
    assignment
}

/// A node while it is being filled.
struct PartialNode<'a> {
    real: Problem<'a>,
    bin: &'a Bin<'a>,
    free: Room,
    /// What would be left if every open place got a task of the mean size.
    slack: Shares,
    /// The share of the node that one unit of each resource is.
    unit: Shares,
}

impl<'a> PartialNode<'a> {
    fn new(real: Problem<'a>, bin: &'a Bin<'a>) -> Self {
        let unit = bin.room.amounts().map(|amount| 1.0 / amount.max(1) as f64);
        Self { real, bin, free: bin.room, slack: [1.0; 6], unit }
    }

    fn shares(&self, room: &Room) -> Shares {
        let amounts = room.amounts();
        std::array::from_fn(|resource| amounts[resource] as f64 * self.unit[resource])
    }

    fn add_slack(&mut self, shares: &Shares, times: f64) {
        self.slack.iter_mut().zip(shares).for_each(|(slack, share)| *slack += share * times);
    }

    /// The member that best uses up the slack without exceeding it, and what it takes.
    fn pick(&self, class: &mut Class, like: &Request, mean: &Shares) -> Option<(usize, Room)> {
        let mut best: Option<(f64, usize, Room)> = None;
        for step in 0..class.members.len().min(4 * WINDOW) {
            if step >= WINDOW && best.is_some() {
                break;
            }
            class.cursor =
                if class.cursor + 1 < class.members.len() { class.cursor + 1 } else { 0 };
            let member = &class.members[class.cursor];
            let request = &member.request(like);
            let allocation =
                self.real.bins.planner.allocate(self.bin.offer, self.bin.disk, &self.free, request);
            let Some(allocation) = allocation.filter(|_| member.count > 0) else { continue };
            let takes = self.shares(&allocation.takes);
            let slack: Shares = std::array::from_fn(|i| self.slack[i] + mean[i] - takes[i]);
            let overuse: f64 = slack.iter().map(|slack| (-slack).max(0.0)).sum();
            let [cpus, memory, ..] = slack;
            let misfit = OVERUSE_PENALTY * overuse + cpus + memory;
            if best.is_none_or(|best| misfit < best.0) {
                best = Some((misfit, class.cursor, allocation.takes));
            }
        }
        best.map(|(_, member, takes)| (member, takes))
    }
}
