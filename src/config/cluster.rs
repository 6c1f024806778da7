//! Whether tasks run on the cluster's own nodes, and the settings for that.

use std::path;

use super::{ConfigError, Purpose, draft::Draft};
use crate::{catalog::EngineKind, control::ClusterSettings};

const WHAT_IS_OFF: &str = "the cluster's own nodes have no agent, so these are off there: growing \
                           disk and swap, right-sizing, and notices of stalled tasks";

pub(super) fn settle(draft: &mut Draft, is_own_slurm: bool) -> Result<(), ConfigError> {
    let has_cloud = draft.can_launch_machines();
    let has_shared_dir =
        draft.policy.engine == EngineKind::Slurm && draft.fixed_nodes.slurm.shared_dir.is_some();
    let is_wanted = draft.fixed_nodes.is_wanted.unwrap_or(!has_cloud || has_shared_dir);
    let has_fixed_nodes = draft.policy.engine.capabilities().has_joining_nodes();
    if !is_wanted || !has_fixed_nodes || draft.purpose == Purpose::Estimate {
        return Ok(());
    }
    if is_own_slurm {
        let key = if has_shared_dir { "engine.slurm.shared_dir" } else { "engine.fixed_nodes" };
        return Err(draft.refuse(key, "it is for a cluster that you have; name that with --engine"));
    }
    if draft.fixed_nodes.slurm.scratch_dir.as_ref().is_some_and(|it| it.is_relative()) {
        return Err(draft.refuse("engine.slurm.scratch_dir", "give an absolute path on the nodes"));
    }
    if let Some(given) = &draft.fixed_nodes.slurm.shared_dir {
        let key = "engine.slurm.shared_dir";
        let absolute = path::absolute(draft.locate(key, given));
        draft.fixed_nodes.slurm.shared_dir =
            Some(absolute.map_err(|error| draft.refuse(key, error))?);
    }
    // With nothing to buy, the partitions that are served can only be those that tasks go to.
    if !has_cloud && draft.fixed_nodes.slurm.partitions.is_empty() {
        let served = draft.selector.iter().flat_map(|list| list.split(','));
        draft.fixed_nodes.slurm.partitions = served.map(|name| name.trim().to_owned()).collect();
    }
    draft.control.cluster = Some(ClusterSettings { has_cloud, ..draft.fixed_nodes.control });
    draft.notices.push(WHAT_IS_OFF.to_owned());
    Ok(())
}
