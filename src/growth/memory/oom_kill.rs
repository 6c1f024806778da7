//! Whether the kernel killed a task's process for the task's own limit, or for its node's.

/// What the kernel has told of a task that has lost a process to the OOM killer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OomEvidence {
    /// Cgroup v2 counts the times that the task's own limits ran out.
    Counted { own: u64 },
    /// Cgroup v1 notifies a cgroup when its limit or an ancestor's runs out, but not when a
    /// descendant's or the machine's memory does.
    Notified {
        /// The notices to the task's cgroup and to its parent, if they were listened for.
        notices: Option<(u64, u64)>,
        has_limit_below: bool,
        /// Page cache alone can make this true.
        has_reached_limit: bool,
    },
}

impl OomEvidence {
    /// A doubt counts for the task: it then runs again, reserved in full, which settles it.
    pub(crate) fn blames_task(self) -> bool {
        match self {
            Self::Counted { own } => own > 0,
            Self::Notified { notices, has_limit_below, has_reached_limit } => match notices {
                Some((to_task, to_parent)) if to_task > to_parent => true,
                Some((_, to_parent)) => to_parent == 0 && has_limit_below && has_reached_limit,
                None => has_reached_limit,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blames(notices: Option<(u64, u64)>, has_limit_below: bool, has_reached_limit: bool) -> bool {
        OomEvidence::Notified { notices, has_limit_below, has_reached_limit }.blames_task()
    }

    #[test]
    fn a_task_whose_cache_has_filled_its_limit_is_not_blamed_for_its_node_or_machine() {
        assert!(!blames(Some((1, 1)), true, true));
        assert!(!blames(Some((0, 0)), false, true));
        assert!(!OomEvidence::Counted { own: 0 }.blames_task());
    }

    #[test]
    fn a_task_is_blamed_for_its_own_limit_and_for_its_containers() {
        assert!(blames(Some((2, 1)), false, true));
        assert!(blames(Some((0, 0)), true, true));
        assert!(OomEvidence::Counted { own: 1 }.blames_task());
    }

    #[test]
    fn without_notices_a_task_that_never_reached_its_limit_is_not_blamed() {
        assert_eq!([blames(None, false, false), blames(None, false, true)], [false, true]);
    }
}
