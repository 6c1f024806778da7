//! The next change to a pool's size. Batch takes one at a time, and only as an absolute target.

use std::collections::BTreeSet;

use super::model::{Machine, MachineState, Pool};
use crate::model::CloudError;

const MOST_IN_ONE_REMOVAL: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum PoolChange {
    Create(usize),
    Resize(usize),
    Remove(Vec<String>),
    Delete,
}

/// A pool as it is, and what its nodes want of it.
#[derive(Default)]
pub(super) struct PoolState<'a> {
    pub pool: Option<&'a Pool>,
    pub machines: &'a [Machine],
    /// The machines of the nodes that are wanted, whether or not they still exist.
    pub held: BTreeSet<String>,
    /// The machines of the nodes that are leaving.
    pub leaving: BTreeSet<String>,
    /// The machines that a task needs.
    pub busy: BTreeSet<&'a str>,
    /// How many nodes have no machine yet.
    pub lacking: usize,
}

impl<'a> PoolState<'a> {
    pub(super) fn is_wanted(&self) -> bool {
        self.held.len() + self.lacking > 0
    }

    /// The machines that no node has had.
    pub(super) fn unclaimed(&self) -> impl Iterator<Item = &'a Machine> {
        self.machines
            .iter()
            .filter(|it| !self.held.contains(&it.id) && !self.leaving.contains(&it.id))
    }

    /// The machines that will go to the nodes that lack one.
    fn coming(&self) -> Vec<&'a str> {
        let usable = self.unclaimed().filter(|it| !it.is_unschedulable());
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

    pub(super) fn next_change(&self) -> Option<PoolChange> {
        let Some(pool) = self.pool else {
            return (self.held.is_empty() && self.lacking > 0)
                .then_some(PoolChange::Create(self.lacking));
        };
        if !self.is_wanted() {
            return (self.busy.is_empty() && !pool.is_being_deleted())
                .then_some(PoolChange::Delete);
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
            return Some(PoolChange::Remove(spare));
        }
        // The target is never below the number of machines, or Batch would choose which ones go.
        let target = self.machines.len() + self.lacking - coming.len();
        (target != pool.target()).then_some(PoolChange::Resize(target))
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

    fn pool_state<'a>(pool: &'a Pool, machines: &'a [Machine], lacking: usize) -> PoolState<'a> {
        let held = BTreeSet::from(["0".to_owned()]);
        PoolState { pool: Some(pool), machines, held, lacking, ..PoolState::default() }
    }

    #[test]
    fn a_machine_that_is_starting_is_not_asked_for_again() {
        let (pool, machines) = (pool("steady", 2, 2), machines(&["running", "starting"]));
        assert_eq!(pool_state(&pool, &machines, 1).next_change(), None);
        assert_eq!(pool_state(&pool, &machines, 3).next_change(), Some(PoolChange::Resize(4)));
        assert_eq!(
            pool_state(&pool, &machines, 0).next_change(),
            Some(PoolChange::Remove(vec!["1".into()]))
        );
    }

    #[test]
    fn nothing_is_asked_of_a_pool_that_is_changing_or_whose_listing_lags() {
        let machines = machines(&["running"]);
        for pool in [pool("resizing", 1, 2), pool("steady", 2, 2)] {
            assert_eq!(pool_state(&pool, &machines, 5).next_change(), None);
        }
    }

    #[test]
    fn a_busy_machine_that_no_node_has_stays_and_does_not_hold_up_growth() {
        let (pool, machines) = (pool("steady", 2, 2), machines(&["running", "running"]));
        let (leaving, busy) = (BTreeSet::from(["1".to_owned()]), BTreeSet::from(["1"]));
        let mut pool_state = PoolState { leaving, busy, ..pool_state(&pool, &machines, 1) };
        assert_eq!(pool_state.next_change(), Some(PoolChange::Resize(3)));
        (pool_state.held, pool_state.lacking) = Default::default();
        assert_eq!(pool_state.next_change(), None);
        pool_state.busy.clear();
        assert_eq!(pool_state.next_change(), Some(PoolChange::Delete));
    }

    #[test]
    fn only_the_nodes_that_a_resize_fell_short_by_are_refused() {
        let (failed, machines) = (pool("steady", 2, 4), machines(&["running", "starting"]));
        let refused =
            |pool, lacking| pool_state(pool, &machines, lacking).shortfall().map(|it| it.0);
        assert_eq!((refused(&failed, 5), refused(&failed, 2)), (Some(2), Some(1)));
        let resizing = pool("resizing", 2, 4);
        assert_eq!(refused(&resizing, 5), None);
        assert_eq!(pool_state(&failed, &machines, 1).next_change(), Some(PoolChange::Resize(2)));
    }
}
