//! What `snugfit doctor` tries of the cluster's own nodes. No job is submitted.

use std::{fs, path::Path};

use uuid::Uuid;

use super::{folder::SharedFolder, limits, settings::FixedNodeSettings, submit};
use crate::{
    engine::{Check, slurm::commands::Commands},
    host::system,
    model::ClusterLimits,
    units::Elapsed,
};

pub(crate) fn check_fixed_nodes(settings: &FixedNodeSettings, has_cloud: bool) -> Vec<Check> {
    let mut checks = Vec::from_iter(settings.shared_dir.as_deref().map(shared_folder));
    let commands = &Commands::default();
    match limits::read(commands, settings, has_cloud) {
        Ok(Ok(limits)) => {
            checks.extend([partition(&limits), submission(commands, settings), memory(commands)])
        }
        Ok(Err(fault)) => {
            let (found, cure) = fault.split_once("; ").unwrap_or((&fault, "see `sinfo`"));
            checks.push(Check::failed("partition", found, cure));
        }
        Err(error) => {
            checks.push(Check::failed("partition", error, "run snugfit where `sinfo` works"));
        }
    }
    checks
}

/// Only a job could show that the nodes have the folder.
fn shared_folder(parent: &Path) -> Check {
    let (subject, shown) = ("shared folder", parent.display());
    let tried = SharedFolder::open(parent, &format!("doctor-{}", Uuid::new_v4().simple()));
    match tried.and_then(|folder| fs::remove_dir(folder.path())) {
        Err(error) => {
            Check::failed(subject, error, "set engine.slurm.shared_dir to a folder of your own")
        }
        Ok(()) if system::is_in_memory(parent) => Check::doubtful(
            subject,
            format!("{shown} is in this machine's memory, so the nodes cannot have it"),
            "set engine.slurm.shared_dir to a folder on the cluster's shared filesystem",
        ),
        Ok(()) => {
            Check::fine(subject, format!("{shown} can be written; the nodes must have it too"))
        }
    }
}

fn partition(limits: &ClusterLimits) -> Check {
    let time = limits.longest_job.map(|time| format!(", for up to {}", Elapsed(time)));
    match limits.sizes.iter().max_by_key(|size| size.memory) {
        Some(size) => Check::fine(
            "partition",
            format!("its largest node has {size}{}", time.unwrap_or_default()),
        ),
        None => Check::fine("partition", "Slurm shows this user no nodes"),
    }
}

fn submission(commands: &Commands, settings: &FixedNodeSettings) -> Check {
    let mut options = submit::common_options(settings);
    options.extend(["--test-only", "--ntasks=1", "--mem=1M"].map(String::from));
    match commands.sbatch(&options, "#!/bin/sh\n") {
        Ok(()) => Check::fine("submission", "Slurm would take a job from this user"),
        Err(error) => Check::failed(
            "submission",
            error,
            "check engine.slurm.partition, engine.slurm.account and engine.slurm.options",
        ),
    }
}

fn memory(commands: &Commands) -> Check {
    let has_cgroups = |config: String| {
        config.lines().any(|it| it.starts_with("TaskPlugin ") && it.contains("cgroup"))
    };
    match commands.control(&["show", "config"]).map(has_cgroups) {
        Ok(true) => Check::fine("memory", "jobs have cgroups, by which they are measured"),
        Ok(false) => Check::doubtful(
            "memory",
            "jobs have no cgroups, so the kernel does not limit a task, and brief peaks are missed",
            "ask the cluster's administrator for TaskPlugin=task/cgroup",
        ),
        Err(error) => Check::doubtful("memory", error, "check that `scontrol show config` works"),
    }
}
