//! What the Slurm engine asks of a node's agent.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{AgentError, AttemptLog, Job};
use crate::{
    model::{Attempt, NodeId, ScratchId},
    task::Reservation,
    units::{Bytes, Gpus, Millicores},
};

/// Where the boot script puts snugfit.
pub(crate) const PROGRAM: &str = "/var/lib/snugfit/snugfit";
/// Starts `slurmd` as a dynamic node of the measured size.
pub(crate) const SLURMD: &str = "/var/lib/snugfit/slurmd";
/// The script for Slurm's `Prolog`, `TaskProlog` and `Epilog`.
pub(crate) const HOOK: &str = "/var/lib/snugfit/slurm-hook";
/// Holds a folder for each attempt of a TES task.
pub(crate) const ATTEMPTS: &str = "/var/lib/snugfit/attempts";
/// Holds a folder for each user of TES tasks, with the images that the tasks have pulled or a
/// record of them. The boot script puts it on the node's shared scratch.
pub(crate) const IMAGES: &str = "/var/lib/snugfit/images";
/// The path for Slurm's `TmpFS`. It leads to the node's shared scratch.
pub(crate) const TMP: &str = "/var/lib/snugfit/tmp";
/// The hidden subcommand that a TES task's batch script runs: `snugfit slurm-task FOLDER`.
pub(crate) const SUBCOMMAND: &str = "slurm-task";
/// The attempt number that marks a direct job's step. No attempt of snugfit's own has it.
pub(crate) const DIRECT_STEP: u32 = 0;
/// The file in an attempt's folder that takes what the batch script and the runner print.
pub(crate) const ERRORS_FILE: &str = "complaints";

/// Where Slurm's programs look for their configuration, on Debian and Ubuntu.
pub(crate) const DEFAULT_CONF: &str = "/etc/slurm/slurm.conf";
/// On a node of snugfit's own Slurm, the socket of the `munged` that has the cluster's key.
pub(crate) const NODE_MUNGE_SOCKET: &str = "/run/snugfit-munge/socket";

/// What a node needs in order to join snugfit's own Slurm. It has no `Debug`, since it holds the key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// The text of `slurm.conf`.
    pub conf: String,
    pub key: Vec<u8>,
    /// The controller's release.
    pub release: Release,
    /// The server's user, who runs the controller and whose jobs TES tasks are.
    pub user: User,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct User {
    pub id: u32,
    pub group: u32,
    pub home: Option<PathBuf>,
}

/// A major release of Slurm, such as 24.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Release {
    pub year: u8,
    pub month: u8,
}

impl Release {
    /// Reads what a program prints for `-V`, such as `slurm-wlm 24.11.5`.
    pub(crate) fn in_version(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().next_back()?.split('.');
        Some(Self { year: numbers.next()?.parse().ok()?, month: numbers.next()?.parse().ok()? })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Slurm {}.{:02}", self.year, self.month)
    }
}

/// The agents of all Slurm nodes.
pub(crate) trait SlurmNodes: Send + Sync {
    /// Blocks until the node answers or is removed, or the command times out. For a command about
    /// an attempt, returns the attempt's status on that node afterwards.
    fn ask(
        &self,
        node: NodeId,
        command: SlurmCommand,
    ) -> Result<Option<SlurmTaskStatus>, AgentError>;
}

/// Every command is safe to repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SlurmCommand {
    /// Writes what `slurmd` needs to start. It is sent before the node's setup, because the join
    /// script goes ahead as soon as that is done.
    #[serde(rename = "Enlist")]
    Declare(NodeDeclaration),
    /// Makes the attempt's folder and `TMPDIR` for `user`. The job never passes through Slurm.
    #[serde(rename = "Lodge")]
    Prepare { attempt: Attempt, scratch: Option<ScratchId>, user: u32, job: Box<Job> },
    #[serde(rename = "Look")]
    Status(Attempt),
    /// Sent when the attempt's batch job is over. Records its usage and removes its `TMPDIR`.
    #[serde(rename = "Conclude")]
    Finish(Attempt),
    /// Removes the attempt's folder.
    Discard(Attempt),
}

/// What a node is to register with Slurm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeDeclaration {
    pub node: NodeId,
    /// The node's name in Slurm.
    pub name: String,
    pub scratch: Option<ScratchId>,
    /// The sizes are as advertised. The node declares no more than it measures.
    pub cpus: Millicores,
    pub memory: Bytes,
    pub disk: Bytes,
    pub gpus: Gpus,
    pub features: Vec<String>,
}

/// An attempt, as its node knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SlurmTaskStatus {
    /// A batch job has started the attempt, and no other ever will.
    pub is_claimed: bool,
    /// The job need ask Slurm only for this, because the node raises its limits to its request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Reservation>,
    #[serde(rename = "departure")]
    pub exit: Option<RunnerExit>,
    /// The node has carried out [`SlurmCommand::Finish`], so the usage in `log` is final.
    #[serde(rename = "is_concluded")]
    pub is_finished: bool,
    /// The start of [`ERRORS_FILE`].
    #[serde(rename = "complaints")]
    pub errors: String,
    pub log: AttemptLog,
}

/// How the runner ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunnerExit {
    pub status: i32,
    /// Slurm had signaled the job to end.
    #[serde(rename = "was_told")]
    pub was_signaled: bool,
    pub oom_kills: u64,
}

pub(crate) fn attempt_folder(attempt: Attempt) -> PathBuf {
    Path::new(ATTEMPTS).join(attempt.name())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::TaskId;

    #[test]
    fn messages_keep_their_wire_names() {
        let attempt = Attempt { task: TaskId(7), number: 1 };
        assert_eq!(json!(SlurmCommand::Status(attempt)), json!({ "Look": attempt }));
        assert_eq!(json!(SlurmCommand::Finish(attempt)), json!({ "Conclude": attempt }));
        let exit = Some(RunnerExit { status: 3, was_signaled: true, oom_kills: 0 });
        let status = SlurmTaskStatus { exit, ..SlurmTaskStatus::default() };
        let expected = json!({
            "is_claimed": false,
            "departure": {"status": 3, "was_told": true, "oom_kills": 0},
            "is_concluded": false,
            "complaints": "",
            "log": status.log,
        });
        assert_eq!(json!(status), expected);
    }
}
