//! The actions that have not been answered yet. With none outstanding, nothing is about to change.

use std::collections::BTreeSet;

use crate::model::{Action, Attempt, CloudCall, CloudError, Fact, NodeId, VolumeId};

#[derive(Default)]
pub(super) struct Outstanding(BTreeSet<Answer>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Joined(NodeId),
    Closed(NodeId),
    Deleted(NodeId),
    Volume(VolumeId),
    Ended(Attempt),
}

impl Outstanding {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, action: &Action) {
        self.0.extend(match action {
            Action::Call(call) => Some(answer_to(call)),
            Action::Start(start) => Some(Answer::Ended(start.attempt)),
            Action::Close(node) => Some(Answer::Closed(*node)),
            Action::List
            | Action::ListQuotas
            | Action::Cancel(_)
            | Action::Cluster(_)
            | Action::Supply { .. }
            | Action::Report(_) => None,
        });
    }

    pub(super) fn settle(&mut self, fact: &Fact) {
        let answer = match fact {
            // The step will repeat the call, or the node has yet to join.
            Fact::Replied {
                result: Err(CloudError::Throttled | CloudError::OutcomeUnknown(_)),
                ..
            }
            | Fact::Replied { call: CloudCall::Launch(_), result: Ok(()) } => return,
            Fact::Replied { call: CloudCall::DeleteNode(node), .. } => {
                self.0.remove(&Answer::Joined(*node));
                Answer::Deleted(*node)
            }
            Fact::Replied { call, .. } => answer_to(call),
            Fact::Joined { node, .. } => Answer::Joined(*node),
            Fact::Closed { node, .. } => Answer::Closed(*node),
            Fact::Ended { attempt, .. } => Answer::Ended(*attempt),
            _ => return,
        };
        self.0.remove(&answer);
    }
}

fn answer_to(call: &CloudCall) -> Answer {
    match call {
        CloudCall::Launch(launch) => Answer::Joined(launch.node),
        CloudCall::DeleteNode(node) => Answer::Deleted(*node),
        CloudCall::Attach { volume, .. } | CloudCall::Enlarge(volume) => Answer::Volume(volume.id),
        CloudCall::DeleteVolume(volume) => Answer::Volume(*volume),
    }
}
