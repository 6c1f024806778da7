//! Fractions of a cpu for TES tasks.
//!
//! Slurm grants only whole cpus, but lets the jobs of an oversubscribed partition share them, and
//! still counts their memory. It never puts such a job and an ordinary one on the same node, so a
//! direct job cannot land on shared cpus. The step knows nothing of that rule, so it is offered
//! fractions only while there are no ordinary jobs to place or to work round.

use std::collections::BTreeSet;

use crate::{model::NodeId, units::Millicores};

pub(super) const PARTITION: &str = "snugfit-shared";
/// The partition's line in slurm.conf. `SlurmUser` may use it as well as root.
pub(super) const CONF_LINE: &str =
    "PartitionName=snugfit-shared Nodes=ALL OverSubscribe=FORCE:100 Hidden=YES AllowGroups=root";

/// How this server's nodes are used at one moment.
#[derive(Debug, Default)]
pub(super) struct Sharing {
    /// The partition takes jobs, and has all of this server's nodes.
    pub is_available: bool,
    /// A direct job runs on one of the nodes, or waits for a node.
    pub has_direct_jobs: bool,
    /// The nodes that have or await jobs of [`PARTITION`].
    pub shared: BTreeSet<NodeId>,
    /// The nodes that have or await other jobs.
    pub ordinary: BTreeSet<NodeId>,
}

impl Sharing {
    pub(super) fn offers_fractions(&self) -> bool {
        self.is_available && !self.has_direct_jobs && self.ordinary.is_empty()
    }

    /// Whether a TES task with these cpus reserved on `node` goes to [`PARTITION`].
    pub(super) fn takes(&self, node: NodeId, cpus: Millicores) -> bool {
        // The step may have placed a fraction just before a direct job came.
        let must_share = self.shared.contains(&node) || !cpus.get().is_multiple_of(1000);
        self.is_available && !self.ordinary.contains(&node) && (must_share || !self.has_direct_jobs)
    }
}

/// Whether the partition is set up, by the output of `scontrol --oneliner show partition`.
pub(super) fn is_set_up(partitions: &str) -> bool {
    partitions.lines().any(|line| {
        let field = |key| line.split(' ').find_map(|it| it.strip_prefix(key));
        let jobs_per_cpu = field("OverSubscribe=FORCE:").and_then(|it| it.parse::<u32>().ok());
        field("PartitionName=") == Some(PARTITION)
            && field("State=") == Some("UP")
            && jobs_per_cpu > Some(1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_shares_cpus_unless_that_would_keep_it_or_a_direct_job_off_its_node() {
        let (shared, ordinary, empty) = (NodeId(1), NodeId(2), NodeId(3));
        let mut sharing =
            Sharing { is_available: true, shared: [shared].into(), ..Sharing::default() };
        let takes = |sharing: &Sharing, millicores| {
            [shared, ordinary, empty].map(|node| sharing.takes(node, Millicores::new(millicores)))
        };
        assert!(sharing.offers_fractions());
        sharing.ordinary.insert(ordinary);
        assert!(!sharing.offers_fractions());
        assert_eq!(takes(&sharing, 1000), [true, false, true]);
        sharing.has_direct_jobs = true;
        assert_eq!(takes(&sharing, 1000), [true, false, false]);
        assert_eq!(takes(&sharing, 300), [true, false, true]);
        sharing.is_available = false;
        assert_eq!(takes(&sharing, 300), [false; 3]);
    }

    #[test]
    fn the_partition_must_be_up_and_oversubscribed() {
        let shown = "PartitionName=main OverSubscribe=NO State=UP\n\
                     PartitionName=snugfit-shared OverSubscribe=FORCE:100 State=UP\n";
        assert!(is_set_up(shown));
        for (good, bad) in
            [("FORCE:100", "FORCE:1"), ("FORCE", "YES"), ("UP", "DOWN"), ("-shared", "")]
        {
            assert!(!is_set_up(&shown.replace(good, bad)), "{bad}");
        }
    }
}
