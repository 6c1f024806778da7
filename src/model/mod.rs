//! The plain data that modules share: ids, what the control step is told, and what it asks for.

mod action;
mod buying;
mod cloud_error;
mod cluster;
mod event;
mod fact;
mod history;
mod ids;
mod node;
mod node_bill;
mod quota;
mod scheduler_status;
mod summary;

pub use node::{Market, Usable};

pub(crate) use action::{
    Action, Backing, CloudCall, Launch, ScratchSpec, Start, Supply, TaskScratch, VolumeSpec,
};
pub(crate) use buying::Buying;
pub(crate) use cloud_error::CloudError;
pub(crate) use cluster::{ClusterCall, ClusterJob, ClusterLimits, NodeSize, Site};
pub(crate) use event::{Event, EventKind};
pub(crate) use fact::{Fact, Listing, Measurements, Outcome, Submission};
pub(crate) use history::{KindHistory, Observation};
pub(crate) use ids::{Attempt, NodeId, NotAnId, ScratchId, Space, TaskId, VolumeId};
pub(crate) use node::{NodeState, Overhead};
pub(crate) use node_bill::{NodeBill, Stay, apportion};
pub(crate) use quota::{Family, Quota, QuotaListing, QuotaOf};
pub(crate) use scheduler_status::SchedulerStatus;
pub(crate) use summary::{
    AttemptSummary, NodeSummary, Preemption, Summary, TaskState, TaskSummary, Totals,
};
