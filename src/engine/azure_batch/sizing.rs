//! The next change to a pool's size. Batch takes one at a time, and only as an absolute target.

use std::collections::BTreeSet;

use super::model::{Machine, MachineState, Pool};
use crate::model::CloudError;

const MOST_IN_ONE_REMOVAL: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Move {
    Create(usize),
    Resize(usize),
    Remove(Vec<String>),
    Delete,
}

/// A pool as it is, and what its nodes want of it.
#[derive(Default)]
pub(super) struct Standing<'a> {
    pub pool: Option<&'a Pool>,
    pub machines: &'a [Machine],
    /// The machines of the nodes that are wanted, whether or not they still exist.
    pub held: BTreeSet<String>,
    /// Those of the nodes that are leaving.
    pub spent: BTreeSet<String>,
    /// Those that a task needs.
    pub busy: BTreeSet<&'a str>,
    /// How many nodes have no machine yet.
    pub lacking: usize,
}

impl<'a> Standing<'a> {
    pub(super) fn is_wanted(&self) -> bool {
        self.held.len() + self.lacking > 0
    }

    /// Those that no node has had.
    pub(super) fn unclaimed(&self) -> impl Iterator<Item = &'a Machine> {
        self.machines
            .iter()
            .filter(|it| !self.held.contains(&it.id) && !self.spent.contains(&it.id))
    }

    /// Those that will go to the nodes that lack one.
    fn coming(&self) -> Vec<&'a str> {
        let usable = self.unclaimed().filter(|it| !it.is_shut());
        usable.take(self.lacking).map(|it| it.id.as_str()).collect()
    }

    /// How many of the nodes that lack a machine will get none, and why.
    pub(super) fn shortfall(&self) -> Option<(usize, CloudError)> {
        let is_lost = self.pool.map_or(!self.held.is_empty(), Pool::is_being_deleted);
        if is_lost {
            return Some((self.lacking, CloudError::Capacity("the pool was deleted".to_owned())));
        }
        let pool = self.pool.filter(|pool| pool.is_steady())?;
        let error = pool.resize_errors.as_ref()?.first()?.typed(None);
        let error =
            if error.is_definite() { error } else { CloudError::Capacity(error.to_string()) };
        let unmet = pool.target().saturating_sub(pool.current());
        Some((unmet.min(self.lacking - self.coming().len()), error))
    }

    pub(super) fn next_move(&self) -> Option<Move> {
        let Some(pool) = self.pool else {
            return (self.held.is_empty() && self.lacking > 0)
                .then_some(Move::Create(self.lacking));
        };
        if !self.is_wanted() {
            return (self.busy.is_empty() && !pool.is_being_deleted()).then_some(Move::Delete);
        }
        let is_in_flux = pool.current() > self.machines.len()
            || self.machines.iter().any(|it| it.state == MachineState::LeavingPool);
        if !pool.is_steady() || is_in_flux {
            return None;
        }
        let coming = self.coming();
        let is_spare =
            |id: &&str| !self.held.contains(*id) && !coming.contains(id) && !self.busy.contains(id);
        let spare = self.machines.iter().map(|it| it.id.as_str()).filter(is_spare);
        let spare: Vec<String> = spare.take(MOST_IN_ONE_REMOVAL).map(str::to_owned).collect();
        if !spare.is_empty() {
            return Some(Move::Remove(spare));
        }
        // Never below what there is, or Batch would choose which machines go.
        let target = self.machines.len() + self.lacking - coming.len();
        (target != pool.target()).then_some(Move::Resize(target))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    fn pool(state: &str, current: usize, target: usize) -> Pool {
        let pool = json!({
            "allocationState": state, "currentDedicatedNodes": current, "targetDedicatedNodes": target,
            "resizeErrors": [{"code": "AccountCoreQuotaReached"}],
        });
        Pool::deserialize(pool).unwrap()
    }

    fn machines(states: &[&str]) -> Vec<Machine> {
        let machine = |(id, state): (usize, _)| json!({"id": id.to_string(), "state": state});
        Vec::deserialize(states.iter().enumerate().map(machine).collect::<serde_json::Value>())
            .unwrap()
    }

    fn standing<'a>(pool: &'a Pool, machines: &'a [Machine], lacking: usize) -> Standing<'a> {
        let held = BTreeSet::from(["0".to_owned()]);
        Standing { pool: Some(pool), machines, held, lacking, ..Standing::default() }
    }

    #[test]
    fn a_machine_that_is_starting_is_not_asked_for_again() {
        let (pool, machines) = (pool("steady", 2, 2), machines(&["running", "starting"]));
        assert_eq!(standing(&pool, &machines, 1).next_move(), None);
        assert_eq!(standing(&pool, &machines, 3).next_move(), Some(Move::Resize(4)));
        assert_eq!(standing(&pool, &machines, 0).next_move(), Some(Move::Remove(vec!["1".into()])));
    }

    #[test]
    fn nothing_is_asked_of_a_pool_that_is_changing_or_whose_listing_lags() {
        let machines = machines(&["running"]);
        for pool in [pool("resizing", 1, 2), pool("steady", 2, 2)] {
            assert_eq!(standing(&pool, &machines, 5).next_move(), None);
        }
    }

    #[test]
    fn a_busy_machine_that_no_node_has_stays_and_does_not_hold_up_growth() {
        let (pool, machines) = (pool("steady", 2, 2), machines(&["running", "running"]));
        let (spent, busy) = (BTreeSet::from(["1".to_owned()]), BTreeSet::from(["1"]));
        let mut standing = Standing { spent, busy, ..standing(&pool, &machines, 1) };
        assert_eq!(standing.next_move(), Some(Move::Resize(3)));
        (standing.held, standing.lacking) = Default::default();
        assert_eq!(standing.next_move(), None);
        standing.busy.clear();
        assert_eq!(standing.next_move(), Some(Move::Delete));
    }

    #[test]
    fn only_the_nodes_that_a_resize_fell_short_by_are_refused() {
        let (failed, machines) = (pool("steady", 2, 4), machines(&["running", "starting"]));
        let refused = |pool, lacking| standing(pool, &machines, lacking).shortfall().map(|it| it.0);
        assert_eq!((refused(&failed, 5), refused(&failed, 2)), (Some(2), Some(1)));
        let resizing = pool("resizing", 2, 4);
        assert_eq!(refused(&resizing, 5), None);
        assert_eq!(standing(&failed, &machines, 1).next_move(), Some(Move::Resize(2)));
    }
}
