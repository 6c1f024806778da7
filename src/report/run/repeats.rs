//! Why tasks ran more than once.

use super::word;
use crate::{
    model::{Preemption, TaskSummary},
    report::text::{counted, grouped},
    units::listed,
};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Repeats {
    /// Attempts after one that ran out of something, or lost its node.
    pub retries: u64,
    node_short: u64,
    stragglers: u64,
}

impl Repeats {
    pub(super) fn of<'a>(tasks: impl IntoIterator<Item = &'a TaskSummary>) -> Self {
        let mut repeats = Self::default();
        for task in tasks {
            for (attempt, number) in task.attempts.iter().zip(1..) {
                match attempt.preemption {
                    Some(Preemption::NodeShort) => repeats.node_short += 1,
                    Some(Preemption::Straggler) => repeats.stragglers += 1,
                    None => repeats.retries += u64::from(number < task.attempts.len()),
                }
            }
        }
        repeats
    }

    /// Attempts that snugfit ended, so that their task could start again elsewhere.
    pub(super) fn restarts(self) -> u64 {
        self.node_short + self.stragglers
    }

    fn counts(self) -> impl Iterator<Item = String> {
        let noun = if self.retries == 1 { "retry" } else { "retries" };
        let retries = (self.retries > 0).then(|| format!("{} {noun}", grouped(self.retries)));
        retries
            .into_iter()
            .chain((self.restarts() > 0).then(|| counted(self.restarts(), "restart")))
    }

    /// `1 retry and 3 restarts (2 off a node that ran short of memory, 1 as a straggler)`.
    pub(super) fn describe(self) -> Option<String> {
        let causes = [
            (self.node_short, "off a node that ran short of memory"),
            (self.stragglers, "as a straggler"),
        ];
        let causes = causes.into_iter().filter(|&(count, _)| count > 0);
        let causes: Vec<_> =
            causes.map(|(count, why)| format!("{} {why}", grouped(count))).collect();
        match listed(self.counts(), "and") {
            none if none.is_empty() => None,
            counts if causes.is_empty() => Some(counts),
            counts => Some(format!("{counts} ({})", causes.join(", "))),
        }
    }
}

/// `complete`, or `failed, status 3, 2 retries, 1 restart`.
pub(super) fn result(task: &TaskSummary) -> String {
    let status = task.exit_status.filter(|&status| status != 0).map(|it| format!("status {it}"));
    let parts = status.into_iter().chain(Repeats::of([task]).counts());
    parts.fold(word(task.state), |result, part| result + ", " + &part)
}
