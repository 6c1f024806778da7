//! What the hypervisor, the kernel and each engine keep of a node.
//!
//! An estimate that is too high launches nodes that run nothing, and one that is too low buys twice
//! the machine. So each loss has a term of its own, which grows as its cause does.

use super::{Class, EngineKind, NodeType, Provider, engine::NodeOverhead};
use crate::units::{Bytes, Gpus, Millicores};

/// Linux describes each 4 KiB page in 64 bytes.
const PAGE_DESCRIPTORS: Share = Share(156);
/// The most that the hypervisor and firmware withhold. Some withhold almost nothing.
const HYPERVISOR: Share = Share(225);
/// Hosts that pass a GPU or another chip through to the guest withhold up to this much more.
const PASS_THROUGH: Share = Share(215);
/// The kernel's code, its first tables and the firmware's.
const KERNEL: Bytes = Bytes::mib(96);
/// Buffers for devices that cannot address all memory. Linux sets them aside on all but the
/// smallest machines.
const BOUNCE_BUFFERS: Bytes = Bytes::mib(64);

/// Init, the log, time and login services, and snugfit's agent.
const SYSTEM: Bytes = Bytes::mib(192);
/// The kubelet evicts pods when less than this is free.
const EVICTION_MARGIN: Bytes = Bytes::mib(100);
/// What the pods that run on every node ask for: networking, the proxy and snugfit's agent.
const DAEMON_SETS: Reserved = Reserved { cpus: Millicores::new(150), memory: Bytes::mib(128) };

/// Hundredths of a percent.
#[derive(Clone, Copy)]
struct Share(u64);

impl Share {
    fn of(self, amount: u64) -> u64 {
        amount / 10_000 * self.0 + (amount % 10_000 * self.0).div_ceil(10_000)
    }

    fn of_memory(self, memory: Bytes) -> Bytes {
        Bytes::new(self.of(memory.get()))
    }
}

/// The memory that Linux is expected to report as its total, in whole MiB.
pub(super) fn total_memory(node_type: &NodeType) -> Bytes {
    let advertised = node_type.memory;
    let passes_through = node_type.gpus > Gpus::ZERO || node_type.class == Class::Accelerator;
    let shares =
        PAGE_DESCRIPTORS.0 + HYPERVISOR.0 + if passes_through { PASS_THROUGH.0 } else { 0 };
    let bounce_buffers = match node_type.class {
        // With encrypted memory all I/O passes through the buffers, so Linux enlarges them.
        Class::Confidential => {
            Share(600).of_memory(advertised).clamp(BOUNCE_BUFFERS, Bytes::gib(1))
        }
        _ if advertised > Bytes::gib(1) => BOUNCE_BUFFERS,
        _ => Bytes::ZERO,
    };
    let lost = Share(shares).of_memory(advertised) + KERNEL + bounce_buffers;
    advertised - lost.round_up_to(Bytes::mib(1))
}

/// What an engine keeps of the total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reserved {
    pub cpus: Millicores,
    pub memory: Bytes,
}

pub(super) fn reserved(
    node_type: &NodeType,
    engine: EngineKind,
    provider: Option<Provider>,
) -> Reserved {
    // Small machines run leaner images, with smaller caches.
    let system = SYSTEM.min(Share(1250).of_memory(node_type.memory));
    let (cpus, memory) = match engine.capabilities().node_overhead {
        NodeOverhead::Daemons(daemons) => (Millicores::ZERO, system + daemons),
        NodeOverhead::Kubelet => {
            // A user's own catalog is taken to be on AWS, as it is for volumes.
            let kubelet = kubelet(node_type, provider.unwrap_or(Provider::Aws));
            (kubelet.cpus + DAEMON_SETS.cpus, kubelet.memory + DAEMON_SETS.memory)
        }
    };
    Reserved { cpus, memory: memory.round_up_to(Bytes::mib(1)) }
}

/// The gap between a node's capacity and its allocatable on EKS, GKE or AKS, by their defaults.
pub(super) fn kubelet(node_type: &NodeType, provider: Provider) -> Reserved {
    let NodeType { cpus, memory, .. } = *node_type;
    let by_cores = || {
        let brackets = [(1000, 600), (1000, 100), (2000, 50), (u64::MAX, 25)];
        Millicores::new(by_brackets(cpus.get(), &brackets))
    };
    let (cpus, memory) = match provider {
        Provider::Aws => (by_cores(), Bytes::mib(255 + 11 * eks_max_pods(node_type))),
        // E2's shared cores show as two cpus, of which GKE keeps one more.
        Provider::Gcp if node_type.burstable && cpus > Millicores::cpus(1) => {
            (Millicores::new(1060), gke_memory(memory))
        }
        Provider::Gcp => (by_cores(), gke_memory(memory)),
        Provider::Azure => (aks_cpus(cpus), aks_memory(memory)),
    };
    Reserved { cpus, memory: memory + EVICTION_MARGIN }
}

/// A sum over progressive brackets. Each bracket has a width, and a rate in hundredths of a percent.
fn by_brackets(mut amount: u64, brackets: &[(u64, u64)]) -> u64 {
    let mut sum = 0;
    for &(width, rate) in brackets {
        let within = amount.min(width);
        sum += Share(rate).of(within);
        amount -= within;
    }
    sum
}

/// Each pod has an address on one of the node's network interfaces, whose number depends on its size.
fn eks_max_pods(node_type: &NodeType) -> u64 {
    let generation = node_type.name.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    // From Intel's eighth generation on, each interface has about twice the addresses.
    let by_age = |older, newer| {
        if generation.starts_with("8i") || generation.starts_with('9') { newer } else { older }
    };
    match (node_type.cpus.get() / 1000, node_type.memory.get() >> 30) {
        (_, ..=1) if node_type.burstable => 4,
        (_, 2) if node_type.burstable => 11,
        (_, 3..=4) if node_type.burstable => 17,
        (_, 5..=8) if node_type.burstable => 35,
        (..=1, _) => 8,
        (2, _) => by_age(29, 59),
        (3..=12, _) => by_age(58, 118),
        (13..=24, _) => by_age(234, 394),
        (25..=32, _) => by_age(234, 492),
        (33..=48, _) => by_age(234, 590),
        (49..=128, _) => by_age(737, 1010),
        _ => by_age(737, 1514),
    }
}

fn gke_memory(memory: Bytes) -> Bytes {
    const GIB: u64 = Bytes::gib(1).get();
    let brackets =
        [(4 * GIB, 2500), (4 * GIB, 2000), (8 * GIB, 1000), (112 * GIB, 600), (u64::MAX, 200)];
    Bytes::new(by_brackets(memory.get(), &brackets)).max(Bytes::mib(255))
}

/// 20 MB for each of the 250 pods that a node may run by default, and 50 MB; at most a quarter.
fn aks_memory(memory: Bytes) -> Bytes {
    Bytes::mib(20 * 250 + 50).min(Share(2500).of_memory(memory))
}

fn aks_cpus(cpus: Millicores) -> Millicores {
    let brackets = [(1000, 600), (1000, 400), (2000, 200), (u64::MAX, 100)];
    Millicores::new(by_brackets(cpus.get(), &brackets))
}
