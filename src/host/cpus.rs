//! Showing a task the cpus that it asked for, so that its programs start no more threads than that.

use std::{fs, io, path::Path};

use super::{device_lock::DeviceLock, system};
use crate::units::Millicores;

/// The kernel's list of cpus, which the C library counts.
pub(crate) const ONLINE: &str = "/sys/devices/system/cpu/online";
pub(crate) const INFO: &str = "/proc/cpuinfo";

/// The variables from which programs take their thread count. GNU `nproc`, OpenBLAS, MKL, BLIS,
/// NumExpr and PyTorch all follow `OMP_NUM_THREADS`. Those libraries' own variables are left unset,
/// because they would override a script that sets `OMP_NUM_THREADS`. Java has none here: it announces
/// each of its variables on standard error, where pipelines read their tools' versions.
const VARIABLES: [&str; 8] = [
    "OMP_NUM_THREADS",
    "GOMAXPROCS",
    "PYTHON_CPU_COUNT",
    "LOKY_MAX_CPU_COUNT",
    "MC_CORES",
    "JULIA_CPU_THREADS",
    "RAYON_NUM_THREADS",
    "DOTNET_PROCESSOR_COUNT",
];

/// A cpu request, rounded up to whole cpus.
pub(crate) fn count(cpus: Millicores) -> usize {
    cpus.get().div_ceil(1000).max(1) as usize
}

/// The weight of this many cpus, within the range of cgroup v1's `cpu.shares`.
pub(crate) fn shares(cpus: Millicores) -> u64 {
    (cpus.get().saturating_mul(1024) / 1000).clamp(2, 1 << 18)
}

/// The default thread-count variables for a task's environment.
pub(crate) fn variables(cpus: Millicores) -> impl Iterator<Item = (&'static str, String)> {
    VARIABLES.into_iter().map(move |name| (name, count(cpus).to_string()))
}

/// Binds this thread, and the processes that it starts, to cpus that no other task is bound to.
///
/// If too few cpus are free, nothing is bound: two busy tasks on one cpu could leave another idle.
pub(crate) fn bind(cpus: Millicores) -> Option<DeviceLock> {
    let allowed = system::affinity().ok().filter(|allowed| count(cpus) < allowed.len())?;
    let candidates = by_preference(allowed, system::current_cpu(), is_second_thread);
    let lock = DeviceLock::first_free("cpu", candidates, count(cpus))?;
    system::set_affinity(None, lock.numbers()).ok().map(|()| lock)
}

/// Sorts cpus so that the first thread of each core comes before any second thread. The order
/// starts at `current`: the kernel has just put this process there because it was idle, and the
/// next numbers share its memory.
fn by_preference(
    mut cpus: Vec<usize>,
    current: usize,
    is_second_thread: impl Fn(usize) -> bool,
) -> Vec<usize> {
    cpus.sort_by_cached_key(|&cpu| (is_second_thread(cpu), cpu < current, cpu));
    cpus
}

fn is_second_thread(cpu: usize) -> bool {
    let file = Path::new(ONLINE).with_file_name(format!("cpu{cpu}/topology/thread_siblings_list"));
    let first = |list: String| list.trim().split([',', '-']).next()?.parse::<usize>().ok();
    fs::read_to_string(file).ok().and_then(first).is_some_and(|first| first != cpu)
}

/// The cpus that this process is bound to, if their number is exactly the request `cpus`.
pub(crate) fn bound(cpus: Millicores) -> Option<Vec<usize>> {
    system::affinity().ok().filter(|allowed| allowed.len() == count(cpus))
}

/// Formats a set of cpus as the kernel and the container runtimes do.
pub(crate) fn list(cpus: &[usize]) -> String {
    cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// How many cpus the machine has, including those that this process may not use.
pub(crate) fn installed() -> io::Result<usize> {
    Ok(fs::read_to_string(INFO)?.lines().filter(|line| line.starts_with("processor")).count())
}

/// What [`ONLINE`] and [`INFO`] would hold if the machine had only the task's cpus.
pub(crate) fn view(cpus: Millicores) -> io::Result<[String; 2]> {
    let mut shown = system::affinity()?;
    shown.truncate(count(cpus));
    Ok([list(&shown) + "\n", filter_cpuinfo(&shown, &fs::read_to_string(INFO)?)])
}

/// Removes the paragraphs about other cpus from `info`, the text of `/proc/cpuinfo`.
fn filter_cpuinfo(cpus: &[usize], info: &str) -> String {
    let number = |paragraph: &str| {
        let line = paragraph.lines().next()?.strip_prefix("processor")?;
        line.split_once(':')?.1.trim().parse().ok()
    };
    let is_shown = |paragraph: &&str| number(paragraph).is_none_or(|cpu| cpus.contains(&cpu));
    info.split_inclusive("\n\n").filter(is_shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_cores_are_taken_first_from_the_current_cpu_on() {
        assert_eq!(
            by_preference((0..8).collect(), 4, |cpu| cpu % 2 == 1),
            [4, 6, 0, 2, 5, 7, 1, 3]
        );
    }

    #[test]
    fn only_the_paragraphs_about_other_cpus_are_left_out() {
        let info = "processor\t: 0\nflags\t: a\n\nprocessor\t: 1\nflags\t: b\n\nHardware\t: c\n";
        assert_eq!(filter_cpuinfo(&[1], info), "processor\t: 1\nflags\t: b\n\nHardware\t: c\n");
    }
}
