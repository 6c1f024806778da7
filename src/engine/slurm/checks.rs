//! Whether the cluster is set up for nodes that come and go.

use super::{commands::Commands, names::FEATURE, sharing};
use crate::{
    engine::Check,
    protocol::slurm,
    units::{Bytes, Gpus, Millicores},
};

/// The most of each resource that a job could be given.
#[derive(Clone, Copy)]
pub(crate) struct Largest {
    pub cpus: Millicores,
    pub memory: Bytes,
    pub disk: Bytes,
    pub gpus: Gpus,
}

/// A setting, what its value must hold, the line that cures it, and what is lost without it.
const NEEDS: [(&str, &str, &str, Option<&str>); 9] = [
    ("SelectType", "cons_tres", "select/cons_tres", None),
    (
        "SelectTypeParameters",
        "CR_CPU_MEMORY",
        "CR_CPU_Memory",
        Some("fewer jobs fit a node than was planned, or too many"),
    ),
    ("ProctrackType", "cgroup", "proctrack/cgroup", Some("no job is watched, so no scratch grows")),
    ("TaskPlugin", "cgroup", "task/cgroup", Some("no job's memory is limited or measured")),
    (
        "SchedulerParameters",
        "sched_interval",
        "sched_interval=1,bf_interval=1,batch_sched_delay=0",
        Some("a new node can stand idle for half a minute"),
    ),
    ("TmpFS", slurm::TMP, slurm::TMP, None),
    ("Prolog", slurm::HOOK, slurm::HOOK, Some(NO_TMPDIR)),
    ("TaskProlog", slurm::HOOK, slurm::HOOK, Some(NO_TMPDIR)),
    ("Epilog", slurm::HOOK, slurm::HOOK, Some(NO_TMPDIR)),
];
const NO_TMPDIR: &str =
    "direct jobs get no TMPDIR on scratch, unless your own script calls snugfit's";
const KILL_TIMEOUT: &str = "UnkillableStepTimeout";
/// This is longer than the default of `scratch.hold_limit` and the minute that follows it.
pub(super) const LEAST_KILL_SECONDS: u32 = 1000;

pub(crate) fn checks(largest: Largest, is_sizing: bool) -> Vec<Check> {
    let commands = Commands::default();
    let asked = commands.control(&["show", "config"]).and_then(|config| {
        let nodes = commands.control(&["--future", "--oneliner", "show", "nodes"])?;
        Ok((config, nodes, commands.partitions()?))
    });
    match asked {
        Ok((config, nodes, partitions)) => {
            let mut checks =
                evaluate(&config, &nodes, largest, rustix::process::geteuid().as_raw());
            checks.extend(
                is_sizing.then(|| sizing_checks(&config, &partitions)).into_iter().flatten(),
            );
            checks
        }
        Err(error) => {
            vec![Check::failed("slurm", error, "run the server where `scontrol ping` works")]
        }
    }
}

/// The value of `key` in the output of `scontrol show config`, which is empty if it has none.
fn setting<'a>(config: &'a str, key: &str) -> &'a str {
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    // Later releases number their prologs and epilogs: `Prolog[0]`.
    let found = pairs.find(|(name, _)| name.trim().trim_end_matches("[0]") == key);
    found.map_or("", |(_, value)| value.trim())
}

/// The setting, if any, by which Slurm itself holds a job to the memory that it was allocated.
fn memory_enforcer(config: &str) -> Option<&'static str> {
    let value = |key| setting(config, key);
    let mut parameters = value("JobAcctGatherParams").split(',');
    if parameters.any(|it| it.eq_ignore_ascii_case("OverMemoryKill")) {
        return Some("OverMemoryKill");
    }
    value("VSizeFactor")
        .starts_with(['1', '2', '3', '4', '5', '6', '7', '8', '9'])
        .then_some("VSizeFactor")
}

/// As [`memory_enforcer`], by the controller's present configuration.
pub(crate) fn find_memory_enforcer(commands: &Commands) -> Option<&'static str> {
    memory_enforcer(&commands.control(&["show", "config"]).ok()?)
}

/// What right-sized TES tasks need besides.
fn sizing_checks(config: &str, partitions: &str) -> [Check; 2] {
    let is_set_up = sharing::is_set_up(partitions);
    let partition = Check {
        subject: sharing::PARTITION.to_owned(),
        found: if is_set_up {
            "TES tasks can share cpus"
        } else {
            "no such partition is up and oversubscribed"
        }
        .to_owned(),
        cure: (!is_set_up).then(|| {
            format!(
                "put this in slurm.conf, or each TES task reserves whole cpus: {}",
                sharing::CONF_LINE
            )
        }),
        is_vital: false,
    };
    let enforcer = memory_enforcer(config);
    let kill = Check {
        subject: "OverMemoryKill, VSizeFactor".to_owned(),
        found: enforcer.map_or("off".to_owned(), |setting| format!("{setting} is on")),
        cure: enforcer.map(|setting| {
            format!("turn {setting} off in slurm.conf, or each TES task reserves all of its memory")
        }),
        is_vital: false,
    };
    [partition, kill]
}

fn evaluate(config: &str, nodes: &str, largest: Largest, user: u32) -> Vec<Check> {
    let value = |key| setting(config, key);
    let mut checks: Vec<Check> = Vec::new();
    for (key, part, line, loss) in NEEDS {
        let otherwise = loss.map(|loss| format!("; otherwise {loss}")).unwrap_or_default();
        let cure = (!value(key).contains(part))
            .then(|| format!("put {key}={line} in slurm.conf{otherwise}"));
        checks.push(Check {
            subject: key.to_owned(),
            found: value(key).to_owned(),
            cure,
            is_vital: loss.is_none(),
        });
    }
    let (most, known) =
        (value("MaxNodeCount").parse().unwrap_or(0), nodes.matches("NodeName=").count());
    checks.push(Check {
        subject: "MaxNodeCount".to_owned(),
        found: format!("{most}, with {known} taken"),
        cure: (most <= known).then(|| {
            "raise MaxNodeCount in slurm.conf, which is what allows dynamic nodes".to_owned()
        }),
        is_vital: true,
    });
    let is_admin = user == 0 || value("SlurmUser").ends_with(&format!("({user})"));
    checks.push(Check {
        subject: "SlurmUser".to_owned(),
        found: value("SlurmUser").to_owned(),
        cure: (!is_admin).then(|| "run the server as that user, or as a Slurm administrator, to drain and delete nodes".to_owned()),
        is_vital: false,
    });
    checks.extend([kill_timeout(value(KILL_TIMEOUT)), placeholder(nodes, largest)]);
    checks
}

/// A process that waits for a thin scratch to grow cannot be killed until it has.
fn kill_timeout(found: &str) -> Check {
    let seconds = found.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
    let cure = format!(
        "put {KILL_TIMEOUT}={LEAST_KILL_SECONDS} in slurm.conf; otherwise canceling a job that \
         waits for disk can drain its node"
    );
    let cure = (seconds < LEAST_KILL_SECONDS).then_some(cure);
    Check { subject: KILL_TIMEOUT.to_owned(), found: found.to_owned(), cure, is_vital: false }
}

/// Slurm refuses a job that is larger than every node it knows, so it needs a large placeholder
/// node that never runs.
fn placeholder(nodes: &str, largest: Largest) -> Check {
    let wanted = [
        ("CPUTot=", largest.cpus.get() / 1000),
        ("RealMemory=", largest.memory.get() >> 20),
        ("TmpDisk=", largest.disk.get() >> 20),
    ];
    let field = |line: &str, key: &str| {
        line.split(' ').find_map(|it| it.strip_prefix(key)).unwrap_or_default().to_owned()
    };
    let future = nodes.lines().filter(|line| {
        field(line, "State=").contains("FUTURE") && !field(line, "Partitions=").is_empty()
    });
    let is_large = |line: &&str| {
        wanted
            .iter()
            .all(|&(key, least)| field(line, key).parse().is_ok_and(|has: u64| has >= least))
    };
    let (all, large) = (future.clone().count(), future.filter(is_large).count());
    let [cpus, memory, disk] = wanted.map(|(_, amount)| amount);
    let gres = if largest.gpus > Gpus::ZERO {
        format!(" Gres=gpu:{}", largest.gpus)
    } else {
        String::new()
    };
    let cure = format!(
        "put this in slurm.conf, and in each partition that is served: NodeName=placeholder[1-8] State=FUTURE \
         CPUs={cpus} RealMemory={memory} TmpDisk={disk}{gres} Features={FEATURE},on-demand,spot,x86_64,arm64"
    );
    let found = match (all, large) {
        (0, _) => {
            "there is none, so Slurm refuses or holds jobs that are larger than its present nodes"
                .to_owned()
        }
        (_, 0) => {
            "it is smaller than the largest node that may be bought, and Slurm refuses larger jobs"
                .to_owned()
        }
        (_, large) => format!(
            "{large}, which is the most nodes that one job can ask for from an empty cluster"
        ),
    };
    Check {
        subject: "placeholder".to_owned(),
        found,
        cure: (large == 0).then_some(cure),
        is_vital: all == 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_default_kill_timeout_is_too_short() {
        assert_eq!(["60 sec", "1000 sec"].map(|it| kill_timeout(it).cure.is_some()), [true, false]);
    }

    #[test]
    fn settings_that_hold_a_job_to_its_allocation_are_found() {
        let found = ["NoOverMemoryKill", "UsePss,OverMemoryKill"].map(|it| {
            memory_enforcer(&format!("JobAcctGatherParams = {it}\nVSizeFactor = 0 percent"))
        });
        assert_eq!(found, [None, Some("OverMemoryKill")]);
        assert_eq!(memory_enforcer("VSizeFactor             = 110 percent"), Some("VSizeFactor"));
    }
}
