//! A node from its launch until its Node is deleted.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use serde_json::json;

use super::{
    Books, Shared,
    cluster::{CallError, in_time},
    picture::{Picture, SeenNode},
    pod::SeenPod,
};
use crate::{
    catalog::EngineKind,
    engine::EngineError,
    host::Locked,
    model::{Fact, Launch, NodeId, Outcome, Usable},
    protocol::Contact,
    units::Gpus,
};

/// For a pod that the scheduler had chosen the node for, just before it was cordoned, to be bound.
const SETTLING: Duration = Duration::from_secs(2);
/// Kubernetes gives up on a silent node's pods after as long.
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
const CLEARING_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Admitted {
    estimate: Usable,
    gpus: Gpus,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Or picked up after a restart, and not yet seen to take pods.
    Booting,
    Joined,
    Unusable,
}

impl Shared {
    pub(super) fn admit(self: &Arc<Self>, launch: &Launch) -> Result<(), EngineError> {
        let Launch { node, scratch, ref node_type, .. } = *launch;
        let catalog = &self.terms.setup.catalog;
        let found = catalog.node_type(node_type);
        let found = found.ok_or_else(|| EngineError(format!("the catalog has no {node_type}")))?;
        let estimate = catalog.usable(found, EngineKind::Kubernetes);
        let admitted = Admitted { estimate, gpus: found.gpus, phase: Phase::Booting };
        self.books.locked().nodes.insert(node, admitted);
        // The boot script waits for this before it starts the kubelet, which would not see swap.
        self.in_background(move |shared| {
            if let Err(error) = shared.agent.set_up_node(node, scratch, None)
                && shared
                    .books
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

    pub(super) fn tend_nodes(&self, picture: &Picture, books: &mut Books) {
        let seen = picture.nodes_by_id();
        for (&node, admitted) in &mut books.nodes {
            let seen = seen.get(&node).copied();
            let is_failing =
                seen.is_some_and(|it| it.turns_pods_away() || it.unready_for() > LONGEST_SILENCE);
            // A node that is booting has no agent to be heard yet.
            let contact = Some(admitted.phase).filter(|&phase| phase != Phase::Booting);
            let contact = contact.map_or(Contact::Kept, |_| self.agent.contact(node));
            if contact == Contact::LostWhileHolding {
                let on_it = books.running.values().filter(|it| it.node == node);
                on_it.for_each(|running| running.end_as(Outcome::Lost));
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
                let (cpus, memory) = picture.room(seen, &self.terms);
                (self.report)(Fact::Joined {
                    node,
                    usable: Usable { cpus, memory, ..admitted.estimate },
                });
            }
        }
        books.nodes.retain(|id, it| it.phase != Phase::Unusable || seen.contains_key(id));
        // Nobody releases a machine that the cloud took back, or one that joined as it was deleted.
        if books.cleared_at.is_none_or(|at| at.elapsed() > CLEARING_INTERVAL) {
            books.cleared_at = Some(Instant::now());
            for node in picture.dead_nodes(LONGEST_SILENCE) {
                self.cluster.runtime.spawn(self.deletion(node));
            }
        }
    }

    /// Says whether it is empty, by a listing that is newer than the cordon.
    pub(super) fn cordon_and_look(&self, id: NodeId) -> Result<bool, EngineError> {
        let Some(node) = self.seen_node(id)? else { return Ok(true) };
        if !node.is_cordoned {
            let cordon = json!({"metadata": {"uid": node.uid}, "spec": {"unschedulable": true}});
            let (nodes, options) = (self.cluster.all::<Node>(), PatchParams::default());
            self.cluster.call(nodes.patch(&node.name, &options, &Patch::Merge(cordon)))?;
        }
        thread::sleep(SETTLING);
        let on_it = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
        let pods = self.cluster.call(self.cluster.all::<Pod>().list(&on_it))?;
        Ok(!pods.into_iter().any(|pod| node.is_kept_by(&SeenPod::new(pod, &self.terms))))
    }

    pub(super) fn release(&self, id: NodeId) -> Result<(), EngineError> {
        let mut books = self.books.locked();
        books.nodes.remove(&id);
        books.steering.remove(&id);
        books.running.values().filter(|it| it.node == id).for_each(|it| it.end_as(Outcome::Lost));
        drop(books);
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
        async move { in_time(nodes.delete(&name, &options)).await.map(drop) }
    }

    /// The agent of a node that is not would be waited for in vain.
    pub(super) fn is_ready(&self, node: NodeId) -> bool {
        self.picture.locked().node(node).is_some_and(|node| node.unready_since.is_none())
    }

    /// Just after a start, the watch needs a moment.
    pub(super) fn seen_node(&self, id: NodeId) -> Result<Option<SeenNode>, EngineError> {
        let deadline = Instant::now() + 2 * SETTLING;
        loop {
            let picture = self.picture.locked();
            if picture.nodes.is_fresh {
                return Ok(picture.node(id).cloned());
            }
            drop(picture);
            if Instant::now() > deadline {
                return Err(EngineError("the cluster's nodes cannot be watched".to_owned()));
            }
            thread::sleep(super::ROUND);
        }
    }
}
