mod properties;
mod texts;

use crate::{
    catalog::{Catalog, Class, NodeType},
    plan::{NodeCount, Planner, Policy, Selector},
    task::Request,
    units::{Arch, Bytes, Dollars, Gpus, Millicores},
};

/// One or two types of every kind that an explanation treats differently.
fn catalog() -> Catalog {
    let plain = |name: &str, cpus, gib, price: &str| {
        NodeType::new(name, Millicores::cpus(cpus), Bytes::gib(gib), price.parse().unwrap())
    };
    let with_gpus = |count, model: &str, rest| NodeType {
        gpus: Gpus::whole(count),
        gpu_model: Some(model.to_owned()),
        ..rest
    };
    Catalog::new(vec![
        NodeType { burstable: true, ..plain("t2.medium", 2, 4, "0.0464") },
        NodeType { price_spot: Some(Dollars::new(40_000)), ..plain("m5.large", 2, 8, "0.096") },
        NodeType { local_disk: Bytes::gib(256), ..plain("m5d.4xlarge", 16, 64, "0.904") },
        NodeType { class: Class::PreviousGeneration, ..plain("m4.4xlarge", 16, 64, "0.8") },
        plain("c5.18xlarge", 72, 144, "3.06"),
        plain("r5.8xlarge", 32, 256, "2.016"),
        NodeType { class: Class::Metal, ..plain("m5.metal", 96, 384, "4.608") },
        NodeType { arch: Arch::Arm64, ..plain("r6g.16xlarge", 64, 512, "3.2256") },
        with_gpus(1, "T4", plain("g4dn.xlarge", 4, 16, "0.526")),
        with_gpus(4, "A10G", plain("g5.12xlarge", 48, 192, "5.672")),
    ])
}

fn planner(policy: &Policy) -> Planner {
    Planner::new(&catalog(), policy).unwrap()
}

fn request(cpus: u64, memory: &str, disk: &str) -> Request {
    Request::new(Millicores::cpus(cpus), memory.parse().unwrap(), disk.parse().unwrap())
}

fn selectors(names: &str) -> Vec<Selector> {
    names.split(',').map(|name| name.parse().unwrap()).collect()
}

fn only(names: &str) -> Policy {
    Policy { node_types: selectors(names), ..Policy::default() }
}

fn at_most(max: u64, name: &str) -> NodeCount {
    NodeCount::new(name.parse().unwrap(), 0, Some(max))
}
