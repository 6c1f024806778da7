//! The little that is kept of each pod in the cluster, and the task that it stands for.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Toleration, jiff::Timestamp};
use kube::ResourceExt;

use super::{
    config::EngineConfig,
    constraints,
    constraints::{Known, sole_value, unmodelled},
    demand::Amounts,
    objects::{Condition, Pod, PodSpec, PodStatus},
    origin,
};
use crate::{
    engine::{
        DirectTask, Key,
        kubernetes_settings::{JOB_LABEL, NODE_LABEL, STORE_LABEL},
        retry::STOP_TIMEOUT,
    },
    model::{NodeId, SchedulerStatus},
    task::{Direct, Feature, Request},
    units::{Bytes, Millicores},
};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// What the scheduler says of a claim that no node would cure.
const CLAIM_FAULTS: [&str; 2] =
    ["unbound immediate PersistentVolumeClaims", "persistentvolumeclaim \""];

pub(super) struct SeenPod {
    pub uid: Key,
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    /// The pod's exit status, once all of its containers have ended for good.
    pub end: Option<i32>,
    /// The time from when the kubelet accepted the pod to its end.
    ran_for: Option<Duration>,
    /// When the pod is to be gone, if it is being deleted.
    pub deadline: Option<Timestamp>,
    /// The scheduler's reason, while it finds no node.
    pub unschedulable: Option<Arc<str>>,
    pub role: Role,
}

pub(super) enum Role {
    /// A DaemonSet's pod, which comes and goes with its node.
    Daemon,
    /// A pod that the kubelet runs from a file, with what it requests.
    Static(Amounts),
    /// A pod that runs one of this server's TES tasks.
    Own {
        job: String,
        status: Box<PodStatus>,
    },
    Other(Box<Submitted>),
}

/// A pod that somebody else has submitted.
pub(super) struct Submitted {
    /// Whether nodes are bought for the pod. Any other pod only takes room where it lands.
    pub is_served: bool,
    pub tolerations: Vec<Toleration>,
    task: DirectTask,
    obstacle: Option<Arc<str>>,
}

impl SeenPod {
    pub(super) fn new(pod: Pod, config: &EngineConfig) -> Self {
        let (no_spec, no_status) = Default::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let is_static = pod.annotations().contains_key(MIRROR_ANNOTATION);
        let is_daemon = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
        let namespace = pod.namespace().unwrap_or_default();
        let is_own = namespace == config.namespace
            && pod.labels().get(STORE_LABEL) == Some(&config.setup.store_id);
        let unschedulable = unschedulable(status);
        let role = match pod.labels().get(JOB_LABEL) {
            _ if is_static => Role::Static(Amounts::of_pod(spec)),
            _ if is_daemon => Role::Daemon,
            Some(job) if is_own => Role::Own { job: job.clone(), status: Box::new(status.clone()) },
            _ => {
                Role::Other(Box::new(Submitted::new(&pod, spec, unschedulable.as_deref(), config)))
            }
        };
        Self::in_role(&pod, role)
    }

    /// For a pod that is known to run one of this server's TES tasks.
    pub(super) fn of_task(pod: &Pod) -> Self {
        let job = pod.labels().get(JOB_LABEL).cloned().unwrap_or_default();
        Self::in_role(pod, Role::Own { job, status: pod.status.clone().unwrap_or_default().into() })
    }

    fn in_role(pod: &Pod, role: Role) -> Self {
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        Self {
            uid: pod.uid().unwrap_or_default().into(),
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            node: node.filter(|name| !name.is_empty()),
            end: end(status),
            ran_for: ran_for(status),
            deadline: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            unschedulable: unschedulable(status),
            role,
        }
    }

    /// Whether the pod is being deleted, and should have gone by now.
    pub(super) fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline < Timestamp::now())
    }

    /// Whether it has long outlived its kill, as a process that waits for a full scratch does.
    pub(super) fn is_unkillable(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline < Timestamp::now() - STOP_TIMEOUT)
    }

    /// `node` is snugfit's node to which the pod is bound, if any. Returns `None` for a pod that is
    /// on no such node and that the scheduler has not given up on.
    pub(super) fn as_task(&self, node: Option<NodeId>) -> Option<DirectTask> {
        let Role::Other(submitted) = &self.role else { return None };
        let scheduler_status = match (self.end, node, &submitted.obstacle) {
            (Some(status), Some(_), _) => SchedulerStatus::Over(Some(status), self.ran_for),
            (None, Some(node), _) => SchedulerStatus::On(node),
            _ if !submitted.is_served || self.end.is_some() || self.deadline.is_some() => {
                return None;
            }
            _ if self.node.is_some() => SchedulerStatus::Elsewhere,
            (.., Some(obstacle)) => self
                .unschedulable
                .as_ref()
                .map(|_| SchedulerStatus::Unservable(obstacle.clone()))?,
            _ => SchedulerStatus::Pending(Some(self.unschedulable.clone()?)),
        };
        Some(DirectTask { scheduler_status, ..submitted.task.clone() })
    }
}

impl Submitted {
    fn new(pod: &Pod, spec: &PodSpec, refusal: Option<&str>, config: &EngineConfig) -> Self {
        let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
        let kind = origin::kind(pod);

        let amounts = Amounts::of_pod(spec);
        let known = Known {
            labels: &config.labels,
            taints: &config.setup.settings.taints,
            types: Some(config.setup.catalog.node_types()),
        };
        let claim_fault = refusal.filter(|it| CLAIM_FAULTS.iter().any(|fault| it.contains(fault)));
        let direct = constraints::demands(spec, &known);
        let obstacle = direct.clone().err();
        let obstacle = obstacle.or_else(|| amounts.unmodelled().map(unmodelled));
        let obstacle = obstacle
            .or_else(|| claim_fault.map(|it| format!("no node would help it to its volume: {it}")));
        let disk = Some(amounts.disk()).filter(|&disk| disk > Bytes::ZERO);
        let direct = Direct { is_disk_uncounted: disk.is_none(), ..direct.unwrap_or_default() };
        let request = request(&amounts, (config.setup.disk_for)(&kind, disk), direct);

        let served = &config.setup.settings.served_namespaces;
        let is_served = (served.is_empty() || served.contains(&namespace))
            && config.setup.settings.selector.matches(pod.labels())
            // A pod with this label is another server's task, which that server has pinned.
            && !pod.labels().contains_key(NODE_LABEL);
        let task = DirectTask {
            key: pod.uid().unwrap_or_default().into(),
            name,
            kind: kind.into(),
            workflow: origin::workflow(pod),
            request,
            gang: None,
            scheduler_status: SchedulerStatus::Elsewhere,
        };
        let tolerations = spec.tolerations.clone().unwrap_or_default();
        Self { is_served, tolerations, task, obstacle: obstacle.map(Into::into) }
    }
}

fn request(amounts: &Amounts, disk: Bytes, direct: Direct) -> Request {
    // Even a pod that asks for nothing needs a node.
    let (cpus, memory) =
        (amounts.cpus().max(Millicores::new(1)), amounts.memory().max(Bytes::mib(1)));
    Request {
        gpus: amounts.gpus(),
        arch: sole_value(&direct, Feature::Arch).and_then(|name| name.parse().ok()),
        spot: sole_value(&direct, Feature::Market).map(|market| market == "spot"),
        direct: Some(Arc::new(direct)),
        ..Request::new(cpus, memory, disk)
    }
}

/// The scheduler's reason for refusing a pod. A pod for which others are being preempted has its
/// node already.
fn unschedulable(status: &PodStatus) -> Option<Arc<str>> {
    let is_refusal = |it: &&Condition| {
        it.type_ == "PodScheduled"
            && it.status == "False"
            && it.reason.as_deref() == Some("Unschedulable")
    };
    let refusal = status.conditions.iter().flatten().find(is_refusal)?;
    let is_nominated = status.nominated_node_name.as_ref().is_some_and(|name| !name.is_empty());
    (!is_nominated).then(|| refusal.message.as_deref().unwrap_or_default().into())
}

/// Both times are by the node's clock, in whole seconds.
fn ran_for(status: &PodStatus) -> Option<Duration> {
    let containers = status.container_statuses.iter().flatten();
    let ends =
        containers.filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    let time = ends.map(|end| end.0).max()?.duration_since(status.start_time.as_ref()?.0);
    Duration::try_from(time).ok().filter(|time| !time.is_zero())
}

fn end(status: &PodStatus) -> Option<i32> {
    let containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut codes =
        containers.filter_map(|it| Some(it.state.as_ref()?.terminated.as_ref()?.exit_code));
    match status.phase.as_deref()? {
        "Succeeded" => Some(0),
        "Failed" => Some(codes.find(|&code| code != 0).unwrap_or(1)),
        _ => None,
    }
}
