//! A task's cpus and GPUs, and how its executors are kept from seeing the machine's others.

use std::{
    fs,
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{TaskContext, mounts::Mount};
use crate::{
    host::{at, cgroup::Cgroup, cpus, device_lock::DeviceLock, gpus, gpus::Gpu},
    runner::plan::Step,
    task::Request,
    units::{Gpus, Millicores},
};

/// The files from which programs count cpus, each with the name of its substitute on the scratch.
pub(super) const CPU_FILES: [(&str, &str); 2] =
    [(cpus::ONLINE, "cpus-online"), (cpus::INFO, "cpuinfo")];

pub(super) struct TaskResources {
    cpus: Millicores,
    pub gpus: TaskGpus,
    /// The substitutes to mount over [`CPU_FILES`]. Empty if the task has the whole machine.
    pub mounts: Vec<Mount>,
    _locks: [Option<DeviceLock>; 2],
}

#[derive(Debug)]
pub(super) enum TaskGpus {
    None,
    Assigned(Vec<Gpu>),
    /// Any GPUs up to this count, on a machine whose GPUs the runner cannot identify.
    Any(usize),
}

impl TaskResources {
    pub(super) fn take(context: &TaskContext<'_>) -> io::Result<Self> {
        let request = &context.job.request;
        // A task with a reservation, or with no cgroup to limit it, may use any cpu that is idle.
        let is_limited = context.job.reserved.is_none() && Cgroup::of_task().is_some();
        let cpu_lock = is_limited.then(|| cpus::bind(request.cpus)).flatten();
        let (gpus, gpu_lock) = find_gpus(request);
        let mut mounts = write_cpu_files(request.cpus, context.scratch)?;
        let has_all = cpus::count(request.cpus) >= cpus::installed()?;
        mounts.retain(|mount| !has_all && mount.target.exists());
        Ok(Self { cpus: request.cpus, gpus, mounts, _locks: [cpu_lock, gpu_lock] })
    }

    /// The variables that say how many cpus there are, except those that `step` sets itself.
    pub(super) fn defaults(&self, step: &Step<'_>) -> Vec<(&'static str, String)> {
        cpus::variables(self.cpus).filter(|(name, _)| !step.env.contains_key(name)).collect()
    }
}

/// Finds the task's GPUs. If the engine assigns none, as with Azure Batch, the task locks free
/// ones.
fn find_gpus(request: &Request) -> (TaskGpus, Option<DeviceLock>) {
    let count = request.gpus.get().div_ceil(Gpus::whole(1).get()) as usize;
    match gpus::given() {
        _ if count == 0 => (TaskGpus::None, None),
        Some(given) => (TaskGpus::Assigned(given), None),
        None => {
            let lock = DeviceLock::first_free("gpu", 0..gpus::installed(), count);
            let assigned =
                |lock: &DeviceLock| lock.numbers().iter().copied().map(Gpu::numbered).collect();
            (lock.as_ref().map(assigned).map_or(TaskGpus::Any(count), TaskGpus::Assigned), lock)
        }
    }
}

pub(super) fn write_cpu_files(cpus: Millicores, scratch: &Path) -> io::Result<Vec<Mount>> {
    let write = |((target, name), text): ((&str, &str), String)| {
        let source = scratch.join(name);
        fs::write(&source, text).map_err(at(&source))?;
        // The file must be readable by whichever user the image names.
        fs::set_permissions(&source, Permissions::from_mode(0o644))?;
        Ok(Mount { source, target: PathBuf::from(target) })
    };
    CPU_FILES.into_iter().zip(cpus::view(cpus)?).map(write).collect()
}
