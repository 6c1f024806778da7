//! Where tasks stand, and why.

use std::sync::Arc;

use super::{
    State,
    ledger::{Stage, TaskPhase},
};
use crate::{
    model::{Tally, TaskId, TaskState},
    units::Elapsed,
};

impl State {
    pub(crate) fn tally(&self) -> Tally {
        let (running, ended) = (self.running_tasks, self.ended_tasks);
        Tally {
            waiting: self.ledger.tasks.len() - running - ended,
            running,
            ended,
            nodes: self.ledger.nodes.len(),
            volumes: self.ledger.volumes.len(),
        }
    }

    /// A task's state and, unless it is running or ended well, the reason for it.
    pub(crate) fn status(&self, task: TaskId) -> Option<(TaskState, Option<Arc<str>>)> {
        let record = self.ledger.tasks.get(&task)?;
        let reason = match &record.phase {
            TaskPhase::Ended { state, reason } => return Some((*state, reason.clone())),
            TaskPhase::Unseen => "waiting to hear from its scheduler".into(),
            TaskPhase::Waiting => {
                let line = self.ruled_out.find(record.kind, &record.request);
                let line = self.queue.find(record.kind, &record.request).or(line)?;
                line.blocked_by.clone().unwrap_or_else(|| self.wait_for_company())
            }
            TaskPhase::Placed(placement) => match (placement.stage, placement.node) {
                (Stage::Running { .. }, _) => return Some((TaskState::Running, None)),
                (_, node) if self.settings.is_dry_run => {
                    let node_type = &self.ledger.nodes.get(&node)?.launch.node_type;
                    format!("this is a dry run; it would run on {node} ({node_type})").into()
                }
                (Stage::AwaitingNode, node) => format!("waiting for {node} to boot").into(),
                (Stage::AwaitingVolume, node) => {
                    format!("waiting for its volume to be attached to {node}").into()
                }
                (Stage::Reserved { .. }, node) => {
                    format!("waiting for its scheduler to place it; {node} has room").into()
                }
                (Stage::Starting, node) => format!("starting on {node}").into(),
            },
        };
        Some((TaskState::Waiting, Some(reason)))
    }

    /// The reason of a waiting task that nothing blocks.
    pub(super) fn wait_for_company(&self) -> Arc<str> {
        let window = Elapsed(self.settings.batch_window);
        format!("waiting up to {window} for tasks to share a node with (scale.batch_window)").into()
    }
}
