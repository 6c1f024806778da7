//! What is kept of a task's pod, and what the scheduler's words about it mean.

use kube::ResourceExt;

use super::manifest::attempt_of;
use crate::{
    engine::kubernetes::{
        objects::Pod,
        pod::SeenPod,
        progress::{Progress, progress},
    },
    model::Attempt,
};

#[derive(Clone)]
pub(super) struct TaskPod {
    pub attempt: Option<Attempt>,
    pub name: String,
    pub version: Option<String>,
    pub node: Option<String>,
    pub progress: Progress,
    /// Whether its containers have all ended.
    pub has_stopped: bool,
    pub is_deleted: bool,
}

impl TaskPod {
    pub(super) fn new(pod: Pod, _earlier: Option<&Self>) -> Self {
        let seen = SeenPod::of_task(&pod);
        Self {
            attempt: attempt_of(&pod),
            version: pod.resource_version(),
            progress: progress(&seen),
            has_stopped: seen.end.is_some(),
            is_deleted: seen.deadline.is_some(),
            name: seen.name,
            node: seen.node,
        }
    }
}

/// Whether the scheduler's `reason` says that the pod is larger than every node: each has too little
/// of something, and would still with all its other pods preempted.
pub(super) fn is_larger_than_every_node(reason: &str) -> bool {
    let causes = |part: &'static str, text: &str| {
        let list = text.split_once(" nodes are available: ").map(|(_, list)| list);
        let first_sentence =
            list.and_then(|list| list.trim_end_matches(['.', ' ']).split(". ").next());
        first_sentence.is_some_and(|list| list.split(", ").all(|cause| cause.contains(part)))
    };
    reason.split_once("preemption: ").is_some_and(|(filters, preemption)| {
        causes("Insufficient ", filters) && causes("Preemption is not helpful", preemption)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_too_large_only_if_no_node_is_merely_busy_or_closed() {
        let of = |filters: &str, preemption: &str| {
            let start = "0/2 nodes are available:";
            is_larger_than_every_node(&format!(
                "{start} {filters}. preemption: {start} {preemption}."
            ))
        };
        let futile = "2 Preemption is not helpful for scheduling";
        assert!(of("1 Insufficient cpu, 2 Insufficient nvidia.com/gpu", futile));
        assert!(of("2 Insufficient memory. no new claims to deallocate,", futile));
        assert!(!of("1 Insufficient memory, 1 node(s) were unschedulable", futile));
        let busy = "1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling";
        assert!(!of("2 Insufficient memory", busy));
        assert!(!is_larger_than_every_node("no nodes available to schedule pods"));
    }
}
