//! Each attempt takes the time that its node's speed, cpus and disks allow, and is measured truly.

use super::{Checker, Violation, require, restarts::reserved_at};
use crate::{
    catalog::NodeType,
    model::{Attempt, Backing, Measurements, Start, TaskScratch},
    units::{Gpus, Throughput},
    workload::Row,
};

/// In seconds. Run times are rounded to the millisecond.
const TOLERANCE: f64 = 0.002;
const GP3: Throughput = Throughput::new(125);

impl Checker<'_> {
    /// Checks the end of an attempt that has succeeded.
    pub(super) fn check_work(
        &mut self,
        attempt: Attempt,
        measured: Measurements,
    ) -> Result<(), Violation> {
        let start = &self.starts[&attempt];
        let row = self.scenario.tasks.row(attempt.task);
        let node_type =
            self.scenario.catalog.node_type(&self.launches[&start.node].node_type).unwrap();
        let known_speed = node_type.speed.filter(|_| node_type.gpus == Gpus::ZERO);
        let speed = known_speed.map_or(1.0, |speed| speed.as_f64());
        let (asked, used) = (row.task.request.cpus, row.details.used);
        let cpus = used.cpus.unwrap_or(asked).as_cpus();
        let duration = row.details.duration.unwrap().as_secs_f64();
        let alone = duration * (1.0 - cpus.min(1.0)) + duration * cpus.min(1.0) / speed;
        let cpu_time = cpus * duration / speed;

        let told = measured.cpu_time.map(|time| time.as_secs_f64());
        let is_true = told.is_some_and(|told| (told - cpu_time).abs() <= TOLERANCE * cpus.max(1.0))
            && (measured.bytes_read, measured.bytes_written)
                == (used.bytes_read, used.bytes_written)
            && measured.peak_memory == Some(used.memory.unwrap_or(row.task.request.memory));
        require!(0, is_true, "{attempt:?} used {used:?}, and not {measured:?}");

        let neighbours: Vec<&Start> =
            self.starts.values().filter(|it| it.node == start.node).collect();
        let fills_scratch = |start: &&Start| {
            self.scenario.tasks.row(start.attempt.task).details.disk_used.is_some()
        };
        // A scratch that fills gets faster as it grows.
        let may_grow = neighbours.iter().any(fills_scratch);
        let [on_scratch, on_node] = self.disk_times(start, row, node_type);
        let on_disk = if may_grow { on_node } else { on_scratch.max(on_node) };
        let on_all_cpus =
            (cpu_time - TOLERANCE * cpus) / self.scenario.actual(node_type).cpus.as_cpus();
        let least = alone.max(on_disk).max(on_all_cpus);
        // At worst it has the cpus that it reserved or, where running tasks gave some of theirs up,
        // its weight's share among all its neighbours. It has an equal share of the disk.
        let weight = |start: &Start| reserved_at(start).cpus.as_cpus();
        let by_weight = self.scenario.actual(node_type).cpus.as_cpus() * weight(start)
            / neighbours.iter().map(|it| weight(it)).sum::<f64>();
        let least_cpus =
            if self.scenario.settings.sizing.lowers { by_weight } else { asked.as_cpus() };
        let on_shared_disk = on_scratch.max(on_node) * neighbours.len() as f64;
        let most = alone.max(on_shared_disk).max((cpu_time + TOLERANCE * cpus) / least_cpus);
        let ran_for = (measured.ran_for.unwrap() - measured.held_for).as_secs_f64();
        let is_possible = (least - TOLERANCE..=most + TOLERANCE).contains(&ran_for);
        require!(0, is_possible, "{attempt:?} ran for {ran_for} s, and not for {least} to {most}");

        let lesson = match (used.disk_traffic(), known_speed) {
            (None, None) => ran_for..=ran_for,
            (None, _) if ran_for <= alone + TOLERANCE => duration - 0.01..=duration + 0.01,
            // What a slowed task would have taken cannot be measured, only bounded.
            (None, _) => ran_for * speed.min(1.0)..=ran_for * speed.max(1.0),
            (Some(_), _) => 0.0..=ran_for * speed.max(1.0),
        };
        self.times.lessons.insert(attempt, lesson);
        Ok(())
    }

    /// The seconds that the task's I/O takes at its scratch's first limit, and at its node's.
    fn disk_times(&self, start: &Start, row: &Row, node_type: &NodeType) -> [f64; 2] {
        let scratch = match start.scratch {
            TaskScratch::Own(scratch) => Some(scratch),
            _ => self.launches[&start.node].scratch,
        };
        let limits = match scratch.map(|scratch| scratch.backing) {
            Some(Backing::LocalDisk(_)) => [node_type.local_disk_throughput, None],
            Some(Backing::Volume(volume)) => {
                [volume.throughput.or(Some(GP3)), node_type.disk_throughput]
            }
            None => [None, node_type.disk_throughput],
        };
        let used = row.details.used;
        let bytes = used.bytes_read.unwrap_or_default() + used.bytes_written.unwrap_or_default();
        limits.map(|limit| limit.map_or(0.0, |mib| bytes.get() as f64 / (mib.get() << 20) as f64))
    }
}
