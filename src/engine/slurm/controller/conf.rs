//! The `slurm.conf` of snugfit's own Slurm, for its server and for its nodes.

use std::{net::IpAddr, path::Path, time::Duration};

use crate::{
    engine::slurm::{checks::LEAST_KILL_SECONDS, names::FEATURE, sharing},
    protocol::slurm::{HOOK, NODE_MUNGE_SOCKET, TMP},
};

/// What is the same in every cluster. docs/reference/slurm.md gives the reasons.
const FIXED: &str = "\
ClusterName=snugfit
MailProg=/bin/true
SrunPortRange=60001-63000
DebugFlags=NO_CONF_HASH
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
GresTypes=gpu
MaxNodeCount=5000
MaxJobCount=100000
MaxArraySize=10001
TreeWidth=65533
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
";
/// Larger than any cloud's node. Their number is the most nodes that one job can ask for.
const PLACEHOLDERS: &str = "NodeName=placeholder[1-32] State=FUTURE CPUs=896 RealMemory=33554432 \
                            TmpDisk=67108864 Gres=gpu:16";
/// A held process can be killed within this long after its hold ends.
const KILL_MARGIN: Duration = Duration::from_secs(100);
/// Slurm keeps its timeouts in 16 bits, and gives the two highest values other meanings.
const LONGEST_TIMEOUT: u64 = 65_533;

pub(super) struct Conf<'a> {
    /// The name or address by which nodes reach the controller, and the address that it stands for.
    pub host: &'a str,
    pub address: IpAddr,
    pub port: u16,
    pub user: u32,
    pub hold_limit: Duration,
    pub node_types: &'a [&'a str],
}

impl Conf<'_> {
    /// `folder` holds the controller's state, and `socket` is that of its `munged`.
    pub(super) fn for_server(&self, folder: &Path, socket: &Path) -> String {
        let (folder, socket) = (folder.display(), socket.display());
        format!(
            "{}AuthInfo=\"socket={socket}\"\n\
             StateSaveLocation=\"{folder}/state\"\n\
             SlurmctldPidFile=\"{folder}/slurmctld.pid\"\n\
             SlurmctldDebug=error\n\
             SlurmctldSyslogDebug=quiet\n",
            self.shared()
        )
    }

    pub(super) fn for_node(&self) -> String {
        let shared = self.shared();
        format!("{shared}AuthInfo=socket={NODE_MUNGE_SOCKET}\nSlurmdLogFile=/var/log/slurmd.log\n")
    }

    fn shared(&self) -> String {
        let Self { host, address, port, user, hold_limit, node_types } = self;
        let family = if address.is_ipv6() { ",EnableIPv6" } else { "" };
        let kill = (*hold_limit + KILL_MARGIN).as_secs();
        let kill = kill.clamp(LEAST_KILL_SECONDS.into(), LONGEST_TIMEOUT);
        let features = [FEATURE, "on-demand", "spot", "x86_64", "arm64"].iter();
        let features: Vec<&str> =
            features.chain(node_types.iter().filter(|it| is_feature(it))).copied().collect();
        // Slurm takes `localhost` to mean whichever machine the controller is started on.
        format!(
            "# snugfit writes this file at each start, so changes to it are lost.\n\
             SlurmctldHost=localhost({host})\n\
             SlurmctldPort={port}\n\
             CommunicationParameters=NoCtldInAddrAny{family}\n\
             SlurmUser={user}\n\
             {FIXED}\
             UnkillableStepTimeout={kill}\n\
             TmpFS={TMP}\n\
             Prolog={HOOK}\n\
             TaskProlog={HOOK}\n\
             Epilog={HOOK}\n\
             {PLACEHOLDERS} Features={}\n\
             PartitionName=main Nodes=ALL Default=YES\n\
             PartitionName={} Nodes=ALL OverSubscribe=FORCE:100 Hidden=YES\n",
            features.join(","),
            sharing::PARTITION
        )
    }
}

/// A catalog's file may give a type any name, which must not become a line of the configuration.
fn is_feature(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Whether `slurm.conf` can name `path`. It has no way to quote these characters.
pub(super) fn can_name(path: &Path) -> bool {
    let is_special = |c: char| c.is_control() || "\"#%,\\".contains(c);
    path.to_str().is_some_and(|text| !text.contains(is_special))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn conf(hold_limit: Duration, node_types: &[&str]) -> String {
        let (host, address) = ("head.test", Ipv4Addr::LOCALHOST.into());
        Conf { host, address, port: 6817, user: 0, hold_limit, node_types }.for_node()
    }

    #[test]
    fn a_types_name_cannot_add_a_setting() {
        let conf = conf(Duration::ZERO, &["m5.large", "a\nProlog=/bin/sh", "b State=IDLE"]);
        assert!(conf.contains(",arm64,m5.large\n") && !conf.contains("/bin/sh"), "{conf}");
        assert!(can_name(Path::new("/home/a b/é")) && !can_name(Path::new("/a\"\nb")));
    }

    #[test]
    fn slurm_waits_for_a_held_job_for_as_long_as_it_can() {
        for (minutes, seconds) in [(1, 1000), (60, 3700), (100_000, 65_533)] {
            let conf = conf(Duration::from_mins(minutes), &[]);
            assert!(conf.contains(&format!("UnkillableStepTimeout={seconds}\n")), "{conf}");
        }
    }
}
