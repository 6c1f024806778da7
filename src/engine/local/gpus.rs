//! Which of this machine's GPUs each attempt has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    host::{gpus, gpus::Gpu},
    model::Attempt,
    units::Gpus,
};

const WHOLE: Gpus = Gpus::whole(1);

/// The GPUs of one attempt. A server stores this in the attempt's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub gpus: Vec<Gpu>,
    /// The attempt's share of each of those GPUs.
    share: Gpus,
}

/// All nodes are slices of one machine, so they share one table.
#[derive(Default)]
pub(super) struct GpuTable {
    /// If no GPU is found, the catalog's count is trusted.
    present: Vec<Gpu>,
    assigned: BTreeMap<Attempt, Assignment>,
}

impl GpuTable {
    /// `assigned` is what an earlier server gave to attempts that may still be running.
    pub(super) fn of_this_machine(assigned: BTreeMap<Attempt, Assignment>) -> Self {
        let installed = || (0..gpus::installed()).map(Gpu::numbered).collect();
        Self { present: gpus::given().unwrap_or_else(installed), assigned }
    }

    /// Fractions share a GPU while they fit, which leaves the others whole. Where a catalog
    /// promises more than there is, the least used are shared.
    pub(super) fn assign(&mut self, attempt: Attempt, request: Gpus) -> Option<Assignment> {
        if request == Gpus::ZERO {
            return None;
        }
        self.release(attempt);
        let (count, share) = (request.get().div_ceil(WHOLE.get()) as usize, request.min(WHOLE));
        let mut gpus = self.present.clone();
        if gpus.is_empty() {
            let taken: usize = self.assigned.values().map(|it| it.gpus.len()).sum();
            gpus.extend((0..taken + count).map(Gpu::numbered));
        }
        gpus.sort_by_cached_key(|gpu| {
            let load = self.load(gpu) + share.get();
            (load > WHOLE.get(), load.abs_diff(WHOLE.get()))
        });
        gpus.truncate(count);
        Some(self.assigned.entry(attempt).or_insert(Assignment { gpus, share }).clone())
    }

    pub(super) fn release(&mut self, attempt: Attempt) {
        self.assigned.remove(&attempt);
    }

    fn load(&self, gpu: &Gpu) -> u64 {
        let users = self.assigned.values().filter(|it| it.gpus.contains(gpu));
        users.map(|it| it.share.get()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaskId;

    fn attempt(task: u64) -> Attempt {
        Attempt { task: TaskId(task), number: 1 }
    }

    fn assign(table: &mut GpuTable, task: u64, request: &str) -> String {
        let assignment = table.assign(attempt(task), request.parse().unwrap());
        gpus::ids(&assignment.map(|it| it.gpus).unwrap_or_default())
    }

    #[test]
    fn whole_gpus_are_never_shared_and_fractions_fill_one_first() {
        let table = &mut GpuTable::default();
        let given = [(1, "0.5"), (2, "2"), (3, "0"), (4, "0.5"), (5, "0.25")];
        assert_eq!(given.map(|(task, gpus)| assign(table, task, gpus)), ["0", "1,2", "", "0", "3"]);
        table.release(attempt(2));
        assert_eq!(assign(table, 6, "1"), "1");
    }

    #[test]
    fn only_the_gpus_that_are_there_are_given_out() {
        let table =
            &mut GpuTable { present: [4, 6].map(Gpu::numbered).into(), ..GpuTable::default() };
        assert_eq!([1, 2, 3, 4].map(|task| assign(table, task, "1")), ["4", "6", "4", "6"]);
    }
}
