//! The sizes of the partition's nodes, and its time limit.

use std::{collections::BTreeSet, io, time::Duration};

use super::settings::FixedNodeSettings;
use crate::{
    engine::slurm::{commands::Commands, names::FEATURE, rows::time_used},
    model::{ClusterLimits, NodeSize},
    units::{Bytes, Gpus, Millicores, listed},
};

const PLACEHOLDER: &str = "placeholder";

/// The nodes of one partition that have the same size.
struct Row {
    partition: String,
    is_default: bool,
    size: NodeSize,
    longest_job: Option<Duration>,
    is_bought: bool,
}

impl Row {
    const FIELDS: [&str; 6] = ["Partition", "CPUs", "Memory", "Gres", "Time", "Features"];

    fn new([partition, cpus, memory, gres, time, features]: [&str; 6]) -> Self {
        Self {
            partition: partition.trim_end_matches('*').to_owned(),
            is_default: partition.ends_with('*'),
            size: NodeSize {
                cpus: Millicores::cpus(cpus.parse().unwrap_or(0)),
                memory: Bytes::mib(memory.parse().unwrap_or(0)),
                gpus: Gpus::whole(count_gpus(gres)),
            },
            longest_job: time_used(time),
            is_bought: features.split(',').any(|feature| feature == FEATURE),
        }
    }
}

/// The GPUs in `gpu:a100:4(S:0,1),gpu:t4:2,shard:8`.
fn count_gpus(gres: &str) -> u64 {
    let count = |entry: &str| {
        entry.split('(').next()?.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<u64>().ok()
    };
    gres.split(',').filter_map(count).sum()
}

/// The outer error is Slurm's failure to answer. The inner one says why the settings cannot work.
pub(super) fn read(
    commands: &Commands,
    settings: &FixedNodeSettings,
    has_cloud: bool,
) -> io::Result<Result<ClusterLimits, String>> {
    let rows = commands.table("sinfo", &["--exact"], Row::FIELDS, Row::new)?;
    let details = if has_cloud { commands.partitions()? } else { String::new() };
    let takes_bought_nodes = |row: &Row| {
        let name = format!("PartitionName={} ", row.partition);
        let line = details.lines().find(|line| line.starts_with(&name)).unwrap_or_default();
        // Until a node is bought, only the placeholders of the manual show that a partition has all.
        let has_all = |word: &str| word.starts_with("Nodes=") && word.contains(PLACEHOLDER);
        has_cloud && (row.is_bought || line.split(' ').any(has_all))
    };
    Ok(limits_of(&rows, &settings.partitions, takes_bought_nodes))
}

fn limits_of(
    rows: &[Row],
    partitions: &[String],
    takes_bought_nodes: impl Fn(&Row) -> bool,
) -> Result<ClusterLimits, String> {
    // Slurm can be set to show users no nodes, and `sbatch` then refuses what is too large.
    if rows.is_empty() {
        return Ok(ClusterLimits::default());
    }
    let is_chosen = |row: &&Row| {
        partitions.contains(&row.partition) || (partitions.is_empty() && row.is_default)
    };
    let chosen: Vec<&Row> = rows.iter().filter(is_chosen).collect();
    let known: BTreeSet<&str> = rows.iter().map(|row| row.partition.as_str()).collect();
    let cure = format!(
        "set engine.slurm.partition to {}",
        listed(known.iter().map(|it| it.to_string()), "or")
    );
    if let Some(unknown) = partitions.iter().find(|name| !known.contains(name.as_str())) {
        return Err(format!("Slurm has no partition `{unknown}`; {cure}"));
    }
    if let Some(row) = chosen.iter().find(|row| takes_bought_nodes(row)) {
        return Err(format!(
            "the partition {} also has the nodes that snugfit buys; set engine.slurm.partition to \
             one that has only the cluster's own",
            row.partition
        ));
    }
    let sizes = chosen.iter().map(|row| row.size).filter(|size| size.cpus > Millicores::ZERO);
    let sizes: BTreeSet<NodeSize> = sizes.collect();
    match (chosen.is_empty(), sizes.is_empty()) {
        (true, _) => Err(format!("Slurm has no default partition; {cure}")),
        (_, true) => Err("its partition has no nodes; check engine.slurm.partition".to_owned()),
        _ => {
            let times: Option<Vec<_>> = chosen.iter().map(|row| row.longest_job).collect();
            let longest_job = times.and_then(|times| times.into_iter().max());
            Ok(ClusterLimits { sizes: sizes.into_iter().collect(), longest_job })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(partitions: &[&str]) -> Result<ClusterLimits, String> {
        let rows = [
            ["short*", "16", "64000", "(null)", "30:00", "(null)"],
            ["gpu", "32", "256000", "gpu:a100:4(S:0,1),gpu:t4:2,shard:8", "2-00:00:00", "ib"],
            ["long", "16", "64000", "(null)", "infinite", "(null)"],
            ["cloud", "2", "2000", "(null)", "infinite", "snugfit,small"],
            ["empty", "0", "0", "", "infinite", ""],
        ];
        let partitions: Vec<String> = partitions.iter().map(|it| it.to_string()).collect();
        limits_of(&rows.map(Row::new), &partitions, |row| row.is_bought)
    }

    #[test]
    fn the_limits_are_those_of_the_chosen_partitions_or_of_the_default_one() {
        let longest = |partitions| limits(partitions).unwrap().longest_job;
        assert_eq!(longest(&[]), Some(Duration::from_mins(30)));
        assert_eq!(longest(&["short", "gpu"]), Some(Duration::from_hours(48)));
        assert_eq!(longest(&["short", "long"]), None);
        let sizes = limits(&["short", "long", "gpu"]).unwrap().sizes;
        assert_eq!(Vec::from_iter(sizes.iter().map(|it| it.gpus)), [0, 6].map(Gpus::whole));
    }

    #[test]
    fn a_partition_that_cannot_be_used_is_refused_with_the_cause() {
        for (name, cause) in
            [("shrot", "or short"), ("cloud", "snugfit buys"), ("empty", "no nodes")]
        {
            assert!(limits(&[name]).unwrap_err().contains(cause), "{:?}", limits(&[name]));
        }
    }
}
