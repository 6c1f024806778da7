//! The jobs that this server has canceled, and that Slurm still has on their nodes.

use std::{collections::BTreeMap, time::Instant};

use super::rows::{JobRow, Phase};
use crate::engine::retry::STOP_TIMEOUT;

#[derive(Default)]
pub(super) struct Cancels(BTreeMap<String, Instant>);

impl Cancels {
    pub(super) fn note(&mut self, job: &str, now: Instant) {
        self.0.entry(job.to_owned()).or_insert(now);
    }

    /// Shows as canceled each job that Slurm has failed to kill in time. A process that waits for a
    /// full scratch ignores signals, and would keep its node from being removed.
    pub(super) fn give_up_on(&mut self, jobs: &mut [JobRow], now: Instant) {
        let mut live = BTreeMap::new();
        for job in jobs.iter_mut().filter(|job| job.phase() != Phase::Over) {
            let Some(&since) = self.0.get(&job.id) else { continue };
            live.insert(job.id.clone(), since);
            if job.state == "COMPLETING" && now > since + STOP_TIMEOUT {
                "CANCELLED".clone_into(&mut job.state);
            }
        }
        self.0 = live;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_was_canceled_long_ago_and_is_being_killed_is_given_up() {
        let (mut cancels, began) = (Cancels::default(), Instant::now());
        ["stuck", "running"].into_iter().for_each(|job| cancels.note(job, began));
        let mut over_after = |elapsed| {
            let row = |(id, state): (&str, &str)| JobRow {
                id: id.to_owned(),
                state: state.to_owned(),
                ..JobRow::default()
            };
            let mut jobs =
                [("stuck", "COMPLETING"), ("running", "RUNNING"), ("other", "COMPLETING")].map(row);
            cancels.give_up_on(&mut jobs, began + elapsed);
            jobs.map(|job| job.phase() == Phase::Over)
        };
        assert_eq!(over_after(STOP_TIMEOUT), [false; 3]);
        assert_eq!([2, 3].map(|times| over_after(STOP_TIMEOUT * times)), [[true, false, false]; 2]);
    }
}
