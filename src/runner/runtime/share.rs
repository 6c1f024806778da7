//! A task's share of the machine's cpus and GPUs, and how its executors are shown no more than that.

use std::{
    fs,
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Setting, mounts::Mount};
use crate::{
    host::{at, cgroup::Cgroup, claim::Claim, cpus, gpus, gpus::Gpu},
    runner::plan::Step,
    task::Request,
    units::{Gpus, Millicores},
};

/// The files in which programs count cpus, each with the name of its stand-in on the scratch.
pub(super) const CPU_FILES: [(&str, &str); 2] =
    [(cpus::ONLINE, "cpus-online"), (cpus::INFO, "cpuinfo")];

pub(super) struct Share {
    cpus: Millicores,
    pub gpus: TaskGpus,
    /// Over [`CPU_FILES`], unless the task has the whole machine.
    pub mounts: Vec<Mount>,
    _claims: [Option<Claim>; 2],
}

#[derive(Debug)]
pub(super) enum TaskGpus {
    None,
    These(Vec<Gpu>),
    /// So many, of a machine whose GPUs cannot be told apart from here.
    Any(usize),
}

impl Share {
    pub(super) fn take(setting: &Setting<'_>) -> io::Result<Self> {
        let request = &setting.job.request;
        // A task with no cgroup has no limits, and may use cpus that are idle.
        let cpu_claim = Cgroup::of_task().and_then(|_| cpus::bind(request.cpus));
        let (gpus, gpu_claim) = find_gpus(request);
        let mut mounts = write_cpu_files(request.cpus, setting.scratch)?;
        let has_all = cpus::count(request.cpus) >= cpus::installed()?;
        mounts.retain(|mount| !has_all && mount.target.exists());
        Ok(Self { cpus: request.cpus, gpus, mounts, _claims: [cpu_claim, gpu_claim] })
    }

    /// The variables that say how many cpus there are, except those that `step` sets itself.
    pub(super) fn defaults(&self, step: &Step<'_>) -> Vec<(&'static str, String)> {
        cpus::variables(self.cpus).filter(|(name, _)| !step.env.contains_key(name)).collect()
    }
}

/// An engine that does not say which, as Azure Batch does not, leaves its tasks to share them out.
fn find_gpus(request: &Request) -> (TaskGpus, Option<Claim>) {
    let count = request.gpus.get().div_ceil(Gpus::whole(1).get()) as usize;
    match gpus::given() {
        _ if count == 0 => (TaskGpus::None, None),
        Some(given) => (TaskGpus::These(given), None),
        None => {
            let claim = Claim::first_free("gpu", 0..gpus::installed(), count);
            let these =
                |claim: &Claim| claim.numbers().iter().copied().map(Gpu::numbered).collect();
            (claim.as_ref().map(these).map_or(TaskGpus::Any(count), TaskGpus::These), claim)
        }
    }
}

pub(super) fn write_cpu_files(cpus: Millicores, scratch: &Path) -> io::Result<Vec<Mount>> {
    let write = |((target, name), text): ((&str, &str), String)| {
        let source = scratch.join(name);
        fs::write(&source, text).map_err(at(&source))?;
        // An image may name any user.
        fs::set_permissions(&source, Permissions::from_mode(0o644))?;
        Ok(Mount { source, target: PathBuf::from(target) })
    };
    CPU_FILES.into_iter().zip(cpus::view(cpus)?).map(write).collect()
}
