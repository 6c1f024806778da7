//! How far the pod of a TES task has got, and what its end means.

use std::time::Duration;

use super::{
    manifest::{RUNNER, STAGE_IN},
    objects::{ContainerStateTerminated, ContainerStatus, PodStatus},
    pod::{Role, SeenPod},
};
use crate::{
    engine::{outcome, outcome::runner_fault},
    host::keeper::Exit,
    model::{Outcome, Start},
    protocol::{JobReport, Usage, registry, registry::PullFailure},
    units::Elapsed,
};

/// Reasons for which a container would wait for ever.
const PERMANENT_FAULTS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];
const UNPULLED: [&str; 2] = ["ErrImagePull", "ImagePullBackOff"];
/// The kubelet pauses for up to this long before it pulls again.
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);
/// A new node can be refused until it has its credentials. This gives the kubelet a second try.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(20);
/// Reasons for waiting that may clear by themselves.
const TRANSIENT_FAULTS: [&str; 3] =
    ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];
const START_FAILURES: [&str; 2] = ["StartError", "ContainerCannotRun"];
/// How the kubelet's message begins when it has evicted a pod to free its disk.
const LOW_ON_DISK: [&str; 2] =
    ["The node was low on resource: ephemeral-storage", "The node was low on resource: inodes"];
const LOW_ON_MEMORY: &str = "The node was low on resource: memory";
/// An executor whose pod was seen to need this percentage of its limit was killed at that limit.
const AT_LIMIT_PERCENT: u64 = 90;
const TERMINATED: i32 = 143;
/// The kubelet retries a network or a mount for ever. snugfit's own image may be queued behind
/// others.
const LONGEST_PREPARATION: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// The pod has no node yet. This holds the scheduler's reason, if it has given one.
    Unplaced(Option<String>),
    /// The kubelet is making the pod's network and mounts, and nothing has run.
    Preparing,
    /// The pod is between containers, for as long as the executors' images take to pull.
    Starting,
    /// A container cannot be started just now, for this reason.
    Stuck(String),
    /// The kubelet has failed to pull an image, for this reason, and will try again.
    Unpulled(String),
    /// The runner is running in this container.
    Running(&'static str),
    Over(End),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The runner ended by itself in this container.
    Exited { container: &'static str, status: i32, was_out_of_memory: bool },
    /// A container will never start, for this reason.
    Unstartable(String),
    /// The pod's node could not prepare it, for this reason. Another node may succeed.
    Stalled(String),
    /// The kubelet's filesystem was full, as this message of its own says.
    EvictedForDisk(String),
    /// The kubelet has evicted the pod because its node was short of memory.
    EvictedForMemory,
    /// Kubernetes or one of its users took the pod away for any other reason.
    Removed,
}

impl Progress {
    /// The report of a pod that has not ended. `read` gets it from a container's log.
    pub(super) fn live_report(
        &self,
        read: impl FnOnce(&'static str) -> Option<JobReport>,
    ) -> JobReport {
        let note = match self {
            Self::Running(container) => return read(container).unwrap_or_default(),
            Self::Unplaced(Some(note)) | Self::Stuck(note) => Some(note.clone()),
            Self::Unpulled(cause) => Some(format!("{}: {cause}", registry::WAITING)),
            _ => None,
        };
        JobReport { notes: Vec::from_iter(note), ..JobReport::default() }
    }

    /// The end, if there is one or the pod has been at this stage too long.
    pub(super) fn end_after(&self, waited: Duration, deadline: Duration) -> Option<End> {
        match self {
            Self::Over(end) => Some(end.clone()),
            // Other pods have taken its room, so it is planned again.
            Self::Unplaced(_) if waited > deadline => Some(End::Removed),
            Self::Stuck(reason) if waited > deadline => Some(End::Unstartable(reason.clone())),
            Self::Unpulled(reason) => {
                // Between its tries, the kubelet may not say why.
                let timeout = match PullFailure::of(reason) {
                    PullFailure::Permanent | PullFailure::DiskFull => REFUSAL_TIMEOUT,
                    PullFailure::Transient | PullFailure::Unknown => {
                        registry::RETRY_TIMEOUT + LONGEST_BACK_OFF
                    }
                };
                (waited > timeout).then(|| End::Unstartable(reason.clone()))
            }
            Self::Preparing if waited > LONGEST_PREPARATION => Some(End::Stalled(format!(
                "the kubelet could not make its pod's network or mounts in {}; `kubectl events` \
                 says why",
                Elapsed(LONGEST_PREPARATION)
            ))),
            _ => None,
        }
    }
}

pub(super) fn progress(pod: &SeenPod) -> Progress {
    let Role::Own { status, .. } = &pod.role else { return Progress::Over(End::Removed) };
    let exited = |container| {
        let status_of =
            |it: &ContainerStatus| Some(ended(it).filter(|_| it.name == container)?.exit_code);
        let was_out_of_memory =
            containers(status).filter_map(ended).any(|it| is_among(&it.reason, &["OOMKilled"]));
        let status = containers(status).find_map(status_of)?;
        Some(End::Exited { container, status, was_out_of_memory })
    };
    let is_disrupted = status.reason.is_some() && pod.end.is_some()
        || pod.deadline.is_some()
        || status
            .conditions
            .iter()
            .flatten()
            .any(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    let is_success = |end: &End| matches!(end, End::Exited { status: 0, .. });
    let end = exited(RUNNER).or_else(|| exited(STAGE_IN).filter(|end| !is_success(end)));
    let end = match end {
        Some(end) if is_success(&end) => Some(end),
        _ if is_disrupted => Some(disruption(status)),
        end => start_failure(status)
            .or_else(|| obstacle(status, &PERMANENT_FAULTS))
            .map(End::Unstartable)
            .or(end),
    };
    let is_running = |name: &&str| {
        containers(status)
            .any(|it| it.name == *name && it.state.as_ref().is_some_and(|it| it.running.is_some()))
    };
    let unpulled = obstacle(status, &UNPULLED).map(Progress::Unpulled);
    match (end, obstacle(status, &TRANSIENT_FAULTS).map(Progress::Stuck).or(unpulled)) {
        (Some(end), _) => Progress::Over(end),
        _ if pod.end.is_some() => Progress::Over(End::Removed),
        _ if pod.node.is_none() => {
            Progress::Unplaced(pod.unschedulable.as_deref().map(str::to_owned))
        }
        (_, Some(obstacle)) => obstacle,
        _ => match [RUNNER, STAGE_IN].into_iter().find(is_running) {
            Some(container) => Progress::Running(container),
            None if exited(STAGE_IN).is_some() => Progress::Starting,
            None => Progress::Preparing,
        },
    }
}

fn disruption(status: &PodStatus) -> End {
    let message = status.message.as_deref().unwrap_or_default().trim();
    match LOW_ON_DISK.iter().any(|start| message.starts_with(start)) {
        true => End::EvictedForDisk(message.to_owned()),
        false if message.starts_with(LOW_ON_MEMORY) => End::EvictedForMemory,
        false => End::Removed,
    }
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn ended(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn is_among(reason: &Option<String>, reasons: &[&str]) -> bool {
    reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
}

fn start_failure(status: &PodStatus) -> Option<String> {
    containers(status).find_map(|container| {
        let failure = ended(container).filter(|it| is_among(&it.reason, &START_FAILURES))?;
        Some(describe_fault(container, &failure.message))
    })
}

fn obstacle(status: &PodStatus, reasons: &[&str]) -> Option<String> {
    containers(status).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        is_among(&waiting.reason, reasons).then(|| describe_fault(container, &waiting.message))
    })
}

fn describe_fault(container: &ContainerStatus, message: &Option<String>) -> String {
    let ContainerStatus { name, image, .. } = container;
    format!(
        "the container {name} ({image}) cannot start: {}",
        message.as_deref().unwrap_or_default()
    )
}

/// Whether the kubelet or the kernel ended a preemptible pod because its node was short of memory.
///
/// Kubernetes reports a kill at the container's limit and one below it alike. In doubt the pod counts
/// as preempted, which costs the task no retry: at its full request, a second kill is its own.
pub(super) fn was_ended_for_node(
    end: &End,
    start: &Start,
    report: &JobReport,
    usage: &Usage,
) -> bool {
    let at_limit = start.request.memory.get() / 100 * AT_LIMIT_PERCENT;
    let was_below_limit = usage.peak_memory.is_none_or(|peak| peak.get() < at_limit);
    start.is_preemptible()
        && match end {
            End::EvictedForMemory => true,
            End::Exited { was_out_of_memory, .. } => {
                (*was_out_of_memory || report.was_out_of_memory) && was_below_limit
            }
            _ => false,
        }
}

/// `errors` is what the runner printed besides its report.
pub(super) fn outcome(end: End, report: &JobReport, errors: &str, usage: &Usage) -> Outcome {
    match end {
        End::Exited { status, was_out_of_memory, .. } => {
            let exit = Exit {
                status: Ok(status),
                was_signaled: false,
                oom_kills: was_out_of_memory.into(),
            };
            outcome::outcome(Some(exit), None, (report, usage), |status| {
                runner_fault(status, report, errors)
            })
        }
        End::Unstartable(_) | End::Stalled(_) if usage.was_preempted => Outcome::Preempted,
        End::Unstartable(reason) => Outcome::RunnerFailed(reason),
        End::Stalled(reason) => Outcome::StartFailed(reason),
        End::EvictedForDisk(message) => {
            let cause = usage.out_of_disk.clone().unwrap_or(message);
            Outcome::OutOfDisk { status: TERMINATED, cause: Some(cause) }
        }
        End::EvictedForMemory | End::Removed if usage.was_preempted => Outcome::Preempted,
        End::EvictedForMemory | End::Removed => Outcome::Lost,
    }
}

/// The last report in what the runner has printed, and the last line that is not a report.
pub(super) fn read_log(log: &str) -> (Option<JobReport>, &str) {
    let report = |line: &str| serde_json::from_str::<JobReport>(line).ok();
    // The first line may be the end of a long report.
    let is_error = |line: &&str| !line.ends_with('}');
    (log.lines().rev().find_map(report), log.lines().rfind(is_error).unwrap_or_default())
}
