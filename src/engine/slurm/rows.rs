//! What `squeue` and `sinfo` print, and Slurm's notations.

use std::time::Duration;

use crate::units::{Bytes, Millicores, parse_duration};

/// In a job's comment, the text after this is snugfit's and the text before it is the user's.
pub(super) const SIGNATURE: &str = "snugfit: ";

/// A job, or all the pending tasks of an array.
#[derive(Clone, Debug, Default)]
pub(super) struct JobRow {
    pub id: String,
    pub array: String,
    /// The array index, such as `7`, or `1-9:2,20%4` for the pending tasks.
    pub indices: String,
    pub state: String,
    pub reason: String,
    pub partitions: String,
    pub cpus: u64,
    pub nodes: u64,
    pub tasks: u64,
    pub least_cpus: u64,
    /// The memory by node or by cpu. Zero asks for all that a node has.
    pub least_memory: String,
    pub tmp: String,
    /// `cpu=4,mem=2G,node=2`, for the whole job.
    pub tres: String,
    pub per_node: String,
    pub per_job: String,
    pub per_task: String,
    pub features: String,
    /// Whether the job takes whole nodes.
    pub is_exclusive: bool,
    pub dependency: String,
    pub is_held: bool,
    pub named_nodes: String,
    pub node_list: String,
    /// The status in the form that `wait` gives.
    pub exit_code: i32,
    /// Slurm counts whole seconds, so less than one is unknown.
    pub ran_for: Option<Duration>,
    pub user: u64,
    pub name: String,
    pub comment: String,
    pub folder: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Pending,
    /// The job has its nodes, until the last of its processes and its epilog have ended.
    Placed,
    Over,
}

impl JobRow {
    pub(super) const FIELDS: [&str; 29] = [
        "JobID",
        "ArrayJobID",
        "ArrayTaskID",
        "State",
        "Reason",
        "Partition",
        "NumCPUs",
        "NumNodes",
        "NumTasks",
        "MinCpus",
        "MinMemory",
        "MinTmpDisk",
        "tres-alloc",
        "tres-per-node",
        "tres-per-job",
        "tres-per-task",
        "Feature",
        "OverSubscribe",
        "Exclusive",
        "Dependency",
        "PriorityLong",
        "ReqNodes",
        "NodeList",
        "exit_code",
        "TimeUsed",
        "UserID",
        "Name",
        "Comment",
        "WorkDir",
    ];

    pub(super) fn new(cells: [&str; 29]) -> Self {
        let cells = cells.map(|cell| if ["N/A", "(null)"].contains(&cell) { "" } else { cell });
        let cell =
            |field| Self::FIELDS.iter().position(|it| *it == field).map_or("", |at| cells[at]);
        let text = |field| cell(field).to_owned();
        // Of a range such as `1-3` nodes, the least will do.
        let count =
            |field| cell(field).split('-').next().and_then(|it| it.parse().ok()).unwrap_or(1);
        Self {
            id: text("JobID"),
            array: text("ArrayJobID"),
            indices: text("ArrayTaskID"),
            state: text("State"),
            reason: text("Reason"),
            partitions: text("Partition"),
            cpus: count("NumCPUs"),
            nodes: count("NumNodes"),
            tasks: count("NumTasks"),
            least_cpus: count("MinCpus"),
            least_memory: text("MinMemory"),
            tmp: text("MinTmpDisk"),
            tres: text("tres-alloc"),
            per_node: text("tres-per-node"),
            per_job: text("tres-per-job"),
            per_task: text("tres-per-task"),
            features: text("Feature"),
            // A release that lacks the field leaves it empty, and means `--exclusive` by NO.
            is_exclusive: match cell("Exclusive") {
                "" => ["NO", "EXCLUSIVE"].contains(&cell("OverSubscribe")),
                exclusive => ["NODE", "TOPO"].contains(&exclusive),
            },
            dependency: text("Dependency"),
            is_held: cell("PriorityLong") == "0",
            named_nodes: text("ReqNodes"),
            node_list: text("NodeList"),
            exit_code: wait_status(cell("exit_code")).unwrap_or(0),
            ran_for: time_used(cell("TimeUsed")).filter(|time| !time.is_zero()),
            user: count("UserID"),
            name: text("Name"),
            comment: text("Comment"),
            folder: text("WorkDir"),
        }
    }

    pub(super) fn users_comment(&self) -> &str {
        self.comment.split(SIGNATURE).next().unwrap_or_default().trim_end()
    }

    /// A state that is not known here counts as placed, which keeps the job's node.
    pub(super) fn phase(&self) -> Phase {
        match self.state.as_str() {
            "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => {
                Phase::Pending
            }
            "COMPLETED" | "FAILED" | "CANCELLED" | "TIMEOUT" | "OUT_OF_MEMORY" | "NODE_FAIL"
            | "PREEMPTED" | "BOOT_FAIL" | "DEADLINE" | "REVOKED" => Phase::Over,
            _ => Phase::Placed,
        }
    }

    /// Whether a node is all that a pending job lacks, and not a dependency, a release or a quota.
    pub(super) fn lacks_only_nodes(&self) -> bool {
        const REASONS: [&str; 8] = [
            "None",
            "Resources",
            "Priority",
            "ReqNodeNotAvail",
            "Nodes required",
            "NodeDown",
            "PartitionConfig",
            "JobArrayTaskLimit",
        ];
        self.dependency.is_empty()
            && !self.is_held
            && REASONS.iter().any(|reason| self.reason.starts_with(reason))
    }

    /// The job's status as a shell gives it.
    pub(super) fn status(&self) -> i32 {
        match (self.exit_code & 0x7f, self.state.as_str()) {
            (_, "OUT_OF_MEMORY") => 137,
            (0, _) => self.exit_code >> 8,
            (signal, _) => 128 + signal,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct NodeRow {
    pub name: String,
    /// Such as `mixed+drain+dynamic_norm`.
    state: String,
    pub cpus: Millicores,
    pub memory: Bytes,
    pub partition: String,
}

impl NodeRow {
    pub(super) const FIELDS: [&str; 5] =
        ["NodeList", "StateComplete", "CPUs", "Memory", "PartitionName"];

    pub(super) fn new([name, state, cpus, memory, partition]: [&str; 5]) -> Self {
        Self {
            name: name.to_owned(),
            state: state.to_ascii_lowercase(),
            cpus: Millicores::cpus(cpus.parse().unwrap_or(0)),
            memory: Bytes::mib(memory.parse().unwrap_or(0)),
            partition: partition.to_owned(),
        }
    }

    fn is(&self, states: &[&str]) -> bool {
        self.state.split('+').any(|state| states.contains(&state))
    }

    pub(super) fn is_down(&self) -> bool {
        self.is(&["down"])
    }

    /// Whether Slurm starts no job on the node until someone resumes it.
    pub(super) fn is_closed(&self) -> bool {
        self.is(&["down", "drain", "fail", "invalid_reg"])
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is(&["idle", "mixed", "allocated"])
            && !self.is_closed()
            && !self.is(&["not_responding"])
    }
}

/// `M:SS`, `H:MM:SS` or `D-HH:MM:SS`.
pub(super) fn time_used(text: &str) -> Option<Duration> {
    let hours = if text.matches(':').count() == 1 { "0:" } else { "" };
    parse_duration(&format!("{hours}{text}"), None).ok()
}

/// `768` or, in Slurm's other notation, the status and the signal: `3:0`.
fn wait_status(text: &str) -> Option<i32> {
    let (status, rest) = text.split_once(':').unwrap_or(("0", text));
    Some(i32::from(status.parse::<u8>().ok()?) << 8 | rest.parse::<i32>().ok()?)
}

/// `1.50G`. A bare number counts MiB.
pub(super) fn size(text: &str) -> Option<Bytes> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "M" } else { "" };
    format!("{text}{unit}").parse().ok()
}

/// The numbers in `1-9:2,20`, in order.
pub(super) fn numbers(list: &str) -> impl Iterator<Item = u64> {
    let range = |part: &str| {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(
            (first.parse().ok()?..=last.parse().ok()?)
                .step_by(step.parse().ok().filter(|&it| it > 0)?),
        )
    };
    list.split(',').filter_map(range).flatten()
}

/// The names in `a,b[1-3,7]`. Only a name's last number can vary, and it loses its leading zeros.
pub(super) fn hosts(list: &str) -> Vec<String> {
    let mut depth = 0;
    let parts = list.split(|character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    });
    let names = |part: &str| match part.strip_suffix(']').and_then(|it| it.rsplit_once('[')) {
        Some((stem, range)) => numbers(range).map(|number| format!("{stem}{number}")).collect(),
        None => vec![part.to_owned()],
    };
    parts.filter(|part| !part.is_empty()).flat_map(names).collect()
}
