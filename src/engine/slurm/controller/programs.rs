//! Whether this machine has what snugfit's own Slurm is made of.

use crate::{
    host::tool,
    protocol::{Fault, slurm::Release},
    units::listed,
};

const PROGRAMS: [&str; 7] =
    ["slurmctld", "munged", "sbatch", "squeue", "sinfo", "scancel", "scontrol"];
/// The first release with dynamic nodes.
const OLDEST: Release = Release { year: 22, month: 5 };

/// The release of the installed Slurm, if it will do.
pub(crate) fn check_programs() -> Result<Release, Fault> {
    let missing: Vec<&str> = PROGRAMS.into_iter().filter(|it| tool::find(it).is_err()).collect();
    if !missing.is_empty() {
        return Err(Fault::new(
            format!(
                "snugfit runs its own Slurm, but this machine lacks {}",
                listed(missing, "and")
            ),
            "run `sudo apt-get install slurmctld slurm-client munge`, or let `snugfit up` make a \
             server in the cloud",
        ));
    }
    let cure = "run the server on Debian 13, or install a Slurm of 22.05 or later";
    let version = tool::run("slurmctld", &[&"-V"]).map_err(|error| Fault::new(error, cure))?;
    let release = Release::in_version(&version).filter(|&release| release >= OLDEST);
    release.ok_or_else(|| Fault::new(format!("`{version}` has no dynamic nodes"), cure))
}
