//! How tasks share a node's cpus and disks when together they want more than there is.
//!
//! The shares are max-min fair: a task that wants less than its share gets all that it wants. Cpus
//! go by the tasks' reservations, as a cgroup's weights do, and a disk in equal parts.

use std::iter::Sum;

use crate::{
    catalog::{NodeType, VolumeType},
    units::{Bytes, Millicores, Throughput},
};

/// Sums of fractions are not exact, and a node that is exactly full slows nothing.
const TOLERANCE: f64 = 1e-9;

/// What a task uses while nothing slows it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub cpus: f64,
    pub cpu_weight: f64,
    pub bytes_per_second: f64,
}

/// What all the tasks on a node share.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub cpus: Millicores,
    /// The limit over all of the node's volumes, if it is known.
    pub volumes: Option<Throughput>,
}

/// What the tasks on one scratch share, with its limit if that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disk {
    Local(Option<Throughput>),
    Volumes(Option<Throughput>),
}

/// How fast a task runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pace {
    /// Its progress in a second, in seconds of its time alone. It is above 0 and at most 1.
    pub rate: f64,
    pub bottleneck: Option<Bottleneck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bottleneck {
    Cpus,
    Disk,
}

/// A task, with the pace that the resources shared out so far allow it.
struct Claim {
    demand: Demand,
    is_on_volumes: bool,
    pace: Pace,
}

impl Pace {
    pub(super) const FULL: Self = Self { rate: 1.0, bottleneck: None };
}

impl Sum for Demand {
    fn sum<I: Iterator<Item = Self>>(demands: I) -> Self {
        demands.fold(Self::default(), |sum, demand| Self {
            cpus: sum.cpus + demand.cpus,
            cpu_weight: sum.cpu_weight + demand.cpu_weight,
            bytes_per_second: sum.bytes_per_second + demand.bytes_per_second,
        })
    }
}

impl Disk {
    pub(super) fn local(node_type: &NodeType) -> Self {
        Self::Local(node_type.local_disk_throughput)
    }

    /// Each volume is given by its size and what is provisioned for it. Tasks with no volume write
    /// to the boot disk, whose own limit is not known.
    pub(super) fn of_volumes(
        volume_type: &VolumeType,
        volumes: impl IntoIterator<Item = (Bytes, Option<Throughput>)>,
    ) -> Self {
        let each = volumes.into_iter().map(|(size, asked)| volume_type.throughput(size, asked));
        Self::Volumes(each.sum::<Option<Throughput>>().filter(|&all| all > Throughput::ZERO))
    }

    fn is_volumes(self) -> bool {
        matches!(self, Self::Volumes(_))
    }

    fn bytes_per_second(self) -> f64 {
        let (Self::Local(limit) | Self::Volumes(limit)) = self;
        bytes_per_second(limit)
    }
}

impl Capacity {
    pub(super) fn new(node_type: &NodeType, cpus: Millicores) -> Self {
        Self { cpus, volumes: node_type.disk_throughput }
    }

    /// Whether every task runs at its full pace, given the whole demand on each disk.
    pub(super) fn covers(self, disks: impl Iterator<Item = (Disk, Demand)>) -> bool {
        let (mut cpus, mut on_volumes) = (0.0, 0.0);
        for (disk, demand) in disks {
            if !is_within(demand.bytes_per_second, disk.bytes_per_second()) {
                return false;
            }
            cpus += demand.cpus;
            on_volumes += if disk.is_volumes() { demand.bytes_per_second } else { 0.0 };
        }
        is_within(cpus, self.cpus.as_cpus())
            && is_within(on_volumes, bytes_per_second(self.volumes))
    }

    /// The pace of each task, in the order given. The disks are shared out first, so the cpus that
    /// a task cannot use while it waits for its disk go to its neighbours.
    pub(super) fn share<Tasks: IntoIterator<Item = Demand>>(
        self,
        disks: impl IntoIterator<Item = (Disk, Tasks)>,
    ) -> impl Iterator<Item = Pace> {
        let mut claims = Vec::new();
        for (disk, demands) in disks {
            let (first, is_on_volumes) = (claims.len(), disk.is_volumes());
            let claim = |demand| Claim { demand, is_on_volumes, pace: Pace::FULL };
            claims.extend(demands.into_iter().map(claim));
            divide(disk.bytes_per_second(), Bottleneck::Disk, claims[first..].iter_mut());
        }
        let on_volumes = claims.iter_mut().filter(|claim| claim.is_on_volumes);
        divide(bytes_per_second(self.volumes), Bottleneck::Disk, on_volumes);
        divide(self.cpus.as_cpus(), Bottleneck::Cpus, claims.iter_mut());
        claims.into_iter().map(|claim| claim.pace)
    }
}

fn bytes_per_second(limit: Option<Throughput>) -> f64 {
    limit.map_or(f64::INFINITY, Throughput::bytes_per_second)
}

fn is_within(wanted: f64, supply: f64) -> bool {
    wanted <= supply * (1.0 + TOLERANCE)
}

/// Slows the claims that want more than their share of `supply`.
fn divide<'a>(mut supply: f64, resource: Bottleneck, claims: impl Iterator<Item = &'a mut Claim>) {
    let measure = |claim: &'a mut Claim| {
        let (wanted, weight) = match resource {
            Bottleneck::Cpus => (claim.demand.cpus, claim.demand.cpu_weight),
            Bottleneck::Disk => (claim.demand.bytes_per_second, 1.0),
        };
        (wanted > 0.0).then_some((wanted * claim.pace.rate, weight, &mut claim.pace))
    };
    let mut claims: Vec<_> = claims.filter_map(measure).collect();
    if is_within(claims.iter().map(|claim| claim.0).sum(), supply) {
        return;
    }
    claims.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let mut weights: f64 = claims.iter().map(|claim| claim.1).sum();
    for (wanted, weight, pace) in claims {
        let share = supply * weight / weights;
        if is_within(wanted, share) {
            (supply, weights) = (supply - wanted, weights - weight);
        } else {
            *pace = Pace { rate: pace.rate * share / wanted, bottleneck: Some(resource) };
        }
    }
}
