//! The jobs that this server has canceled, and that Slurm still has on their nodes.

use std::{collections::BTreeMap, time::Instant};

use super::rows::{JobRow, Phase};
use crate::engine::retry::STOP_TIMEOUT;

/// When each was first canceled, by the name that `scancel` was given.
#[derive(Default)]
pub(super) struct Cancels(BTreeMap<String, Instant>);

impl Cancels {
    pub(super) fn note(&mut self, job: &str, now: Instant) {
        self.0.entry(job.to_owned()).or_insert(now);
    }

    /// Shows as canceled each job that Slurm has failed to kill in time, if it `waits_for_space` on
    /// a node that is to be removed. Such a process ignores signals, and would keep its node.
    pub(super) fn give_up_on(
        &mut self,
        jobs: &mut [JobRow],
        waits_for_space: impl Fn(&JobRow) -> bool,
        now: Instant,
    ) {
        if self.0.is_empty() {
            return;
        }
        let mut live = BTreeMap::new();
        for job in jobs.iter_mut().filter(|job| job.phase() != Phase::Over) {
            let in_array = || self.0.get_key_value(&format!("{}_{}", job.array, job.indices));
            let Some((name, &since)) = self.0.get_key_value(&job.id).or_else(in_array) else {
                continue;
            };
            live.insert(name.clone(), since);
            if job.state == "COMPLETING" && now > since + STOP_TIMEOUT && waits_for_space(job) {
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
    fn only_a_job_that_was_canceled_long_ago_and_waits_for_space_is_given_up() {
        let (mut cancels, began) = (Cancels::default(), Instant::now());
        ["1", "9_2", "running", "epilog"].into_iter().for_each(|job| cancels.note(job, began));
        let mut over_after = |elapsed| {
            let mut jobs = ["1", "2", "running", "epilog", "other"].map(|id| JobRow {
                id: id.to_owned(),
                array: "9".to_owned(),
                indices: id.to_owned(),
                state: if id == "running" { "RUNNING" } else { "COMPLETING" }.to_owned(),
                ..JobRow::default()
            });
            cancels.give_up_on(&mut jobs, |job| job.id != "epilog", began + elapsed);
            jobs.map(|job| job.phase() == Phase::Over)
        };
        assert_eq!(over_after(STOP_TIMEOUT), [false; 5]);
        for times in [2, 3] {
            assert_eq!(over_after(STOP_TIMEOUT * times), [true, true, false, false, false]);
        }
    }
}
