//! Learning how large node types really are, and planning again what then no longer fits.

use super::placement::requeue;
use crate::{
    control::{history::smaller, state::State},
    model::{EventKind, NodeId, Overhead, Usable},
    plan::{NodeDisk, OfferId, Room},
    task::Request,
};

pub(super) fn on_overhead(state: &mut State, overhead: Overhead) {
    if state.history.set_overhead(overhead) {
        state.market.reset_sizes(state.history.capacities());
        resize_booting_nodes(state);
    }
}

pub(super) fn learn(state: &mut State, id: OfferId, measured: Usable) {
    let offer = state.market.offer(id);
    let (name, believed) = (&offer.node_type.name, offer.usable);
    let least = state.history.note_capacity(name, measured);
    if smaller(least, believed) != believed {
        let message = format!(
            "{name} offers {} cpus and {} of memory, not the {} and {} expected; \
             planning with that from now on",
            least.cpus, least.memory, believed.cpus, believed.memory
        );
        state.effects.report(EventKind::CapacityLearned, None, None, message);
    }
    if state.market.set_measured_size(id, least) {
        resize_booting_nodes(state);
    }
}

fn resize_booting_nodes(state: &mut State) {
    let booting = state.fleet.nodes().filter(|node| node.is_booting());
    let sizes = booting.map(|node| (node.launch.node, state.market.offer(node.offer).usable));
    for (id, usable) in sizes.collect::<Vec<_>>() {
        resize_node(state, id, usable);
    }
}

/// Gives a node that has started nothing its true size, and requeues the tasks that no longer fit.
pub(super) fn resize_node(state: &mut State, id: NodeId, usable: Usable) {
    let Some(node) = state.fleet.node(id).filter(|node| node.usable != usable) else { return };
    let planner = state.market.planner();
    let mut offer = planner.offer(node.offer).clone();
    offer.usable = usable;
    let room = planner.room(&offer, node.disk);
    let scratch = if node.disk == NodeDisk::Local { room.scratch } else { node.room.scratch };
    let room = Room { scratch, ..room };
    let (mut free, mut misfits) = (room, Vec::new());
    for &task in &node.tasks {
        let Some(placement) = state.tasks.placement(task) else { continue };
        // A task's own volume is settled already, so only its part of the shared scratch counts.
        let mut request =
            Request { disk: placement.takes.scratch, ..state.tasks[task].request.clone() };
        request.cpus = request.cpus.min(placement.takes.cpus);
        request.memory = request.memory.min(placement.takes.memory);
        let allocation =
            planner.allocate(&offer, NodeDisk::Fixed, &Room { attachments: 0, ..free }, &request);
        let takes = allocation.map_or_else(Room::default, |allocation| allocation.takes);
        free = free.less(&takes, 1);
        state.tasks.set_takes(task, takes);
        misfits.extend(allocation.is_none().then_some(task));
    }
    state.fleet.resize(id, usable, room, free);
    for task in misfits {
        state.tasks.note_failed_placement(task, &format!("{id} proved too small").into());
        requeue(state, task);
    }
}
