//! The figures of tasks, nodes and money, which are read afresh for each scrape.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        info::Info,
    },
    registry::Registry,
};
use strum::VariantNames;

use crate::{
    model::{EventKind, Preemption},
    protocol::admin::{Buying, Node, Overview},
    server::{ApiError, admin},
    service::Service,
    units::Bytes,
};

pub(super) type Labels<const N: usize> = [(&'static str, String); N];
type Counts<const N: usize> = Family<Labels<N>, Gauge<u64, AtomicU64>>;

pub(super) fn read(service: &Service) -> Result<Registry, ApiError> {
    let (overview, nodes) = (admin::read_overview(service)?, admin::fleet(service).nodes);
    let mut registry = Registry::with_prefix("snugfit");
    registry.register("build", "The version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    registry.register("tasks", "Tasks by TES state", tasks_by_state(&overview));
    registry.register("nodes", "Nodes by type, market and state", nodes_by_offer(&nodes));
    let history = service.store().history();
    let events = counters("kind", EventKind::VARIANTS, &history.count_events()?);
    registry.register("events", "What has happened, by kind", events);
    let restarts = counters("cause", Preemption::VARIANTS, &history.count_preemptions()?);
    registry.register("task_restarts", "Attempts that were stopped to start again", restarts);
    let cost = ConstCounter::new(overview.cost.0.as_f64());
    registry.register("cost_dollars", "All that was spent", cost);
    let longest_wait = ("longest_wait_seconds", "Age of the oldest waiting task", age(service));
    for (name, help, value) in gauges(&overview, &nodes).chain([longest_wait]) {
        registry.register(name, help, ConstGauge::new(value));
    }
    Ok(registry)
}

/// Each gauge's name, description and value. A limit that is not set has no gauge.
fn gauges(
    overview: &Overview,
    nodes: &[Node],
) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
    let Overview { usable, reserved, .. } = overview;
    let bytes = |size: Bytes| size.get() as f64;
    let in_all = |size: fn(&Node) -> Bytes| bytes(nodes.iter().map(size).sum());
    let switch = |is_on: bool| f64::from(u8::from(is_on));
    let always = [
        (
            "waiting_tasks",
            "Tasks that have not ended and do not run",
            overview.waiting_tasks as f64,
        ),
        ("running_tasks", "Tasks that run on a node", overview.running_tasks as f64),
        ("volumes", "Volumes that may exist", overview.volumes as f64),
        ("usable_cpus", "Cpus that nodes have for tasks", usable.cpus),
        ("reserved_cpus", "Cpus that tasks have taken", reserved.cpus),
        ("usable_gpus", "GPUs that nodes have for tasks", usable.gpus),
        ("reserved_gpus", "GPUs that tasks have taken", reserved.gpus),
        ("usable_memory_bytes", "Memory that nodes have for tasks", bytes(usable.memory_bytes)),
        ("reserved_memory_bytes", "Memory that tasks have taken", bytes(reserved.memory_bytes)),
        ("scratch_bytes", "Usable scratch on all nodes", in_all(|node| node.scratch_bytes)),
        ("swap_bytes", "Swap on all nodes", in_all(|node| node.swap_bytes)),
        ("hourly_cost_dollars", "An hour of the present fleet", overview.hourly_cost.0.as_f64()),
        ("buying", "0 after pause or down", switch(overview.buying == Buying::On)),
        ("stalled", "1 while the state cannot be written", switch(overview.stall.is_some())),
        ("dry_run", "1 if nodes and bills are only imagined", switch(overview.dry_run)),
    ];
    let (most_nodes, most_cost) = (overview.max_nodes, overview.max_hourly_cost);
    let limits = [
        most_nodes.map(|most| ("node_limit", "The setting limits.nodes", most as f64)),
        most_cost.map(|most| {
            ("hourly_cost_limit_dollars", "The setting limits.hourly_cost", most.0.as_f64())
        }),
    ];
    always.into_iter().chain(limits.into_iter().flatten())
}

fn tasks_by_state(overview: &Overview) -> Counts<1> {
    let counts = Counts::default();
    for (state, &count) in &overview.tasks {
        counts.get_or_create(&[("state", <&str>::from(state).to_owned())]).set(count);
    }
    counts
}

fn nodes_by_offer(nodes: &[Node]) -> Counts<3> {
    let counts = Counts::default();
    for Node { node_type, market, state, .. } in nodes {
        let (market, state) = (market.to_string(), state.to_string());
        let labels = [("type", node_type.clone()), ("market", market), ("state", state)];
        counts.get_or_create(&labels).inc();
    }
    counts
}

/// Every value is there from the start, since a rate misses the first step of a new series.
fn counters(
    label: &'static str,
    values: &[&str],
    stored: &BTreeMap<String, u64>,
) -> Family<Labels<1>, Counter> {
    let counts = Family::<Labels<1>, Counter>::default();
    for &value in values {
        let count = stored.get(value).copied().unwrap_or(0);
        counts.get_or_create(&[(label, value.to_owned())]).inc_by(count);
    }
    counts
}

/// The age, in seconds, of the task that has waited longest.
fn age(service: &Service) -> f64 {
    let (waits, now) = service.inspect(|state, now| (state.waits(), now));
    let oldest = waits.iter().flat_map(|wait| wait.first.iter().flatten()).map(|&(at, _)| at).min();
    now.saturating_sub(oldest.unwrap_or(now)).as_secs_f64()
}
