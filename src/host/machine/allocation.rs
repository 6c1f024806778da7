//! What a batch system has granted to the job that this process runs in. Many batch systems do not
//! enforce the grant.

use crate::units::Bytes;

/// The job's grant on this machine. A field is `None` where no variable states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct JobAllocation {
    pub cpus: Option<u64>,
    pub memory: Option<Bytes>,
}

/// For PBS, Torque, LSF and Grid Engine: a variable that is set in each job, and the variable that
/// holds the job's cpu count. None of these systems has a variable for memory.
const CPU_VARIABLES: [(&str, &str); 4] = [
    ("PBS_JOBID", "NCPUS"),
    ("PBS_JOBID", "PBS_NUM_PPN"),
    ("LSB_JOBID", "LSB_DJOB_NUMPROC"),
    ("SGE_TASK_ID", "NSLOTS"),
];

impl JobAllocation {
    /// `variable` looks up an environment variable.
    pub(super) fn of(variable: impl Fn(&str) -> Option<String>) -> Self {
        // Slurm gives a value for each node, as in `4(x2),2`, and a batch script runs on the first.
        // Zero is ignored, because Slurm's `--mem=0` means all of the node's memory.
        let number = |name: &str| {
            let first = variable(name)?.split(['(', ',']).next()?.trim().parse::<u32>().ok();
            first.filter(|&number| number > 0).map(u64::from)
        };
        let slurm = Self::of_slurm(number);
        let others = CPU_VARIABLES.into_iter().filter(|(mark, _)| variable(mark).is_some());
        let cpus = others.filter_map(|(_, name)| number(name)).chain(slurm.cpus).min();
        Self { cpus, ..slurm }
    }

    fn of_slurm(number: impl Fn(&str) -> Option<u64>) -> Self {
        let cpus = number("SLURM_CPUS_ON_NODE")
            .or_else(|| number("SLURM_JOB_CPUS_PER_NODE"))
            .or_else(|| number("SLURM_CPUS_PER_TASK"));
        let mib = number("SLURM_MEM_PER_NODE")
            .or_else(|| Some(number("SLURM_MEM_PER_CPU")? * cpus.unwrap_or(1)))
            .or_else(|| Some(number("SLURM_MEM_PER_GPU")? * number("SLURM_GPUS_ON_NODE")?));
        // `srun` starts a copy of the program for each task, and the copies share the node's grant.
        let copies = number("SLURM_STEP_TASKS_PER_NODE").unwrap_or(1);
        Self {
            cpus: cpus.map(|cpus| (cpus / copies).max(1)),
            memory: mib.map(|mib| Bytes::new((mib / copies).max(1).saturating_mul(1 << 20))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> (Option<u64>, Option<u64>) {
        let value = |name: &str| {
            variables.split(' ').find_map(|one| Some(one.strip_prefix(&format!("{name}="))?.into()))
        };
        let JobAllocation { cpus, memory } = JobAllocation::of(value);
        (cpus, memory.map(|memory| memory.get() >> 20))
    }

    #[test]
    fn slurms_memory_is_by_node_cpu_or_gpu_and_copies_share_it() {
        for (variables, expected) in [
            ("SLURM_MEM_PER_NODE=1500 SLURM_CPUS_ON_NODE=2", (Some(2), Some(1500))),
            ("SLURM_MEM_PER_CPU=500 SLURM_JOB_CPUS_PER_NODE=4(x2),2", (Some(4), Some(2000))),
            ("SLURM_MEM_PER_GPU=800 SLURM_GPUS_ON_NODE=2", (None, Some(1600))),
            ("SLURM_MEM_PER_NODE=0 SLURM_CPUS_ON_NODE=lots", (None, None)),
            (
                "SLURM_MEM_PER_NODE=4000 SLURM_CPUS_ON_NODE=8 SLURM_STEP_TASKS_PER_NODE=4(x2)",
                (Some(2), Some(1000)),
            ),
        ] {
            assert_eq!(read(variables), expected, "{variables}");
        }
    }

    #[test]
    fn another_systems_cpus_count_only_inside_its_job() {
        assert_eq!(read("PBS_JOBID=7.head NCPUS=3"), (Some(3), None));
        assert_eq!(read("LSB_JOBID=7 LSB_DJOB_NUMPROC=5"), (Some(5), None));
        assert_eq!(read("SGE_TASK_ID=undefined NSLOTS=2"), (Some(2), None));
        assert_eq!(read("NCPUS=3 NSLOTS=2"), (None, None));
    }
}
