//! What is written for other people's pods: Events, and the tolerations that lead them to their
//! nodes.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::core::v1::Toleration, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp,
};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use super::{
    cluster::{CallError, RETRY, create, with_default_timeout},
    objects::{Event, Node, Pod},
    pod::{Role, SeenPod},
    shared::{Shared, State, Steering},
    snapshot::{ClusterSnapshot, SeenNode},
};
use crate::{
    engine::{Explanation, Key, PendingStatus, Snapshot, kubernetes_settings::STARTING_TAINT},
    host::Locked,
    model::{NodeId, SchedulerStatus},
};

/// The API server keeps an Event for an hour.
const EVENT_LIFE: Duration = Duration::from_mins(50);
const EVENT_RETRY: Duration = Duration::from_secs(30);

impl Shared {
    pub(super) fn direct_work(&self) -> Option<Snapshot> {
        let snapshot = self.snapshot.locked();
        let mut work = snapshot.is_fresh().then(|| snapshot.direct_work(&self.config))?;
        if self.state.locked().lag.is_behind(Instant::now()) {
            let statuses = work.tasks.iter_mut().map(|task| &mut task.scheduler_status);
            let pending = statuses.filter(|it| matches!(it, SchedulerStatus::Pending(_)));
            pending.for_each(|scheduler_status| *scheduler_status = SchedulerStatus::Deferred);
        }
        Some(work)
    }

    pub(super) fn explain(&self, key: &Key, explanation: &Explanation) {
        let entry = (explanation.clone(), Instant::now());
        self.outbox.explanations.locked().insert(Arc::clone(key), entry);
    }

    pub(super) fn steer(&self, node: NodeId, keys: &[Key]) {
        let (tolerated, refused) = Default::default();
        let new = Steering {
            keys: Vec::new(),
            since: Instant::now(),
            tolerated,
            refused,
            lifted_at: None,
        };
        let mut state = self.state.locked();
        state.steering.entry(node).or_insert(new).keys = keys.to_vec();
        state.lag.expect(node, keys, Instant::now());
    }

    pub(super) fn withdraw(self: &Arc<Self>, key: &Key) {
        let snapshot = self.snapshot.locked();
        let is_served = |pod: &&SeenPod| matches!(&pod.role, Role::Other(it) if it.is_served);
        let pod =
            snapshot.pods.objects.get(key).filter(is_served).filter(|it| it.deadline.is_none());
        let Some(pod) = pod.filter(|_| self.outbox.withdrawing.locked().insert(Arc::clone(key)))
        else {
            return;
        };
        let (shared, key) = (Arc::clone(self), Arc::clone(key));
        let (pods, name) = (shared.cluster.api::<Pod>(&pod.namespace), pod.name.clone());
        let same = Preconditions { uid: Some(key.to_string()), resource_version: None };
        self.cluster.runtime.spawn(async move {
            let options = DeleteParams::default().preconditions(same);
            if let Err(error) = shared.write(pods.delete(&name, &options)).await
                && error.code != CallError::NOT_FOUND
            {
                tracing::warn!("cannot delete the pod {name}: {error}");
                tokio::time::sleep(EVENT_RETRY).await;
            }
            shared.outbox.withdrawing.locked().remove(&key);
        });
    }

    async fn write<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        let _turn = self.outbox.writes.acquire().await;
        with_default_timeout(call).await
    }

    pub(super) fn reconcile_steering(
        self: &Arc<Self>,
        snapshot: &ClusterSnapshot,
        state: &mut State,
    ) {
        let State { steering, attempts, lag, .. } = state;
        let (now, deadline) = (Instant::now(), self.config.setup.placement_deadline);
        lag.observe(|key| Some(snapshot.pods.objects.get(key)?.node.is_some()), deadline, now);
        let nodes = snapshot.nodes_by_id();
        let is_tainted = |node: &SeenNode| node.taints.iter().any(|it| it.key == STARTING_TAINT);
        steering.retain(|id, _| nodes.get(id).is_some_and(|node| is_tainted(node)));
        if steering.is_empty() {
            return;
        }
        let placed = snapshot.placed_jobs();
        let unplaced = attempts.active().filter(|(_, _, it)| !placed.contains(it.job()));
        let awaited_by_jobs: BTreeSet<NodeId> = unplaced.map(|(_, node, _)| node).collect();
        for (&id, steering) in steering {
            let pods = steering.keys.iter().filter_map(|key| snapshot.pods.objects.get(key));
            let pending =
                pods.filter(|pod| pod.node.is_none() && !steering.refused.contains(&pod.uid));
            let mut is_awaited = awaited_by_jobs.contains(&id);
            for pod in pending {
                is_awaited = true;
                if steering.tolerated.insert(Arc::clone(&pod.uid)) {
                    self.add_toleration(pod, id);
                }
            }
            if lag.is_behind(now) {
                steering.since = now;
            }
            // The taint may be all that keeps a pod off, so it goes well before the step gives up.
            let is_due = !is_awaited || steering.since.elapsed() > deadline / 2;
            if is_due && steering.lifted_at.is_none_or(|at| at.elapsed() > RETRY) {
                steering.lifted_at = Some(Instant::now());
                self.lift_taint(nodes[&id]);
            }
        }
    }

    fn add_toleration(self: &Arc<Self>, pod: &SeenPod, node: NodeId) {
        let Role::Other(submitted) = &pod.role else { return };
        let toleration = Toleration {
            key: Some(STARTING_TAINT.to_owned()),
            operator: Some("Equal".to_owned()),
            value: Some(node.to_string()),
            effect: Some("NoSchedule".to_owned()),
            toleration_seconds: None,
        };
        if submitted.tolerations.contains(&toleration) {
            return;
        }
        let tolerations = [&submitted.tolerations[..], &[toleration]].concat();
        let patch = json!({"metadata": {"uid": &*pod.uid}, "spec": {"tolerations": tolerations}});
        let (shared, key) = (Arc::clone(self), Arc::clone(&pod.uid));
        let (pods, name) = (self.cluster.api::<Pod>(&pod.namespace), pod.name.clone());
        self.cluster.runtime.spawn(async move {
            let (options, patch) = (PatchParams::default(), Patch::Merge(patch));
            if let Err(error) = shared.write(pods.patch_metadata(&name, &options, &patch)).await {
                // The pod may just have found room elsewhere.
                tokio::time::sleep(RETRY).await;
                if shared
                    .snapshot
                    .locked()
                    .pods
                    .objects
                    .get(&key)
                    .is_some_and(|it| it.node.is_none())
                {
                    tracing::warn!(%node, "cannot keep room for the pod {name}: {error}");
                }
                shared
                    .state
                    .locked()
                    .steering
                    .entry(node)
                    .and_modify(|it| _ = it.refused.insert(key));
            }
        });
    }

    /// If the node has changed meanwhile, a later round tries again.
    fn lift_taint(self: &Arc<Self>, node: &SeenNode) {
        let taints: Vec<_> = node.taints.iter().filter(|it| it.key != STARTING_TAINT).collect();
        let patch =
            json!({"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}});
        let (shared, name) = (Arc::clone(self), node.name.clone());
        self.cluster.runtime.spawn(async move {
            let (nodes, options) = (shared.cluster.all::<Node>(), PatchParams::default());
            if let Err(error) =
                with_default_timeout(nodes.patch(&name, &options, &Patch::Merge(patch))).await
                && ![CallError::CONFLICT, CallError::NOT_FOUND].contains(&error.code)
            {
                tracing::warn!("cannot lift the taint {STARTING_TAINT} from {name}: {error}");
            }
        });
    }

    pub(super) fn post_due_events(self: &Arc<Self>, snapshot: &ClusterSnapshot) {
        let now = Instant::now();
        self.outbox.explanations.locked().retain(|key, (explanation, due)| {
            let Some(pod) = snapshot.pods.objects.get(key) else { return false };
            if *due <= now {
                *due = now + EVENT_LIFE;
                self.post_event(pod, explanation);
            }
            pod.node.is_none()
        });
    }

    fn post_event(self: &Arc<Self>, pod: &SeenPod, explanation: &Explanation) {
        let (events, event) = (self.cluster.api::<Event>(&pod.namespace), event(pod, explanation));
        let (shared, key, name) = (Arc::clone(self), Arc::clone(&pod.uid), pod.name.clone());
        self.cluster.runtime.spawn(async move {
            let _turn = shared.outbox.events.acquire().await;
            if shared.snapshot.locked().pods.objects.get(&key).is_none_or(|it| it.node.is_some()) {
                return;
            }
            if let Err(error) = with_default_timeout(create(events, &event)).await {
                tracing::warn!("cannot put an Event on the pod {name}: {error}");
                if !error.is_refusal() {
                    let retry_at = Instant::now() + EVENT_RETRY;
                    shared.outbox.explanations.locked().entry(key).and_modify(|it| it.1 = retry_at);
                }
            }
        });
    }
}

fn event(pod: &SeenPod, Explanation { status, text }: &Explanation) -> Value {
    let (kind, reason) = match status {
        PendingStatus::Coming => ("Normal", "NodeComing"),
        PendingStatus::Waiting => ("Normal", "WaitingForNode"),
        PendingStatus::Refused => ("Warning", "NoNodeFits"),
    };
    let now = Time(Timestamp::now());
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "snugfit-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": &*pod.uid,
        },
        "type": kind,
        "reason": reason,
        "message": text.to_string(),
        "source": {"component": "snugfit"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}
