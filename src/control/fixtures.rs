//! A small catalog and requests for the parts' tests.

use std::time::Duration;

use crate::{
    catalog::{Catalog, NodeType},
    plan::{Planner, Policy},
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

pub(super) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Two sizes of one family. The larger is cheaper for each cpu.
pub(super) fn catalog() -> Catalog {
    let node_type = |name, cpus, cents: u64| {
        NodeType::new(
            name,
            Millicores::cpus(cpus),
            Bytes::gib(4 * cpus),
            Dollars::new(cents * 10_000),
        )
    };
    Catalog::new(vec![node_type("m.small", 2, 10), node_type("m.large", 8, 20)])
}

pub(super) fn planner() -> Planner {
    Planner::new(&catalog(), &Policy::default()).unwrap()
}

pub(super) fn request(cpus: u64) -> Request {
    Request::new(Millicores::cpus(cpus), Bytes::gib(1), Bytes::ZERO)
}
