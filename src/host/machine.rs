//! How large this machine is, as far as this process may use it.

mod allocation;

use std::{env, fs, io, path::Path, thread};

use self::allocation::JobAllocation;
use super::{at, cgroup::Cgroup, keyed_number, system};
use crate::units::{Arch, Bytes, Millicores};

/// This machine, within this process's cgroup limits, cpu affinity and batch job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Machine {
    pub cpus: Millicores,
    pub memory: Bytes,
    /// The memory left for tasks after the kernel's and snugfit's own use.
    pub usable_memory: Bytes,
    pub arch: Arch,
}

pub(crate) fn machine() -> io::Result<Machine> {
    system::require_linux("measuring this machine")?;
    let file = Path::new("/proc/meminfo");
    let meminfo = fs::read_to_string(file).map_err(at(file))?;
    let kib = keyed_number(&meminfo, "MemTotal:")
        .ok_or_else(|| io::Error::other("/proc/meminfo has no MemTotal"))?;
    let installed = Bytes::new(kib) * 1024;
    let limit = Cgroup::own().ok().and_then(|cgroup| cgroup.effective_memory_limit());
    let allocation = JobAllocation::of(|name| env::var(name).ok());
    let memory = limit.into_iter().chain(allocation.memory).fold(installed, Bytes::min);
    let cpus = thread::available_parallelism()?.get() as u64;
    Ok(Machine {
        cpus: Millicores::cpus(allocation.cpus.map_or(cpus, |granted| granted.min(cpus))),
        memory,
        usable_memory: usable(memory),
        arch: if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 },
    })
}

/// All but 128 MiB and 2%, in whole MiB. A tiny machine still offers three quarters.
fn usable(memory: Bytes) -> Bytes {
    let mib = memory.get() >> 20;
    Bytes::mib(mib - (128 + mib / 50).min(mib / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usable_memory_suits_small_and_large_machines() {
        assert_eq!(usable(Bytes::mib(256)), Bytes::mib(192));
        assert_eq!(usable(Bytes::mib(50_000)), Bytes::mib(48_872));
    }
}
