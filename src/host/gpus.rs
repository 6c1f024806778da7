//! NVIDIA's GPUs: those that this process was given, and how to give some of them to a task.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::file::entries;

pub(crate) const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const ORDER_VARIABLE: &str = "CUDA_DEVICE_ORDER";
/// The value of [`ORDER_VARIABLE`] that makes CUDA number GPUs as `nvidia-smi` and container
/// runtimes do.
pub(crate) const BUS_ORDER: &str = "PCI_BUS_ID";
/// Variables that list the same GPUs as [`VISIBLE_VARIABLE`], by the machine's own numbers.
const ID_VARIABLES: [&str; 3] = ["SNUGFIT_GPU_IDS", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];
/// The driver's folder, which has a subfolder for each GPU, named by its bus address.
const DRIVER: &str = "/proc/driver/nvidia/gpus";
const DEVICE_PREFIX: &str = "/dev/nvidia";

/// A GPU's two names, each a number or a UUID. They differ where a cgroup hides other GPUs from
/// this process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    /// The name to give to a container runtime.
    pub id: String,
    /// The name to give to CUDA in a child of this process.
    pub visible_as: String,
}

impl Gpu {
    pub(crate) fn numbered(number: usize) -> Self {
        Self { id: number.to_string(), visible_as: number.to_string() }
    }
}

/// The GPUs that an engine, a batch system or the user has assigned to this process, if any.
pub(crate) fn given() -> Option<Vec<Gpu>> {
    given_by(|name| env::var(name).ok())
}

fn given_by(variable: impl Fn(&str) -> Option<String>) -> Option<Vec<Gpu>> {
    let list = |name: &str| {
        let text = variable(name)?;
        let names = text.split(',').map(str::trim).map(str::to_owned);
        // CUDA stops at the first invalid name, such as `-1` or Slurm's `NoDevFiles`.
        let is_name = |name: &String| {
            name.parse::<usize>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-")
        };
        Some(names.take_while(is_name).collect::<Vec<_>>())
    };
    let ids = ID_VARIABLES.into_iter().find_map(list);
    let visible = list(VISIBLE_VARIABLE).or_else(|| ids.clone())?;
    let is_numbered = visible.iter().all(|name| name.parse::<usize>().is_ok());
    let ids = ids.filter(|ids| is_numbered && ids.len() == visible.len());
    let ids = ids.unwrap_or_else(|| visible.clone());
    let gpus = ids.into_iter().zip(visible).map(|(id, visible_as)| Gpu { id, visible_as });
    Some(gpus.collect::<Vec<_>>()).filter(|gpus| !gpus.is_empty())
}

/// The variables with which [`given`] and CUDA find `gpus` in a child.
pub(crate) fn variables(gpus: &[Gpu]) -> Vec<(&'static str, String)> {
    let mut variables = vec![(ID_VARIABLES[0], ids(gpus))];
    variables.extend(cuda_variables(gpus));
    variables
}

pub(crate) fn cuda_variables(gpus: &[Gpu]) -> [(&'static str, String); 2] {
    let visible: Vec<&str> = gpus.iter().map(|gpu| gpu.visible_as.as_str()).collect();
    let order = env::var(ORDER_VARIABLE).unwrap_or_else(|_| BUS_ORDER.to_owned());
    [(VISIBLE_VARIABLE, visible.join(",")), (ORDER_VARIABLE, order)]
}

pub(crate) fn ids(gpus: &[Gpu]) -> String {
    gpus.iter().map(|gpu| gpu.id.as_str()).collect::<Vec<_>>().join(",")
}

/// NVIDIA's device files: one for each GPU, and those that all share.
pub(crate) fn device_files() -> Vec<PathBuf> {
    entries(Path::new("/dev")).filter(|file| suffix(file).is_some()).collect()
}

/// The `N` of `/dev/nvidiaN`. `None` for a device file that all GPUs share.
pub(crate) fn minor_of(file: &Path) -> Option<u32> {
    suffix(file)?.parse().ok()
}

fn suffix(file: &Path) -> Option<&str> {
    file.to_str()?.strip_prefix(DEVICE_PREFIX)
}

pub(crate) fn installed() -> usize {
    device_files().iter().filter_map(|file| minor_of(file)).count()
}

/// A GPU as its driver describes it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Device {
    pub uuid: String,
    pub minor: u32,
}

/// The device of each of `gpus`. `None` unless the driver describes them all.
pub(crate) fn devices(gpus: &[Gpu]) -> Option<Vec<Device>> {
    let mut folders: Vec<PathBuf> = entries(Path::new(DRIVER)).collect();
    folders.sort();
    let read =
        |folder: &PathBuf| fs::read_to_string(folder.join("information")).unwrap_or_default();
    let descriptions: Vec<String> = folders.iter().map(read).collect();
    gpus.iter().map(|gpu| find(&gpu.id, &descriptions)).collect()
}

fn find(id: &str, descriptions: &[String]) -> Option<Device> {
    let device = |text: &String| {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        // The driver shows question marks for a GPU that it has not started yet.
        let uuid = field("GPU UUID:").filter(|uuid| !uuid.contains('?'))?.to_owned();
        Some(Device { uuid, minor: field("Device Minor:")?.parse().ok()? })
    };
    match id.parse::<usize>() {
        Ok(number) => device(descriptions.get(number)?),
        Err(_) => descriptions.iter().filter_map(device).find(|it| it.uuid.starts_with(id)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(variables: &str) -> Vec<String> {
        let value = |name: &str| {
            variables.split(' ').find_map(|one| Some(one.strip_prefix(&format!("{name}="))?.into()))
        };
        let gpus = given_by(value).into_iter().flatten();
        gpus.map(|gpu| format!("{} as {}", gpu.id, gpu.visible_as)).collect()
    }

    #[test]
    fn a_gpu_that_slurm_has_renumbered_keeps_both_names() {
        assert_eq!(given("CUDA_VISIBLE_DEVICES=0,1 SLURM_JOB_GPUS=2,3"), ["2 as 0", "3 as 1"]);
        assert_eq!(given("CUDA_VISIBLE_DEVICES=MIG-a SLURM_JOB_GPUS=5"), ["MIG-a as MIG-a"]);
        assert_eq!(given("CUDA_VISIBLE_DEVICES=3,-1,2"), ["3 as 3"]);
        assert!(given("CUDA_VISIBLE_DEVICES=NoDevFiles").is_empty());
    }

    #[test]
    fn a_device_file_need_not_have_its_gpus_number() {
        let describe = |uuid, minor| format!("GPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n");
        let all = [describe("GPU-aa", 1), describe("GPU-bb", 0), describe("GPU-??", 2)];
        let minors = ["0", "GPU-b", "2", "3"].map(|id| find(id, &all).map(|device| device.minor));
        assert_eq!(minors, [Some(1), Some(0), None, None]);
    }
}
