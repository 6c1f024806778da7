//! When recorded tasks were submitted and when they ended, from which a simulation infers their order.

use std::time::Duration;

use super::builder::Builder;

/// One entry for each row that a reader adds to the workload.
#[derive(Default)]
pub(super) struct Timeline(Vec<Option<Times>>);

/// In milliseconds since 1970.
#[derive(Clone, Copy)]
struct Times {
    submitted: i64,
    /// The earliest at which the task can have ended.
    ended: Option<i64>,
}

impl Timeline {
    pub(super) fn push(&mut self, submitted: Option<i64>, ended: Option<i64>) {
        self.0.push(submitted.map(|submitted| Times {
            submitted,
            ended: ended.map(|ended| ended.max(submitted.saturating_add(1))),
        }));
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn has_times(&self) -> bool {
        self.known().next().is_some()
    }

    fn known(&self) -> impl Iterator<Item = &Times> {
        self.0.iter().flatten()
    }

    /// How many tasks were submitted after another had ended.
    pub(super) fn following(&self) -> usize {
        let first_end = self.known().filter_map(|times| times.ended).min().unwrap_or(i64::MAX);
        self.known().filter(|times| times.submitted >= first_end).count()
    }

    /// Gives the rows that were added last their times, and says what a simulation will assume.
    pub(super) fn finish(self, builder: &mut Builder<'_>) {
        builder.assumptions.extend(self.assumptions());
        let first = self.known().map(|times| times.submitted).min();
        let since_first = |at: i64| Duration::from_millis(at.abs_diff(first.unwrap_or(at)));
        let rows = builder.details.iter_mut().flatten().rev();
        for (details, times) in rows.zip(self.0.into_iter().rev()) {
            let Some(Times { submitted, ended }) = times else { continue };
            (details.submit, details.traced_end) = (since_first(submitted), ended.map(since_first));
        }
    }

    fn assumptions(&self) -> Vec<String> {
        let (tasks, following) = (self.len(), self.following());
        let untimed = tasks - self.known().count();
        let inferred = (following > 0).then(|| {
            format!(
                "a trace names no dependencies, so {following} of {tasks} tasks wait for every \
                 task that had ended before they were submitted"
            )
        });
        let unknown = (untimed > 0 && tasks > 1).then(|| {
            format!(
                "no `submit` time is given for {untimed} of {tasks} tasks, so they arrive at the \
                 start and wait for no other"
            )
        });
        inferred.into_iter().chain(unknown).collect()
    }
}

/// The time between two moments, if both are known and in order.
pub(super) fn between(start: Option<i64>, end: Option<i64>) -> Option<Duration> {
    end?.checked_sub(start?)?.try_into().ok().map(Duration::from_millis)
}
