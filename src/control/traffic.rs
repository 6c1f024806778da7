//! How often nodes of each offer are wanted, and how often they gain room.

use std::time::Duration;

use super::State;
use crate::task::Request;

/// Chances below this are not waited for.
const LONG_ODDS: f64 = 0.1;

#[derive(Debug, Default)]
pub(super) struct Traffic {
    /// Moments at which a node was bought, or an idle one put back to work.
    pub demand: Rate<180>,
    /// Moments at which a task ended.
    pub departures: Rate<600>,
}

/// How often something has happened lately, fading over `MEMORY` seconds.
#[derive(Debug, Default)]
pub(super) struct Rate<const MEMORY: u64> {
    weight: f64,
    at: Option<Duration>,
}

impl<const MEMORY: u64> Rate<MEMORY> {
    /// A scatter counts once: it says little about when the next will come.
    pub(super) fn note(&mut self, now: Duration) {
        if self.at.is_none_or(|at| now >= at + Duration::from_secs(1)) {
            *self = Self { weight: self.weight_at(now) + 1.0, at: Some(now) };
        }
    }

    fn weight_at(&self, now: Duration) -> f64 {
        self.at.map_or(0.0, |at| self.weight * (-(now - at).as_secs_f64() / MEMORY as f64).exp())
    }

    /// How often it is expected in the coming `time`.
    pub(super) fn within(&self, time: Duration, now: Duration) -> f64 {
        self.weight_at(now) / MEMORY as f64 * time.as_secs_f64()
    }
}

impl State {
    /// How many tasks like `request` may find room on running nodes by waiting out the batch window.
    pub(super) fn seats_likely_to_free_up(&self, request: &Request) -> u64 {
        let large_enough = self.census.by_offer().filter(|&(offer, count)| {
            let usable = self.planner.offer(offer).usable;
            count.joined > 0 && usable.cpus >= request.cpus && usable.memory >= request.memory
        });
        let traffic = large_enough.filter_map(|(offer, _)| self.traffic.get(&offer));
        let departures: f64 = traffic
            .map(|traffic| traffic.departures.within(self.settings.batch_window, self.now))
            .sum();
        (departures - LONG_ODDS).ceil().max(0.0) as u64
    }
}
