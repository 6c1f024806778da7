//! Watching the cluster, and acting on what the watches show.

use std::{collections::BTreeMap, io, sync::Arc, thread, time::Instant};

use kube::runtime::watcher;

use super::{
    cluster::{POLL, Updater, watch},
    handle::{Observation, OwnPod},
    objects::{DaemonSet, Node, Pod},
    pod::SeenPod,
    progress::progress,
    shared::{Shared, State},
    snapshot::{ClusterSnapshot, SeenNode, Watched, template},
};
use crate::host::Locked;

/// Starts the watches, and the thread that acts on them.
pub(super) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    watch_all(shared);
    let weak = Arc::downgrade(shared);
    let poll = move || {
        while let Some(shared) = weak.upgrade() {
            reconcile(&shared);
            thread::sleep(POLL);
        }
    };
    thread::Builder::new().spawn(poll).map(drop)
}

fn watch_all(shared: &Arc<Shared>) {
    let Shared { cluster, config, .. } = &**shared;
    let (all, for_pods) = (watcher::Config::default(), Arc::clone(shared));
    let own = all.clone().labels(&config.own_selector());
    let convert = move |pod: Pod, _: Option<&SeenPod>| SeenPod::new(pod, &for_pods.config);
    let pods = updater(shared, |it| &mut it.pods);
    cluster.runtime.spawn(watch(cluster.all(), all.clone(), convert, pods));
    let nodes = updater(shared, |it| &mut it.nodes);
    cluster.runtime.spawn(watch(cluster.all::<Node>(), own, SeenNode::new, nodes));
    let daemon_sets = updater(shared, |it| &mut it.daemon_sets);
    cluster.runtime.spawn(watch(cluster.all::<DaemonSet>(), all, template, daemon_sets));
}

fn updater<T: 'static>(
    shared: &Arc<Shared>,
    part: fn(&mut ClusterSnapshot) -> &mut Watched<T>,
) -> impl Updater<T> + Send + use<T> {
    let shared = Arc::clone(shared);
    move |change: &mut dyn FnMut(&mut Watched<T>)| change(part(&mut shared.snapshot.locked()))
}

fn reconcile(shared: &Arc<Shared>) {
    let snapshot = shared.snapshot.locked();
    if snapshot.is_fresh() {
        let mut state = shared.state.locked();
        shared.reconcile_nodes(&snapshot, &mut state);
        shared.delete_stale_nodes(&snapshot, &mut state);
        shared.reconcile_steering(&snapshot, &mut state);
        shared.post_due_events(&snapshot);
        update_handles(&snapshot, &state);
    }
}

/// Gives each active attempt a new observation of its pod.
fn update_handles(snapshot: &ClusterSnapshot, state: &State) {
    if state.attempts.active().next().is_none() {
        return;
    }
    let (pods, nodes): (BTreeMap<_, _>, _) =
        (snapshot.own_pods().collect(), snapshot.nodes_by_id());
    for (_, node, handle) in state.attempts.active() {
        let node = nodes.get(&node);
        let pod = pods.get(handle.job()).map(|pod| OwnPod {
            name: pod.name.clone(),
            uid: pod.uid.to_string(),
            progress: progress(pod),
            is_alive: node.is_some_and(|node| node.hosts(pod)),
        });
        handle.update(Observation {
            has_node: node.is_some(),
            node_rejects_pods: node.is_some_and(|node| node.rejects_pods()),
            is_scheduler_behind: state.lag.is_behind(Instant::now()),
            pod,
        });
    }
}
