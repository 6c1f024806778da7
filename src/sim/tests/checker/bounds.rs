//! No node has more reserved than it can use, no limit is passed, and nothing exists unrecorded.

use super::{Checker, Violation, require, restarts::reserved_at};
use crate::{
    catalog::NodeType,
    model::{Backing, Market, ScratchSpec, Start, TaskScratch, VolumeSpec},
    plan::NodeCount,
    sim::{
        Run,
        cloud::{Cloud, Machine},
    },
    units::Bytes,
};

/// Scenarios name types plainly, or by a prefix and a star.
pub(super) fn counts_towards(node_type: &str, count: &NodeCount) -> bool {
    let matches = |pattern: &String| {
        pattern.strip_suffix('*').map_or(pattern == node_type, |start| node_type.starts_with(start))
    };
    count.types.patterns.iter().any(matches)
}

pub(super) fn own_volume(start: &Start) -> Option<VolumeSpec> {
    match start.scratch {
        TaskScratch::Own(ScratchSpec { backing: Backing::Volume(volume), .. }) => Some(volume),
        _ => None,
    }
}

pub(super) fn machine_dollars(node_type: &NodeType, market: Market) -> f64 {
    let spot = node_type.price_spot.filter(|_| market == Market::Spot);
    spot.unwrap_or(node_type.price_on_demand).as_f64()
}

/// As gp3: eight cents for a GiB for a month.
pub(super) fn volume_dollars(size: Bytes) -> f64 {
    size.get() as f64 / f64::from(1 << 30) * 0.08 / 730.0
}

/// As gp3: four cents a month for each MiB/s above 125, and half a cent for each of the 4 IOPS that
/// each one above 750 needs.
pub(super) fn throughput_dollars(cloud: &Cloud<'_>) -> f64 {
    let provisioned = cloud.volumes().keys().filter_map(|&id| cloud.throughput_of(id));
    let monthly = |mib: f64| (mib - 125.0) * 0.04 + (mib - 750.0).max(0.0) * 4.0 * 0.005;
    provisioned.map(|it| monthly(it.get() as f64) / 730.0).sum()
}

impl Checker<'_> {
    /// Checks what is true in the cloud and on its nodes, whatever the step believes.
    pub(in crate::sim::tests) fn check_world(&self, run: &Run<'_>) -> Result<(), Violation> {
        let (cloud, policy) = (&run.world.cloud, &self.scenario.policy);
        let ours: Vec<&Machine<'_>> =
            cloud.nodes().values().filter(|m| !self.orphans.contains(&m.launch.node)).collect();
        ours.iter().try_for_each(|machine| self.check_load(run, machine))?;

        require!(
            1,
            policy.max_nodes.is_none_or(|max| ours.len() as u64 <= max),
            "{} nodes are alive",
            ours.len()
        );
        for count in &policy.counts {
            let alive = ours
                .iter()
                .filter(|machine| counts_towards(&machine.node_type.name, count))
                .count();
            require!(
                1,
                count.max.is_none_or(|max| alive as u64 <= max),
                "{alive} nodes are alive under {count:?}"
            );
        }
        let volumes = cloud.volumes().iter().filter(|(id, _)| self.volumes.contains(id));
        let (volume_count, disks) =
            (volumes.clone().count(), volumes.map(|(_, disk)| volume_dollars(disk.size)));
        let machines =
            ours.iter().map(|machine| machine_dollars(machine.node_type, machine.launch.market));
        let dollars = machines.chain(disks).sum::<f64>() + throughput_dollars(cloud);
        require!(
            1,
            policy.max_hourly_cost.is_none_or(|max| dollars <= max.as_f64() + 1e-9),
            "the fleet costs ${dollars}"
        );

        let recorded = run.state.totals();
        require!(4, recorded.nodes >= ours.len(), "{} nodes exist, but {recorded:?}", ours.len());
        require!(
            4,
            recorded.volumes >= volume_count,
            "{volume_count} volumes exist, but {recorded:?}"
        );
        Ok(())
    }

    fn may_follow(&self, start: &Start) -> bool {
        self.scenario.settings.sizing.lowers && !start.request.forbids_restart
    }

    fn check_load(&self, run: &Run<'_>, machine: &Machine<'_>) -> Result<(), Violation> {
        let (node, node_type) = (machine.launch.node, machine.node_type);
        let starts: Vec<&Start> = self.running(run).filter(|start| start.node == node).collect();
        let total =
            |amount: fn(&Start) -> u64| starts.iter().map(|start| amount(start)).sum::<u64>();
        let actual = self.scenario.actual(node_type);
        let shared = match machine.launch.scratch.map(|scratch| scratch.backing) {
            Some(Backing::LocalDisk(_)) => node_type.local_disk,
            Some(Backing::Volume(volume)) => volume.size,
            None => Bytes::ZERO,
        };
        // Only the step knows how it has revised a reservation, and only where it may.
        let can_lower = self.scenario.policy.engine.capabilities().can_lower_running;
        let (mut cpus, mut memory) = (0, 0);
        for start in &starts {
            let at_start = reserved_at(start);
            let present = run.state.reserved_for(start.attempt.task).unwrap_or(at_start);
            let is_spared = at_start.memory == start.request.memory;
            let is_fixed = !can_lower
                || is_spared && at_start.cpus == start.request.cpus && !self.may_follow(start);
            cpus += if is_fixed { at_start.cpus.max(present.cpus) } else { present.cpus }.get();
            memory += if is_fixed || is_spared {
                at_start.memory.max(present.memory)
            } else {
                present.memory
            }
            .get();
        }
        let in_use = run.world.engine.memory_used(node, run.now()).unwrap_or_default();
        let loads = [
            ("cpus", cpus, actual.cpus.get()),
            ("memory", memory, actual.memory.get()),
            // The agent finds a shortage within a millisecond.
            ("memory in use", in_use.get(), actual.memory.get() / 100 * 101),
            ("gpus", total(|start| start.request.gpus.get()), node_type.gpus.get()),
            (
                "scratch",
                total(|start| own_volume(start).map_or(start.request.disk.get(), |_| 0)),
                shared.get(),
            ),
            ("attachments", machine.volumes.len() as u64, node_type.max_data_disks.into()),
        ];
        for (resource, asked, has) in loads {
            require!(1, asked <= has, "{node} is asked for {asked} of {resource} and has {has}");
        }
        for start in starts {
            require!(
                1,
                start.request.spot != Some(false) || machine.launch.market == Market::OnDemand,
                "{start:?} is on spot"
            );
            let has_volume = |own: VolumeSpec| {
                own.size >= start.request.disk && machine.volumes.contains(&own.id)
            };
            require!(1, own_volume(start).is_none_or(has_volume), "{start:?} lacks its volume");
        }
        Ok(())
    }
}
