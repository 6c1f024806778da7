//! Distinguishing a scheduler that is behind with its queue from one that will not place a pod.
//!
//! The scheduler tries every pending pod again whenever a node joins, and writes each failure at a
//! limited rate. With thousands pending, a pod's turn can come minutes after its node is ready. A
//! pod's status does not say when it was last tried, so the sign of lag is that other pods are
//! placed late.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{engine::Key, model::NodeId};

#[derive(Default)]
pub(super) struct Lag {
    /// The ready node that has room for each pending pod, and since when.
    waiting: BTreeMap<Key, (NodeId, Instant)>,
    behind_until: Option<Instant>,
}

impl Lag {
    pub(super) fn expect(&mut self, node: NodeId, keys: &[Key], now: Instant) {
        for key in keys {
            if self.waiting.get(key).is_none_or(|&(earlier, _)| earlier != node) {
                self.waiting.insert(key.clone(), (node, now));
            }
        }
    }

    /// `is_placed` returns `None` for a pod that has gone. `deadline` is
    /// `scale.placement_deadline`.
    pub(super) fn observe(
        &mut self,
        is_placed: impl Fn(&Key) -> Option<bool>,
        deadline: Duration,
        now: Instant,
    ) {
        self.waiting.retain(|key, &mut (_, since)| {
            let is_placed = is_placed(key);
            if is_placed == Some(true) && now - since > deadline / 4 {
                self.behind_until = Some(now + deadline / 2);
            }
            is_placed == Some(false)
        });
    }

    /// While the scheduler is behind, a pod's wait does not count towards the placement deadline.
    pub(super) fn is_behind(&self, now: Instant) -> bool {
        self.behind_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheduler_is_behind_only_while_it_goes_on_placing_pods_late() {
        let (start, mut lag) = (Instant::now(), Lag::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let keys = ["prompt", "deleted", "moved", "late", "never"].map(Key::from);
        lag.expect(NodeId(1), &keys, at(0));
        lag.expect(NodeId(1), &keys, at(45));
        lag.expect(NodeId(2), &keys[2..3], at(45));
        let mut is_behind = |seconds, name: &str, fate| {
            let is_placed = |key: &Key| if &**key == name { fate } else { Some(false) };
            lag.observe(is_placed, Duration::from_mins(2), at(seconds));
            lag.is_behind(at(seconds))
        };
        assert!(!is_behind(5, "prompt", Some(true)));
        assert!(!is_behind(50, "deleted", None));
        assert!(!is_behind(50, "moved", Some(true)));
        assert!(is_behind(55, "late", Some(true)));
        assert!(is_behind(110, "late", Some(true)));
        assert!(!is_behind(120, "never", Some(false)));
    }
}
