//! A kind's run time, estimated from the tasks that ended and from those that have not yet.
//!
//! The model is log-logistic: its heavy tail expects stragglers, and its quantiles have closed forms.

use serde::{Deserialize, Serialize};

use crate::control::distribution::Distribution;

/// With no evidence a task is assumed to be long, with a wide spread.
const PRIOR_MEDIAN_SECONDS: f64 = 3600.0;
/// The standard deviation of log run time among the tasks of a typical kind.
const PRIOR_SPREAD: f64 = 0.4;
/// How many tasks' worth of evidence that prior spread is.
const PRIOR_SPREAD_WEIGHT: f64 = 2.0;
/// The standard deviation of log median run time among kinds.
const SPREAD_AMONG_KINDS: f64 = 1.5;
/// Older run times fade, so that the estimate follows a change of input.
const MEMORY: f64 = 200.0;
/// A logistic distribution's scale for each unit of standard deviation: √3 / π.
const SCALE_PER_SPREAD: f64 = 0.551;
const FITTING_ROUNDS: usize = 4;
/// A straggler has run this many times as long as all but one in forty of its kind.
const STRAGGLER_FACTOR: f64 = 2.0;
/// Fewer run times than this say too little about what is usual.
const ENDS_NEEDED: f64 = 5.0;

/// Weighted sums of log run times.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sample {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Sample {
    pub(super) fn record(&mut self, seconds: f64) {
        let kept = (MEMORY / (self.count + 1.0)).min(1.0);
        *self =
            Self { count: self.count * kept, sum: self.sum * kept, squares: self.squares * kept };
        self.add(seconds.max(0.1).ln(), 0.0, 1.0);
    }

    fn add(&mut self, log: f64, variance: f64, weight: f64) {
        self.count += weight;
        self.sum += weight * log;
        self.squares += weight * (log * log + variance);
    }

    /// The seconds after which a task has far outlived those that ended, if enough have.
    pub(super) fn straggler_after(&self) -> Option<f64> {
        let (mean, spread) = (self.count >= ENDS_NEEDED).then(|| self.mean_and_spread())?;
        Some(STRAGGLER_FACTOR * (mean + 2.0 * spread).exp())
    }

    fn mean_and_spread(&self) -> (f64, f64) {
        let mean = self.sum / self.count;
        let scatter = (self.squares - self.sum * mean).max(0.0);
        let variance = (scatter + PRIOR_SPREAD_WEIGHT * PRIOR_SPREAD.powi(2))
            / (self.count - 1.0 + PRIOR_SPREAD_WEIGHT);
        (mean, variance.sqrt())
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::control) struct RunTime {
    log_median: f64,
    /// The standard deviation of log run time among the kind's tasks.
    spread: f64,
    /// The same for one task, with the uncertainty of the median added.
    total_spread: f64,
    /// The run time of a task that has yet to start.
    pub whole: Distribution,
}

impl RunTime {
    /// `ages` are those of running tasks, each standing for `weight` of them. Short tasks end first,
    /// so leaving the running ones out would make every kind look short.
    pub(super) fn fit(ended: Sample, ages: &[f64], weight: f64) -> Self {
        if ended.count == 0.0 {
            let oldest = ages.iter().copied().fold(0.0, f64::max);
            let median = PRIOR_MEDIAN_SECONDS.max(2.0 * oldest);
            return Self::new(median.ln(), PRIOR_SPREAD, SPREAD_AMONG_KINDS);
        }
        let (mut mean, mut spread) = ended.mean_and_spread();
        for _ in 0..FITTING_ROUNDS {
            let (mut all, scale) = (ended, spread * SCALE_PER_SPREAD);
            for age in ages {
                let so_far = ((age.max(0.1).ln() - mean) / scale).clamp(-20.0, 20.0);
                let expected = so_far + (1.0 + so_far.exp()) * (-so_far).exp().ln_1p();
                let log = (mean + scale * expected).max(age.max(0.1).ln());
                // A task that has only just started tells nothing.
                let evidence = 1.0 / (1.0 + (-so_far - 2.0).exp());
                all.add(log, scale * scale, weight * evidence);
            }
            (mean, spread) = all.mean_and_spread();
        }
        Self::new(mean, spread, spread / ended.count.sqrt())
    }

    fn new(log_median: f64, spread: f64, uncertainty: f64) -> Self {
        let total_spread = spread.hypot(uncertainty).min(SPREAD_AMONG_KINDS);
        let run_time = Self { log_median, spread, total_spread, whole: Distribution::certain(0.0) };
        Self { whole: run_time.remaining(0.0), ..run_time }
    }

    pub(in crate::control) fn unknown() -> Self {
        Self::fit(Sample::default(), &[], 1.0)
    }

    /// That of a task of this kind that is known to be a straggler: long, and unlike any other's.
    pub(in crate::control) fn of_straggler(&self) -> Self {
        let log_median = (self.log_median + 2.0 * self.spread).max(PRIOR_MEDIAN_SECONDS.ln());
        Self::new(log_median, SPREAD_AMONG_KINDS, 0.0)
    }

    /// What is left of a task that has run for `age` seconds.
    pub(in crate::control) fn remaining(&self, age: f64) -> Distribution {
        let (median, scale) = (self.log_median.exp(), self.total_spread * SCALE_PER_SPREAD);
        let odds = (age / median).powf(1.0 / scale).min(1e12);
        let start = (median * odds.powf(scale)).max(f64::MIN_POSITIVE);
        // Far past all its siblings, a task's remainder is taken to be in proportion to its age.
        let stretch = (age / start).max(1.0);
        Distribution::from_quantiles(|p| {
            (stretch * median * ((odds + p) / (1.0 - p)).powf(scale) - age).max(0.0)
        })
    }

    /// The expected time until the last of 1, 2, 3, … tasks that start together has ended.
    pub(in crate::control) fn longest_of_each_count(&self) -> impl Iterator<Item = f64> + use<> {
        let scale = self.spread.min(SPREAD_AMONG_KINDS) * SCALE_PER_SPREAD;
        (1..).scan(self.whole.mean(), move |longest: &mut f64, count: u32| {
            Some(std::mem::replace(longest, *longest * (1.0 + scale / f64::from(count))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(seconds: &[f64]) -> Sample {
        let mut sample = Sample::default();
        seconds.iter().for_each(|&seconds| sample.record(seconds));
        sample
    }

    #[test]
    fn an_unknown_kind_is_not_taken_to_be_short() {
        assert!(RunTime::fit(Sample::default(), &[], 1.0).whole.mean() > 3600.0);
    }

    #[test]
    fn steady_run_times_are_learned() {
        let run_time = RunTime::fit(sample(&[600.0; 50]), &[], 1.0);
        assert!((run_time.whole.mean() - 600.0).abs() < 10.0);
        assert!((run_time.remaining(400.0).mean() - 200.0).abs() < 10.0);
    }

    #[test]
    fn tasks_still_running_outweigh_an_early_finisher() {
        let run_time = RunTime::fit(sample(&[10.0]), &[1000.0; 20], 1.0);
        assert!(run_time.whole.mean() > 1000.0);
    }

    #[test]
    fn a_straggler_is_never_taken_to_be_done() {
        let run_time = RunTime::fit(sample(&[60.0; 100]), &[], 1.0);
        assert!(run_time.remaining(86_400.0).mean() > 600.0);
    }

    #[test]
    fn varied_run_times_make_the_longest_of_a_group_longer() {
        let of_four = |seconds: &[f64]| {
            let longest: Vec<_> =
                RunTime::fit(sample(seconds), &[], 1.0).longest_of_each_count().take(4).collect();
            longest[3] / longest[0]
        };
        assert!(of_four(&[100.0; 40]) < 1.15);
        assert!(of_four(&[30.0, 100.0, 300.0].repeat(13)) > 1.8);
    }
}
