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

/// Whether the scheduler's `reason` says that the pod is larger than every node that it may use: each
/// has too little of something, and would still with all its other pods preempted.
pub(super) fn is_larger_than_every_node(reason: &str) -> bool {
    let is_too_small = |cause: &&str| cause.contains("Insufficient ");
    // Kubernetes puts its own taints on a node that is only down or cordoned for now.
    let is_never_open = |cause: &&str| {
        cause.contains("node affinity/selector")
            || (cause.contains("untolerated taint {") && !cause.contains("{node.kubernetes.io/"))
    };
    reason.split_once("preemption: ").is_some_and(|(filters, preemption)| {
        causes(filters).any(|it| is_too_small(&it))
            && causes(filters).all(|it| is_too_small(&it) || is_never_open(&it))
            && causes(preemption).next().is_some()
            && causes(preemption).all(|it| it.contains("Preemption is not helpful"))
    })
}

fn causes(text: &str) -> impl Iterator<Item = &str> {
    let list = text.split_once(" nodes are available: ").map(|(_, list)| list);
    let sentence = list.and_then(|list| list.trim_end_matches(['.', ' ']).split(". ").next());
    sentence.into_iter().flat_map(|list| list.split(", "))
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
        let tainted =
            |key| format!("1 Insufficient cpu, 1 node(s) had untolerated taint {{{key}: }}");
        assert!(of(&tainted("node-role.kubernetes.io/control-plane"), futile));
        assert!(!of(&tainted("node.kubernetes.io/unreachable"), futile));
        assert!(!of("2 node(s) didn't match Pod's node affinity/selector", futile));
        let busy = "1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling";
        assert!(!of("2 Insufficient memory", busy));
        assert!(!is_larger_than_every_node("no nodes available to schedule pods"));
    }
}
