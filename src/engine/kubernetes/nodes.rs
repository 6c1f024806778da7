//! A node from its launch until its Node is deleted.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::{
    cluster::{CallError, POLL, with_default_timeout},
    objects::{Node, Pod},
    pod::SeenPod,
    shared::{Admitted, Phase, Released, Shared, State},
    snapshot::{ClusterSnapshot, SeenNode},
};
use crate::{
    catalog::EngineKind,
    engine::EngineError,
    host::Locked,
    model::{Fact, Launch, NodeId, Outcome, Usable},
    protocol::Contact,
    units::Gpus,
};

/// The time allowed for binding a pod that the scheduler had assigned to a node just before the
/// cordon.
const SETTLING: Duration = Duration::from_secs(2);
/// Kubernetes gives up on a silent node's pods after as long.
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
const CLEARING_INTERVAL: Duration = Duration::from_secs(30);

impl Shared {
    pub(super) fn admit(self: &Arc<Self>, launch: &Launch) -> Result<(), EngineError> {
        let Launch { node, scratch, ref node_type, .. } = *launch;
        let catalog = &self.config.setup.catalog;
        let found = catalog.node_type(node_type);
        let found = found.ok_or_else(|| EngineError(format!("the catalog has no {node_type}")))?;
        let estimate = catalog.usable(found, EngineKind::Kubernetes);
        let admitted = Admitted { estimate, gpus: found.gpus, phase: Phase::Booting };
        self.state.locked().nodes.insert(node, admitted);
        // The boot script waits for this before it starts the kubelet, which would not see swap.
        self.in_background(move |shared| {
            if let Err(error) = shared.agent.set_up_node(node, scratch, None)
                && shared
                    .state
                    .locked()
                    .nodes
                    .get(&node)
                    .is_some_and(|it| it.phase == Phase::Booting)
            {
                tracing::warn!(%node, "cannot make its scratch: {error}");
            }
        });
        Ok(())
    }

    pub(super) fn reconcile_nodes(&self, snapshot: &ClusterSnapshot, state: &mut State) {
        let seen = snapshot.nodes_by_id();
        for (&node, admitted) in &mut state.nodes {
            let seen = seen.get(&node).copied();
            let is_failing =
                seen.is_some_and(|it| it.rejects_pods() || it.unready_for() > LONGEST_SILENCE);
            // A booting node has no agent yet.
            let contact = Some(admitted.phase).filter(|&phase| phase != Phase::Booting);
            let contact = contact.map_or(Contact::Kept, |_| self.agent.contact(node));
            if contact == Contact::LostWhileHolding {
                state.attempts.stop_on(node, |handle| handle.stop_as(Outcome::Lost));
            }
            let is_unusable = match admitted.phase {
                Phase::Booting => is_failing,
                Phase::Joined if contact != Contact::Kept => {
                    tracing::warn!(%node, "its agent has stopped answering, so it is drained");
                    true
                }
                Phase::Joined => is_failing || seen.is_none(),
                Phase::Unusable => false,
            };
            if is_unusable {
                admitted.phase = Phase::Unusable;
                (self.report)(Fact::Unusable(node));
            } else if let (Phase::Booting, Some(seen)) = (admitted.phase, seen)
                && seen.takes_pods()
                // The device plugin comes after the kubelet. A slice of a GPU counts as one.
                && (admitted.gpus == Gpus::ZERO || seen.allocatable.gpus() > Gpus::ZERO)
            {
                admitted.phase = Phase::Joined;
                let (cpus, memory) = snapshot.room(seen, &self.config);
                (self.report)(Fact::Joined {
                    node,
                    usable: Usable { cpus, memory, ..admitted.estimate },
                });
            }
        }
        state.nodes.retain(|id, it| it.phase != Phase::Unusable || seen.contains_key(id));
    }

    /// Deletes the Nodes of released machines, and any that has been silent for long.
    pub(super) fn delete_stale_nodes(&self, snapshot: &ClusterSnapshot, state: &mut State) {
        state.released.retain(|_, it| it.at.elapsed() < LONGEST_SILENCE);
        for (id, node) in snapshot.nodes_by_id() {
            if let Some(released) = state.released.get_mut(&id)
                && released.deleted.as_ref() != Some(&node.uid)
            {
                released.deleted = Some(node.uid.clone());
                self.cluster.runtime.spawn(self.deletion(node));
            }
        }
        // Nobody releases a machine that the cloud took back.
        if state.cleared_at.is_none_or(|at| at.elapsed() > CLEARING_INTERVAL) {
            state.cleared_at = Some(Instant::now());
            for node in snapshot.dead_nodes(LONGEST_SILENCE) {
                self.cluster.runtime.spawn(self.deletion(node));
            }
        }
    }

    /// Cordons the node, and returns whether it is empty in a listing that is newer than the
    /// cordon.
    pub(super) fn cordon_and_check(&self, id: NodeId) -> Result<bool, EngineError> {
        let Some(node) = self.seen_node(id)? else { return Ok(true) };
        if !node.is_cordoned {
            let cordon = json!({"metadata": {"uid": node.uid}, "spec": {"unschedulable": true}});
            let (nodes, options) = (self.cluster.all::<Node>(), PatchParams::default());
            self.cluster.call(nodes.patch(&node.name, &options, &Patch::Merge(cordon)))?;
        }
        thread::sleep(SETTLING);
        let on_it = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
        let pods = self.cluster.call(self.cluster.all::<Pod>().list(&on_it))?;
        Ok(!pods.into_iter().any(|pod| node.is_kept_by(&SeenPod::new(pod, &self.config))))
    }

    pub(super) fn release(&self, id: NodeId) -> Result<(), EngineError> {
        let mut state = self.state.locked();
        state.nodes.remove(&id);
        state.released.insert(id, Released { at: Instant::now(), deleted: None });
        state.steering.remove(&id);
        state.attempts.stop_on(id, |handle| handle.stop_as(Outcome::Lost));
        drop(state);
        let Some(node) = self.seen_node(id)? else { return Ok(()) };
        match self.cluster.runtime.block_on(self.deletion(&node)) {
            Err(error) if error.code != CallError::NOT_FOUND => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn deletion(
        &self,
        node: &SeenNode,
    ) -> impl Future<Output = Result<(), CallError>> + Send + use<> {
        let (nodes, name) = (self.cluster.all::<Node>(), node.name.clone());
        let same = Preconditions { uid: Some(node.uid.clone()), resource_version: None };
        let options = DeleteParams::default().preconditions(same);
        async move { with_default_timeout(nodes.delete(&name, &options)).await.map(drop) }
    }

    /// Whether the Node is ready. If it is not, there is no use in waiting for its agent.
    pub(super) fn is_ready(&self, node: NodeId) -> bool {
        self.snapshot.locked().node(node).is_some_and(|node| node.unready_since.is_none())
    }

    /// Waits briefly for the watch, which needs a moment after the server starts.
    pub(super) fn seen_node(&self, id: NodeId) -> Result<Option<SeenNode>, EngineError> {
        let deadline = Instant::now() + 2 * SETTLING;
        loop {
            let snapshot = self.snapshot.locked();
            if snapshot.nodes.is_fresh {
                return Ok(snapshot.node(id).cloned());
            }
            drop(snapshot);
            if Instant::now() > deadline {
                return Err(EngineError("the cluster's nodes cannot be watched".to_owned()));
            }
            thread::sleep(POLL);
        }
    }
}
