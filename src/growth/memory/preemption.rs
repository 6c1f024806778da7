//! Which task is ended when a node runs short of memory.

use std::{cmp::Reverse, time::Duration};

use crate::{model::Attempt, units::Bytes};

/// A running task on a node that is short of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MemoryUser {
    pub attempt: Attempt,
    /// How long it has run.
    pub age: Duration,
    /// What it needs now, without reclaimable page cache.
    pub used: Bytes,
    pub reserved: Bytes,
    pub limit: Bytes,
}

/// The youngest task that is above its reservation, which has the least work to lose.
///
/// If none is above, it is the youngest of all, since the control step lowers reservations without
/// telling the agent. A task that is reserved in full is never chosen.
pub(crate) fn choose_preemption(
    candidates: impl IntoIterator<Item = MemoryUser>,
) -> Option<Attempt> {
    let preemptible = candidates.into_iter().filter(|it| it.reserved < it.limit);
    let first =
        preemptible.max_by_key(|it| (it.used > it.reserved, Reverse(it.age), it.used, it.attempt));
    first.map(|it| it.attempt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaskId;

    fn user(task: u64, age: u64, used: u64, reserved: u64) -> MemoryUser {
        MemoryUser {
            attempt: Attempt { task: TaskId(task), number: 1 },
            age: Duration::from_secs(age),
            used: Bytes::new(used),
            reserved: Bytes::new(reserved),
            limit: Bytes::new(100),
        }
    }

    fn chosen<const N: usize>(users: [MemoryUser; N]) -> Option<u64> {
        choose_preemption(users).map(|attempt| attempt.task.0)
    }

    #[test]
    fn the_youngest_task_above_its_reservation_goes_before_a_younger_one_within_its_own() {
        assert_eq!(chosen([user(1, 9, 90, 20), user(2, 5, 21, 20), user(3, 1, 20, 20)]), Some(2));
    }

    #[test]
    fn with_none_above_its_reservation_the_youngest_goes() {
        assert_eq!(chosen([user(1, 9, 20, 20), user(2, 5, 10, 20), user(3, 1, 10, 100)]), Some(2));
    }

    #[test]
    fn of_two_tasks_of_one_age_the_larger_goes() {
        assert_eq!(chosen([user(1, 5, 90, 20), user(2, 5, 30, 20)]), Some(1));
    }

    #[test]
    fn a_task_that_is_reserved_in_full_never_goes() {
        assert_eq!(chosen([user(1, 1, 150, 100)]), None);
        assert_eq!(chosen([]), None);
    }
}
