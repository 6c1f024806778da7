//! Slurm's nodes and jobs at one moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Instant,
};

use rustc_hash::FxHashMap;

use super::{
    cancels::Cancels,
    commands::Commands,
    direct::Reader,
    rows::{JobRow, NodeRow, Phase, hosts},
    sharing,
    sharing::Sharing,
};
use crate::model::NodeId;

pub(super) struct ClusterSnapshot {
    /// The snapshot shows everything that was done before this time.
    pub asked_at: Instant,
    /// This server's nodes. They are listed before the jobs, so a job that got onto a node before
    /// it was closed is in `jobs`.
    pub nodes: BTreeMap<NodeId, NodeRow>,
    pub jobs: Vec<JobRow>,
    pub sharing: Sharing,
    /// The nodes that jobs are on, listed or not: `sinfo` leaves out a node that is in no
    /// partition.
    busy: BTreeSet<NodeId>,
    /// The positions in `jobs` of this server's own jobs, by name.
    own_jobs: FxHashMap<String, Vec<usize>>,
}

impl ClusterSnapshot {
    pub(super) fn take(
        commands: &Commands,
        reader: &Reader,
        may_share: bool,
        cancels: &mut Cancels,
        is_holding: impl Fn(NodeId) -> bool,
    ) -> io::Result<Self> {
        let (asked_at, names) = (Instant::now(), &reader.names);
        let own = |row: NodeRow| Some((names.node_called(&row.name)?, row));
        let rows: Vec<_> = commands.nodes()?.into_iter().filter_map(own).collect();
        let members = rows.iter().filter(|(_, row)| row.partition == sharing::PARTITION).count();
        let nodes: BTreeMap<_, _> = rows.into_iter().collect();
        let can_share =
            may_share && members == nodes.len() && sharing::is_set_up(&commands.partitions()?);
        let (mut jobs, mut own_jobs) = (commands.jobs()?, FxHashMap::<_, Vec<_>>::default());
        let is_stuck = |id| nodes.get(&id).is_some_and(NodeRow::is_closed) && is_holding(id);
        let waits_for_space = |job: &JobRow| {
            hosts(&job.node_list)
                .into_iter()
                .filter_map(|name| names.node_called(&name))
                .any(is_stuck)
        };
        cancels.give_up_on(&mut jobs, waits_for_space, asked_at);
        for (position, job) in jobs.iter().enumerate().filter(|(_, job)| names.is_own_job(job)) {
            own_jobs.entry(job.name.clone()).or_default().push(position);
        }
        let placed = jobs.iter().filter(|job| job.phase() == Phase::Placed);
        let busy = placed.flat_map(|job| hosts(&job.node_list));
        let busy = busy.filter_map(|name| names.node_called(&name)).collect();
        let sharing = sharing_of(&jobs, reader, can_share);
        Ok(Self { asked_at, nodes, jobs, sharing, busy, own_jobs })
    }

    pub(super) fn has_jobs_on(&self, node: NodeId) -> bool {
        self.busy.contains(&node)
    }

    /// A name has several jobs if the reply to a submission was lost.
    pub(super) fn own_jobs_called(
        &self,
        name: &str,
    ) -> impl Iterator<Item = &JobRow> + Clone + use<'_> {
        self.own_jobs.get(name).into_iter().flatten().map(|&at| &self.jobs[at])
    }
}

fn sharing_of(jobs: &[JobRow], reader: &Reader, is_available: bool) -> Sharing {
    let has_direct_jobs = is_available && jobs.iter().any(|job| reader.needs_room(job));
    let mut sharing = Sharing { is_available, has_direct_jobs, ..Sharing::default() };
    for job in jobs {
        let list = match job.phase() {
            Phase::Placed => &job.node_list,
            Phase::Pending if reader.names.is_own_job(job) => &job.named_nodes,
            Phase::Pending | Phase::Over => continue,
        };
        let is_shared = job.partitions == sharing::PARTITION;
        let nodes = if is_shared { &mut sharing.shared } else { &mut sharing.ordinary };
        nodes.extend(hosts(list).iter().filter_map(|name| reader.names.node_called(name)));
    }
    sharing
}
