//! The words for an attempt that was preempted, which `why`, `logs` and TES's logs share.

use std::fmt::Display;

use crate::model::Preemption;

/// What happened to the attempt, without a subject.
pub(super) fn describe(cause: Preemption, node: impl Display) -> String {
    let because = match cause {
        Preemption::NodeShort => {
            format!("{node} ran short of memory while it was using more than was reserved for it")
        }
        Preemption::Straggler => {
            format!(
                "it had run far longer than others of its kind, and kept {node} from being removed"
            )
        }
    };
    format!("was stopped for a restart, because {because}")
}

/// What a restart means for the task.
pub(super) const CONSEQUENCE: &str =
    "no failure and no retry, and from then on all that the task asks for is reserved";
