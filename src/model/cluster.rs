//! The machines that users already have, on which their own engine places the work.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Attempt, NodeId, NotAnId};
use crate::{
    task::Request,
    units::{Bytes, Gpus, Millicores},
};

/// Where an attempt ran. It is stored as a node's id, and as 0 for the cluster, since ids start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "NodeId", into = "NodeId")]
pub(crate) enum Site {
    /// One of the cluster's own nodes, which snugfit neither chooses nor pays for.
    Cluster,
    Node(NodeId),
}

impl Site {
    const CLUSTER_ID: NodeId = NodeId(0);
    pub(crate) const CLUSTER_NAME: &str = "cluster";

    pub(crate) fn node(self) -> Option<NodeId> {
        match self {
            Self::Cluster => None,
            Self::Node(node) => Some(node),
        }
    }

    /// The site's name as it stands in a sentence.
    pub(crate) fn in_words(name: &str) -> &str {
        if name == Self::CLUSTER_NAME { "the cluster" } else { name }
    }
}

impl From<NodeId> for Site {
    fn from(node: NodeId) -> Self {
        if node == Self::CLUSTER_ID { Self::Cluster } else { Self::Node(node) }
    }
}

impl From<Site> for NodeId {
    fn from(site: Site) -> Self {
        site.node().unwrap_or(Site::CLUSTER_ID)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str(Self::CLUSTER_NAME),
            Self::Node(node) => node.fmt(f),
        }
    }
}

impl FromStr for Site {
    type Err = NotAnId;
    fn from_str(text: &str) -> Result<Self, NotAnId> {
        if text == Self::CLUSTER_NAME { Ok(Self::Cluster) } else { text.parse().map(Self::Node) }
    }
}

/// What the step asks of the cluster's queue. Each leads to [`Fact::Ended`](super::Fact::Ended) in
/// the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClusterCall {
    /// For an attempt that the engine already knows, this only reports again.
    Submit(ClusterJob),
    /// End the attempt as canceled if it has not started, and otherwise let it run.
    Recall(Attempt),
    Cancel(Attempt),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterJob {
    pub attempt: Attempt,
    pub request: Request,
    /// How long the job may run. With none, the cluster's default holds.
    pub time: Option<Duration>,
    /// It was seen to start, so if the cluster no longer has it, it must not be made again.
    pub has_started: bool,
}

/// The most that the cluster gives to one job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterLimits {
    /// Each size of node that it has. The list is empty if the engine cannot tell.
    pub sizes: Vec<NodeSize>,
    pub longest_job: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeSize {
    pub cpus: Millicores,
    pub memory: Bytes,
    pub gpus: Gpus,
}

impl NodeSize {
    pub(crate) fn of(request: &Request) -> Self {
        Self { cpus: request.cpus, memory: request.memory, gpus: request.gpus }
    }

    pub(crate) fn holds(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory && self.gpus >= other.gpus
    }
}

impl fmt::Display for NodeSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpus, memory, gpus } = *self;
        let plural = |is_one| if is_one { "" } else { "s" };
        write!(f, "{cpus} cpu{}", plural(cpus == Millicores::cpus(1)))?;
        if gpus > Gpus::ZERO {
            write!(f, ", {gpus} GPU{}", plural(gpus == Gpus::whole(1)))?;
        }
        write!(f, " and {memory} of memory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_stored_as_a_nodes_id_was() {
        let sites = [Site::Node(NodeId(7)), Site::Cluster];
        assert_eq!(serde_json::to_string(&sites).unwrap(), "[7,0]");
        assert_eq!(serde_json::from_str::<[Site; 2]>("[7,0]").unwrap(), sites);
        assert_eq!(sites.map(|site| site.to_string().parse()), sites.map(Ok));
    }
}
