//! What a live trial showed, and the report that follows from it.

use crate::{
    model::EventKind,
    report::{
        Finding,
        Health::{Failed, Ok as Fine, Warning},
    },
    units::{Bytes, Dollars},
};

const NODE_CURE: &str = "the server's log has what the node reported. If it has nothing, see that \
                         nodes can reach the server and their distribution's packages";

pub(super) struct Evidence {
    /// The events of the task, and of nodes since it was submitted, oldest first.
    pub events: Vec<(EventKind, String)>,
    /// Where the task ran, if it started.
    pub node: Option<String>,
    /// How much the task wrote and read back, or else why it did not.
    pub outcome: Result<Bytes, String>,
    pub clean_up: CleanUp,
    pub cost: Option<Dollars>,
}

pub(super) enum CleanUp {
    Done,
    /// The node is in use, or is kept for a minimum.
    NodeIsWanted,
    /// The trial ended before the node had gone.
    Unfinished,
}

impl Evidence {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let task = match &self.outcome {
            Ok(size) => {
                Finding::new(Fine, "live: task", format!("wrote {size}, and read it back intact"))
            }
            Err(reason) => Finding::new(Failed, "live: task", reason),
        };
        let cost = self.cost.map(|cost| Finding::new(Fine, "live: cost", cost));
        [Some(self.boot()), Some(task), self.growth(), Some(self.clean_up()), cost]
            .into_iter()
            .flatten()
            .collect()
    }

    fn messages(&self, kinds: &[EventKind]) -> Option<String> {
        let wanted = self.events.iter().filter(|(kind, _)| kinds.contains(kind));
        let mut messages: Vec<&str> = wanted.map(|(_, message)| message.as_str()).collect();
        messages.dedup();
        (!messages.is_empty()).then(|| messages.join("\n"))
    }

    fn boot(&self) -> Finding {
        use EventKind::{LaunchFailed, NodeLaunched, NodeLost, NodeReady};
        const SUBJECT: &str = "live: node";
        match (&self.node, self.messages(&[NodeLaunched, LaunchFailed, NodeReady, NodeLost])) {
            (Some(_), Some(story)) => Finding::new(Fine, SUBJECT, story),
            (Some(node), None) => Finding::new(
                Warning,
                SUBJECT,
                format!("{node} was there already, so none was bought"),
            )
            .cured_by("try again when the fleet is empty"),
            (None, Some(story)) => Finding::new(Failed, SUBJECT, story).cured_by(NODE_CURE),
            (None, None) => Finding::new(Failed, SUBJECT, "none was bought"),
        }
    }

    /// A task that never ran says nothing about growth.
    fn growth(&self) -> Option<Finding> {
        const SUBJECT: &str = "live: growth";
        let grown = self.messages(&[EventKind::DiskGrown, EventKind::DiskAttached]);
        Some(match (self.messages(&[EventKind::GrowthFailed]), grown) {
            (Some(failures), None) => Finding::new(Failed, SUBJECT, failures),
            (Some(failures), Some(grown)) => {
                Finding::new(Warning, SUBJECT, format!("{grown}\n{failures}"))
            }
            (None, Some(grown)) => Finding::new(Fine, SUBJECT, grown),
            (None, None) if self.outcome.is_err() => return None,
            (None, None) => Finding::new(Warning, SUBJECT, "the scratch did not grow")
                .cured_by("if this engine grows scratch, give a larger --write"),
        })
    }

    fn clean_up(&self) -> Finding {
        const SUBJECT: &str = "live: clean-up";
        match self.clean_up {
            CleanUp::Done => Finding::new(Fine, SUBJECT, "no node or volume of the trial is left"),
            CleanUp::NodeIsWanted => {
                Finding::new(Warning, SUBJECT, "the node stays for other work, or for --min-nodes")
            }
            CleanUp::Unfinished => {
                let cause = self.messages(&[EventKind::DeleteFailed]);
                Finding::new(Failed, SUBJECT, cause.unwrap_or("a node may still bill".to_owned()))
                    .cured_by("run `snugfit down`")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{EventKind::*, *};

    fn statuses(events: &[EventKind], has_run: bool, clean_up: CleanUp) -> Vec<String> {
        let evidence = Evidence {
            events: events.iter().map(|&kind| (kind, format!("{kind:?}"))).collect(),
            node: has_run.then(|| "n1".to_owned()),
            outcome: if has_run { Ok(Bytes::gib(8)) } else { Err("canceled".to_owned()) },
            clean_up,
            cost: None,
        };
        let status = |it| serde_json::json!(it)["status"].as_str().unwrap().to_owned();
        evidence.findings().into_iter().map(status).collect()
    }

    #[test]
    fn only_what_was_seen_to_happen_counts_as_proved() {
        let whole = [LaunchFailed, NodeLaunched, NodeReady, DiskAttached];
        assert_eq!(statuses(&whole, true, CleanUp::Done), ["ok"; 4]);
        assert_eq!(
            statuses(&[], true, CleanUp::NodeIsWanted),
            ["warning", "ok", "warning", "warning"]
        );
        let never_joined = statuses(&[NodeLaunched, NodeLost], false, CleanUp::Unfinished);
        assert_eq!(never_joined, ["failed"; 3]);
        assert_eq!(statuses(&[NodeReady, GrowthFailed], true, CleanUp::Done)[2], "failed");
    }
}
