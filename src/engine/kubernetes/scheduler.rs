//! What is written for other people's pods: Events, and the tolerations that lead them to their nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, Node, ObjectReference, Pod, Toleration},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    Books, KubernetesEngine, RETRY, Shared,
    cluster::{CallError, in_time},
    picture::{Picture, SeenNode},
    pod::{Role, SeenPod},
    settings::STARTING_TAINT,
};
use crate::{
    engine::{Explanation, Key, PendingStatus, Scheduler, Snapshot},
    host::Locked,
    model::{NodeId, Sighting},
};

const WRITES_AT_ONCE: usize = 8;
/// Events are few enough at once to leave the API server to the writes that place pods.
const EVENTS_AT_ONCE: usize = 2;
/// The API server keeps an Event for an hour.
const EVENT_LIFE: Duration = Duration::from_mins(50);
const EVENT_RETRY: Duration = Duration::from_secs(30);

/// What has yet to be written, or is being written.
pub(super) struct Outbox {
    /// Each with the time at which it is to be written next.
    explanations: Mutex<BTreeMap<Key, (Explanation, Instant)>>,
    withdrawing: Mutex<BTreeSet<Key>>,
    writes: Semaphore,
    events: Semaphore,
}

impl Default for Outbox {
    fn default() -> Self {
        let (explanations, withdrawing) = Default::default();
        let (writes, events) = (Semaphore::new(WRITES_AT_ONCE), Semaphore::new(EVENTS_AT_ONCE));
        Self { explanations, withdrawing, writes, events }
    }
}

/// Left to itself the scheduler spreads pods, and a small one can take the room of a large one. So a
/// new node is tainted until the pods that it was bought for, and only they, have been let onto it.
pub(super) struct Steering {
    keys: Vec<Key>,
    since: Instant,
    invited: BTreeSet<Key>,
    /// Those that could not be given the toleration, and are not waited for.
    refused: BTreeSet<Key>,
    opened_at: Option<Instant>,
}

impl Scheduler for KubernetesEngine {
    fn direct_work(&self) -> Option<Snapshot> {
        let picture = self.0.picture.locked();
        let mut snapshot = picture.is_fresh().then(|| picture.snapshot(&self.0.terms))?;
        if self.0.books.locked().lag.is_behind(Instant::now()) {
            let sightings = snapshot.tasks.iter_mut().map(|task| &mut task.sighting);
            let pending = sightings.filter(|it| matches!(it, Sighting::Pending(_)));
            pending.for_each(|sighting| *sighting = Sighting::Deferred);
        }
        Some(snapshot)
    }

    fn explain(&self, key: &Key, explanation: &Explanation) {
        let entry = (explanation.clone(), Instant::now());
        self.0.outbox.explanations.locked().insert(Arc::clone(key), entry);
    }

    fn steer(&self, node: NodeId, keys: &[Key]) {
        let (invited, refused) = Default::default();
        let new =
            Steering { keys: Vec::new(), since: Instant::now(), invited, refused, opened_at: None };
        let mut books = self.0.books.locked();
        books.steering.entry(node).or_insert(new).keys = keys.to_vec();
        books.lag.expect(node, keys, Instant::now());
    }

    fn withdraw(&self, key: &Key) {
        let picture = self.0.picture.locked();
        let is_served = |pod: &&SeenPod| matches!(&pod.role, Role::Other(it) if it.is_served);
        let pod = picture.pods.things.get(key).filter(is_served).filter(|it| it.deadline.is_none());
        let Some(pod) = pod.filter(|_| self.0.outbox.withdrawing.locked().insert(Arc::clone(key)))
        else {
            return;
        };
        let (shared, key) = (Arc::clone(&self.0), Arc::clone(key));
        let (pods, name) = (shared.cluster.api::<Pod>(&pod.namespace), pod.name.clone());
        let same = Preconditions { uid: Some(key.to_string()), resource_version: None };
        self.0.cluster.runtime.spawn(async move {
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
}

impl Shared {
    async fn write<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
        let _turn = self.outbox.writes.acquire().await;
        in_time(call).await
    }

    pub(super) fn tend_steering(self: &Arc<Self>, picture: &Picture, books: &mut Books) {
        let Books { steering, running, lag, .. } = books;
        let (now, deadline) = (Instant::now(), self.terms.setup.placement_deadline);
        lag.observe(|key| Some(picture.pods.things.get(key)?.node.is_some()), deadline, now);
        let nodes = picture.nodes_by_id();
        let is_tainted = |node: &SeenNode| node.taints.iter().any(|it| it.key == STARTING_TAINT);
        steering.retain(|id, _| nodes.get(id).is_some_and(|node| is_tainted(node)));
        if steering.is_empty() {
            return;
        }
        let placed = picture.placed_jobs();
        let unplaced = running.values().filter(|it| !placed.contains(it.job.as_str()));
        let awaited_by_jobs: BTreeSet<NodeId> = unplaced.map(|it| it.node).collect();
        for (&id, steering) in steering {
            let pods = steering.keys.iter().filter_map(|key| picture.pods.things.get(key));
            let pending =
                pods.filter(|pod| pod.node.is_none() && !steering.refused.contains(&pod.uid));
            let mut is_awaited = awaited_by_jobs.contains(&id);
            for pod in pending {
                is_awaited = true;
                if steering.invited.insert(Arc::clone(&pod.uid)) {
                    self.invite(pod, id);
                }
            }
            if lag.is_behind(now) {
                steering.since = now;
            }
            // The taint may be all that keeps a pod off, so it goes well before the step gives up.
            let is_due = !is_awaited || steering.since.elapsed() > deadline / 2;
            if is_due && steering.opened_at.is_none_or(|at| at.elapsed() > RETRY) {
                steering.opened_at = Some(Instant::now());
                self.open_up(nodes[&id]);
            }
        }
    }

    fn invite(self: &Arc<Self>, pod: &SeenPod, node: NodeId) {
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
                // It may just have found room elsewhere.
                tokio::time::sleep(RETRY).await;
                if shared.picture.locked().pods.things.get(&key).is_some_and(|it| it.node.is_none())
                {
                    tracing::warn!(%node, "cannot keep room for the pod {name}: {error}");
                }
                shared
                    .books
                    .locked()
                    .steering
                    .entry(node)
                    .and_modify(|it| _ = it.refused.insert(key));
            }
        });
    }

    /// If the node has changed meanwhile, a later round tries again.
    fn open_up(self: &Arc<Self>, node: &SeenNode) {
        let taints: Vec<_> = node.taints.iter().filter(|it| it.key != STARTING_TAINT).collect();
        let patch =
            json!({"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}});
        let (shared, name) = (Arc::clone(self), node.name.clone());
        self.cluster.runtime.spawn(async move {
            let (nodes, options) = (shared.cluster.all::<Node>(), PatchParams::default());
            if let Err(error) = in_time(nodes.patch(&name, &options, &Patch::Merge(patch))).await
                && ![CallError::CONFLICT, CallError::NOT_FOUND].contains(&error.code)
            {
                tracing::warn!("cannot lift the taint {STARTING_TAINT} from {name}: {error}");
            }
        });
    }

    pub(super) fn tend_events(self: &Arc<Self>, picture: &Picture) {
        let now = Instant::now();
        self.outbox.explanations.locked().retain(|key, (explanation, due)| {
            let Some(pod) = picture.pods.things.get(key) else { return false };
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
            if shared.picture.locked().pods.things.get(&key).is_none_or(|it| it.node.is_some()) {
                return;
            }
            if let Err(error) = in_time(events.create(&PostParams::default(), &event)).await {
                tracing::warn!("cannot put an Event on the pod {name}: {error}");
                if !error.is_refusal() {
                    let retry_at = Instant::now() + EVENT_RETRY;
                    shared.outbox.explanations.locked().entry(key).and_modify(|it| it.1 = retry_at);
                }
            }
        });
    }
}

fn event(pod: &SeenPod, Explanation { status, text }: &Explanation) -> Event {
    let (kind, reason) = match status {
        PendingStatus::Coming => ("Normal", "NodeComing"),
        PendingStatus::Waiting => ("Normal", "WaitingForNode"),
        PendingStatus::Refused => ("Warning", "NoNodeFits"),
    };
    let now = Some(Time(Timestamp::now()));
    Event {
        metadata: ObjectMeta {
            generate_name: Some("snugfit-".to_owned()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(pod.namespace.clone()),
            name: Some(pod.name.clone()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        },
        type_: Some(kind.to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(text.to_string()),
        source: Some(EventSource { component: Some("snugfit".to_owned()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}
