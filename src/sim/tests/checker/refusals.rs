//! What the cloud's refusals forbid, and for how long. Only on-demand offers matter here, since a
//! task that spot fails can always have one of those.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{CloudError, Launch, Market},
    sim::tests::minutes,
};

const NO_CAPACITY: Duration = minutes(15);
const OVER_QUOTA: Duration = minutes(5);
const LONGEST_PAUSE: Duration = minutes(30);

#[derive(Default)]
pub(super) struct Refusals {
    by_type: BTreeMap<String, Duration>,
    on_all_until: Duration,
    /// Since a node last joined.
    failed_boots: u32,
    has_been_refused: bool,
}

impl Refusals {
    pub(super) fn refused(&mut self, launch: &Launch, error: &CloudError, now: Duration) {
        self.has_been_refused |= error.is_definite();
        match error {
            CloudError::Capacity(_) | CloudError::Invalid(_) => self.forbid_type(launch, now),
            CloudError::Quota { .. } if launch.market == Market::OnDemand => {
                self.on_all_until = self.on_all_until.max(now + OVER_QUOTA);
            }
            _ => {}
        }
    }

    /// The first failure forbids nothing. The second pauses buying for a minute, and each doubles that.
    pub(super) fn never_joined(&mut self, launch: &Launch, now: Duration) {
        self.failed_boots += 1;
        self.has_been_refused = true;
        if let Some(doublings) = self.failed_boots.checked_sub(2) {
            let pause = minutes(1 << doublings.min(5)).min(LONGEST_PAUSE);
            self.on_all_until = self.on_all_until.max(now + pause);
            self.forbid_type(launch, now);
        }
    }

    pub(super) fn interrupted(&mut self) {
        self.has_been_refused = true;
    }

    /// Whether the cloud has ever refused, lost or taken back a node, in either market.
    pub(super) fn has_been_refused(&self) -> bool {
        self.has_been_refused
    }

    pub(super) fn joined(&mut self) {
        self.failed_boots = 0;
    }

    fn forbid_type(&mut self, launch: &Launch, now: Duration) {
        if launch.market == Market::OnDemand {
            self.by_type.insert(launch.node_type.clone(), now + NO_CAPACITY);
        }
    }

    pub(super) fn forbid(&self, node_type: &str, now: Duration) -> bool {
        now < self.on_all_until || self.by_type.get(node_type).is_some_and(|&until| now < until)
    }
}
