//! Very many shapes: relax the problem for classes of similar ones, then assign real tasks.
//!
//! A class stands for its members' mean, so no room is lost to rounding up. The real tasks are
//! picked so that their differences from the means cancel out. Those that never fit are left for
//! the next round, which has fewer tasks and so finer classes.

mod assign;
mod cluster;

use self::{assign::Class, cluster::Member};
use super::{
    master::Relaxation,
    problem::{Load, Node, Problem, to_load},
    purchase::Purchase,
    rounding::whole,
    shape::Shape,
};

/// A node of the relaxation is given up after so many failures in a row to assign tasks to it.
const MAX_FAILURES: usize = 4;
/// A node's copies are filled in this many turns, so that every node gets its share of the easy
/// tasks.
const TURNS: u64 = 16;

/// The ways of buying from a relaxation. Each is tried if those before it bought too little.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    WholeNodes,
    RoundedUp,
    WithEmptyPlaces,
}

pub(super) struct Classes<'a> {
    real: Problem<'a>,
    means: Vec<Shape>,
    classes: Vec<Class>,
}

impl<'a> Classes<'a> {
    pub(super) fn new(real: Problem<'a>, demand: &[(usize, u64)]) -> Self {
        let with_mean = |members: Vec<Member>| (cluster::mean(real, &members), Class::new(members));
        let mut classes: Vec<_> =
            cluster::cluster(real, demand).into_iter().map(with_mean).collect();
        classes.sort_by(|one, other| one.0.placement_order(&other.0));
        let (means, classes) = classes.into_iter().unzip();
        Self { real, means, classes }
    }

    /// The problem in which the shapes are the classes' means.
    pub(super) fn problem(&self) -> Problem<'_> {
        Problem { bins: self.real.bins, shapes: &self.means }
    }

    pub(super) fn demand(&self) -> Load {
        let counts =
            |class: &Class| class.members.iter().map(|m| m.count).fold(0, u64::saturating_add);
        self.classes.iter().map(counts).enumerate().collect()
    }

    /// What each real shape is worth: its class's value, in proportion to its size.
    pub(super) fn values(&self, relaxation: &Relaxation) -> Vec<(usize, f64)> {
        let size = |member: &Member| f64::from(member.size.iter().sum::<f32>()) + 1e-9;
        let mut values = Vec::new();
        for (class, value) in self.classes.iter().zip(&relaxation.values) {
            let mean = class.members.iter().map(size).sum::<f64>() / class.members.len() as f64;
            values.extend(class.members.iter().map(|m| (m.shape, value * size(m) / mean)));
        }
        values.sort_unstable_by_key(|&(shape, _)| shape);
        values
    }

    /// Buys nodes like those in `relaxation`, which is of [`Self::problem`].
    pub(super) fn buy(mut self, relaxation: &Relaxation, purchase: &mut Purchase<'_>) {
        // Half of the nodes in every round keeps the total work linear.
        let mut still_wanted = ((relaxation.total() / 2.0) as u64).max(1);
        let mut bought = vec![0; relaxation.nodes.len()];
        for pass in [Pass::WholeNodes, Pass::RoundedUp, Pass::WithEmptyPlaces] {
            for turn in 1..=if still_wanted > 0 { TURNS } else { 0 } {
                for ((template, amount), bought) in relaxation.nodes.iter().zip(&mut bought) {
                    let due = amount * turn as f64 / TURNS as f64;
                    let wanted = match pass {
                        Pass::WholeNodes => whole(due).saturating_sub(*bought),
                        _ => (due.ceil() as u64).saturating_sub(*bought).min(still_wanted),
                    };
                    let count = self.buy_like(template, wanted, pass, purchase);
                    *bought += count;
                    still_wanted = still_wanted.saturating_sub(count);
                }
            }
        }
    }

    /// Buys up to `wanted` nodes like `template`, and says how many.
    fn buy_like(
        &mut self,
        template: &Node,
        wanted: u64,
        pass: Pass,
        purchase: &mut Purchase<'_>,
    ) -> u64 {
        let (mut bought, mut failures) = (0, 0);
        while bought < wanted && failures < MAX_FAILURES {
            let assignment = assign::assign(self.real, &self.means, &mut self.classes, template);
            let load = to_load(assignment.tasks(&self.classes).collect());
            let is_good =
                !load.is_empty() && (assignment.is_complete || pass == Pass::WithEmptyPlaces);
            let node = is_good.then(|| self.real.retype(template.bin, load)).flatten();
            let count = node.map_or(0, |node| purchase.buy(node, wanted - bought));
            assignment.commit(&mut self.classes, count);
            failures = if count == 0 { failures + 1 } else { 0 };
            bought += count;
        }
        bought
    }
}
