//! Gathers the caller's tasks into groups, and hands the groups' places back to them in order.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Group, Nodes, Placed, Planner, Quote, Unplaced};
use crate::task::{Request, Task};

/// Ends a group's chain of tasks.
const END: usize = usize::MAX;

/// For each group, the tasks that have no place yet.
pub(super) struct Roster<'a> {
    tasks: &'a [Task],
    /// For each task, the next one of its group. One chain costs less than a list for each group.
    next: Vec<usize>,
    heads: Vec<Head>,
}

/// The first task of a group that is not wholly placed.
#[derive(Clone, Copy)]
struct Head {
    task: usize,
    left: u64,
}

impl<'a> Roster<'a> {
    /// The groups of tasks that make the same request, and the roster that goes with them.
    pub(super) fn new(tasks: &'a [Task]) -> (Vec<Group<'a>>, Self) {
        let mut roster = Self { tasks, next: vec![END; tasks.len()], heads: Vec::new() };
        let mut groups: Vec<Group<'a>> = Vec::new();
        let mut positions: FxHashMap<&Request, usize> = FxHashMap::default();
        // Backwards, so that each chain runs forwards.
        for (index, task) in tasks.iter().enumerate().rev().filter(|(_, task)| task.count > 0) {
            let position = *positions.entry(&task.request).or_insert_with(|| {
                groups.push(Group { request: &task.request, count: 0 });
                roster.heads.push(Head { task: END, left: 0 });
                groups.len() - 1
            });
            groups[position].count = groups[position].count.saturating_add(task.count);
            roster.next[index] = roster.heads[position].task;
            roster.heads[position] = Head { task: index, left: task.count };
        }
        (groups, roster)
    }

    pub(super) fn is_done(&self, group: usize) -> bool {
        self.heads[group].task == END
    }

    /// Takes all that remains of `group`, as tasks without a node.
    pub(super) fn take_rest<Reason>(
        &mut self,
        group: usize,
        reason: Arc<Reason>,
    ) -> impl Iterator<Item = Unplaced<Reason>> {
        std::iter::from_fn(move || {
            let Head { task, left } = Some(self.heads[group]).filter(|head| head.task != END)?;
            self.advance(group, left);
            Some(Unplaced { task, count: left, reason: Arc::clone(&reason) })
        })
    }

    /// Gives the seats on `count` nodes like `quote` to the next tasks of their groups. Nodes
    /// stay one entry for as long as they hold the same tasks.
    pub(super) fn seat(
        &mut self,
        planner: &Planner,
        quote: &Quote,
        mut count: u64,
        nodes: &mut Vec<Nodes>,
    ) {
        // A group has two seatings when some of its tasks share the node's scratch and some do not.
        let mut seatings = quote.seatings.clone();
        seatings.dedup_by(|second, first| {
            let is_same = first.group == second.group;
            first.count += if is_same { second.count } else { 0 };
            is_same
        });
        let mut placed = Vec::new();
        while count > 0 {
            let whole =
                seatings.iter().map(|seating| self.heads[seating.group].left / seating.count);
            let run = whole.fold(count, u64::min).max(1);
            for seating in &seatings {
                let slots = Some(seating.seat.takes.slots).filter(|&slots| slots > 0);
                let mut seats = seating.count;
                while seats > 0 {
                    let Head { task, left } = self.heads[seating.group];
                    let taken = seats.min(left);
                    self.advance(seating.group, taken * run);
                    placed.push(Placed { task, count: taken, slots });
                    seats -= taken;
                }
            }
            placed.sort_unstable_by_key(|placed| placed.task);
            // A copy has no spare capacity, which counts with a million rows.
            nodes.push(Nodes::new(planner, quote, run, placed.clone()));
            placed.clear();
            count -= run;
        }
    }

    fn advance(&mut self, group: usize, placed: u64) {
        let head = &mut self.heads[group];
        head.left -= placed;
        if head.left == 0 {
            head.task = self.next[head.task];
            head.left = self.tasks.get(head.task).map_or(0, |task| task.count);
        }
    }
}
