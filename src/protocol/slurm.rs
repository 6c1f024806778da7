//! What the Slurm engine asks of the steward in a node's agent.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{AgentError, AttemptLog, Job};
use crate::{
    model::{Attempt, NodeId, ScratchId},
    units::{Bytes, Gpus, Millicores},
};

/// Where the boot script puts snugfit.
pub(crate) const PROGRAM: &str = "/var/lib/snugfit/snugfit";
/// Starts `slurmd` as a dynamic node of the measured size.
pub(crate) const SLURMD: &str = "/var/lib/snugfit/slurmd";
/// For `Prolog`, `TaskProlog` and `Epilog`.
pub(crate) const HOOK: &str = "/var/lib/snugfit/slurm-hook";
/// Holds a folder for each attempt of a TES task.
pub(crate) const ATTEMPTS: &str = "/var/lib/snugfit/attempts";
/// Holds a folder for each user of TES tasks, with the images that those have pulled or a record of
/// them. The boot script puts it on the node's shared scratch.
pub(crate) const IMAGES: &str = "/var/lib/snugfit/images";
/// For `TmpFS`. It leads to the node's shared scratch.
pub(crate) const TMP: &str = "/var/lib/snugfit/tmp";
/// The hidden subcommand that a TES task's batch script runs: `snugfit slurm-task FOLDER`.
pub(crate) const SUBCOMMAND: &str = "slurm-task";
/// In an attempt's folder: what that command and the runner print.
pub(crate) const COMPLAINTS: &str = "complaints";

/// The stewards of all nodes. A call blocks until the node answers or goes, or the chore is overdue.
pub(crate) trait Stewards: Send + Sync {
    /// For a chore about an attempt, it gives what the node then has of that attempt.
    fn ask(&self, node: NodeId, chore: Chore) -> Result<Option<Lodger>, AgentError>;
}

/// Any may be given again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Chore {
    /// It comes before the node is set up, which is what the join script waits for.
    Enlist(Enlistment),
    /// Makes the attempt's folder and `TMPDIR` for `user`. The job never passes through Slurm.
    Lodge {
        attempt: Attempt,
        scratch: Option<ScratchId>,
        user: u32,
        job: Box<Job>,
    },
    Look(Attempt),
    /// Its batch job is over: removes its `TMPDIR`, and keeps what is known of it.
    Conclude(Attempt),
    Discard(Attempt),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub node: NodeId,
    /// Its name in Slurm.
    pub name: String,
    pub scratch: Option<ScratchId>,
    /// As advertised. The node declares no more than it measures.
    pub cpus: Millicores,
    pub memory: Bytes,
    pub disk: Bytes,
    pub gpus: Gpus,
    pub features: Vec<String>,
}

/// An attempt, as its node knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lodger {
    /// A batch job has begun it, and no other ever will.
    pub is_claimed: bool,
    pub departure: Option<Departure>,
    pub is_concluded: bool,
    pub complaints: String,
    pub log: AttemptLog,
}

/// How the runner ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Departure {
    pub status: i32,
    /// Slurm had told the job to end.
    pub was_told: bool,
    pub oom_kills: u64,
}

pub(crate) fn attempt_name(attempt: Attempt) -> String {
    format!("{}-{}", attempt.task, attempt.number)
}

pub(crate) fn attempt_folder(attempt: Attempt) -> PathBuf {
    Path::new(ATTEMPTS).join(attempt_name(attempt))
}
