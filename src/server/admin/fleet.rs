//! The fleet as a whole, and its nodes.

use axum::{Json, extract::State};

use super::{Reply, TAG, dates};
use crate::{
    control::NodeView,
    plan::Room,
    protocol::admin::{Fleet, Money, Node, Overview, Resources},
    server::{ApiError, App},
    service::Service,
    store::Store,
};

/// Counts tasks and nodes, and says what is being spent
#[utoipa::path(get, path = "/api/v1/overview", tag = TAG, responses((status = OK, body = Overview)))]
pub(super) async fn overview(State(app): State<App>) -> Reply<Overview> {
    app.blocking(read_overview).await.map(Json)
}

pub(in crate::server) fn read_overview(service: &Service) -> Result<Overview, ApiError> {
    let (now, totals, (room, free), bills, hourly_cost, buying) = service.inspect(|state, now| {
        let (bills, buying) = (state.open_bills(now), state.present_buying());
        (now, state.totals(), state.rooms(), bills, state.hourly_cost(), buying)
    });
    // A node may have moved to the store since its bill was read, and must not count twice.
    let counted: Vec<_> = bills.iter().map(|bill| bill.id).collect();
    let settled = service.store().bills().settled_cost(&counted)?;
    let settings = service.settings();
    Ok(Overview {
        now: dates::of_open(now, service.store()),
        buying,
        stall: service.store_failure(),
        dry_run: service.is_dry_run(),
        catalog: settings.catalog.origin(),
        free: settings.catalog.is_this_machine(),
        tasks: service.store().tasks().count_by_state()?,
        hidden_failures: service.store().tasks().count_hidden_failures()?,
        running_tasks: totals.running as u64,
        waiting_tasks: totals.waiting as u64,
        cluster_jobs: totals.cluster_jobs as u64,
        nodes: totals.nodes as u64,
        volumes: totals.volumes as u64,
        usable: resources(room),
        reserved: resources(room.less(&free, 1)),
        hourly_cost: Money(hourly_cost),
        cost: Money(settled + bills.iter().map(|bill| bill.machine_cost + bill.disk_cost).sum()),
        max_nodes: settings.policy.max_nodes,
        max_hourly_cost: settings.policy.max_hourly_cost.map(Money),
    })
}

/// Lists the nodes, with their load and cost
#[utoipa::path(get, path = "/api/v1/nodes", tag = TAG, responses((status = OK, body = Fleet)))]
pub(super) async fn nodes(State(app): State<App>) -> Reply<Fleet> {
    app.blocking(|service| Ok(fleet(service))).await.map(Json)
}

pub(in crate::server) fn fleet(service: &Service) -> Fleet {
    let (now, views, hourly_cost, buying) = service.inspect(|state, now| {
        (now, state.node_views(now), state.hourly_cost(), state.present_buying())
    });
    Fleet {
        now: dates::of_open(now, service.store()),
        buying,
        dry_run: service.is_dry_run(),
        hourly_cost: Money(hourly_cost),
        nodes: views.into_iter().map(|view| describe(view, service.store())).collect(),
    }
}

fn describe(view: NodeView, store: &Store) -> Node {
    let NodeView { summary, room, free, .. } = view;
    Node {
        id: summary.id.to_string(),
        node_type: summary.node_type,
        market: summary.market,
        zone: view.zone,
        state: view.state,
        tasks: view.tasks as u64,
        usable: resources(room),
        reserved: resources(room.less(&free, 1)),
        scratch_bytes: view.scratch,
        swap_bytes: view.swap,
        volumes: view.volumes as u64,
        troubles: view.growth_failures,
        hourly_cost: Money(view.hourly_cost),
        cost: Money(summary.machine_cost + summary.disk_cost),
        launched_at: dates::of_open(summary.launched_at, store),
        ready_at: summary.ready_at.map(|at| dates::of_open(at, store)),
    }
}

fn resources(room: Room) -> Resources {
    Resources { cpus: room.cpus.as_cpus(), memory_bytes: room.memory, gpus: room.gpus.as_f64() }
}
