//! Telling an agent that is at work on an order from one that has stopped answering.

use std::time::{Duration, Instant};

use crate::protocol::{AgentCommand, node::LONGEST_POLL, slurm::SlurmCommand};

/// An agent that takes an order asks for the next at once.
const LONGEST_DELIVERY: Duration = Duration::from_secs(15);
/// An agent that is alive polls more often than this.
const LONGEST_GAP: Duration = LONGEST_POLL.saturating_add(LONGEST_DELIVERY);
/// After this its node is given up. Kubernetes and Slurm give a silent node as long.
const LONGEST_ABSENCE: Duration = Duration::from_mins(5);
/// An agent that is only cut off from the server releases its holds by itself before this, at the
/// default `scratch.hold_limit`.
const LONGEST_HOLD: Duration = Duration::from_mins(20);
/// An engine asks after each agent every few seconds. After a longer gap the server itself was away.
pub(super) const LONGEST_INATTENTION: Duration = Duration::from_mins(2);
/// Time for the node to replace its daemon, and for that one to answer.
const QUICK_COMMAND: Duration = Duration::from_mins(1);
/// For one that formats, unmounts or deletes.
const SLOW_COMMAND: Duration = Duration::from_mins(30);

/// When one node's agent was last heard from.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    since: Instant,
    /// When the first order since then was given.
    sent_at: Option<Instant>,
}

impl Silence {
    pub(super) fn since(heard_at: Instant) -> Self {
        Self { since: heard_at, sent_at: None }
    }

    pub(super) fn note_command(&mut self, now: Instant) {
        self.sent_at.get_or_insert(now);
    }

    pub(super) fn is_agent_lost(self, now: Instant) -> bool {
        now - self.since > LONGEST_ABSENCE
    }

    pub(super) fn has_outlasted_holds(self, now: Instant) -> bool {
        now - self.since > LONGEST_HOLD
    }

    /// Whether to stop waiting for an `command` that was given at `given_at`.
    pub(super) fn is_overdue(
        self,
        command: &AgentCommand,
        given_at: Instant,
        boot_deadline: Duration,
        now: Instant,
    ) -> bool {
        let is_silent = self.sent_at.is_some_and(|at| now - at > LONGEST_DELIVERY)
            || (now - self.since > LONGEST_GAP && now - given_at > LONGEST_DELIVERY);
        match command {
            // These are given before the node has booted.
            AgentCommand::SetUpNode { .. } | AgentCommand::Slurm(SlurmCommand::Declare(_)) => {
                now - given_at > boot_deadline
            }
            AgentCommand::Slurm(SlurmCommand::Status(_)) => {
                is_silent || now - given_at > QUICK_COMMAND
            }
            command if command.is_quick() => is_silent || now - given_at > QUICK_COMMAND,
            _ => is_silent || now - given_at > SLOW_COMMAND,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attempt, NodeId, ScratchId, TaskId};

    #[test]
    fn an_order_is_waited_for_only_while_its_agent_is_heard_and_within_its_own_limit() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let quick = AgentCommand::Leave(Attempt { task: TaskId(1), number: 1 });
        let slow = AgentCommand::RemoveScratch(ScratchId(1));
        let set_up = AgentCommand::SetUpNode { node: NodeId(1), scratch: None, swap: None };
        let overdue = |silence: Silence, given_at, now| {
            let boot_deadline = Duration::from_mins(10);
            [&quick, &slow, &set_up]
                .map(|command| silence.is_overdue(command, at(given_at), boot_deadline, at(now)))
        };

        let mut unheard = Silence::since(at(0));
        unheard.note_command(at(1));
        assert_eq!(overdue(unheard, 1, 10), [false; 3]);
        assert_eq!(overdue(unheard, 1, 17), [true, true, false]);
        assert_eq!(overdue(unheard, 20, 21), [true, true, false], "it is known to be silent");
        assert_eq!(overdue(unheard, 1, 602), [true; 3]);

        assert_eq!(overdue(Silence::since(at(2)), 1, 30), [false; 3]);
        assert_eq!(overdue(Silence::since(at(2)), 1, 40), [true, true, false]);
        assert_eq!(overdue(Silence::since(at(90)), 1, 100), [true, false, false]);
        assert_eq!(overdue(Silence::since(at(1900)), 1, 1901), [true; 3]);
        assert_eq!([299, 301].map(|now| unheard.is_agent_lost(at(now))), [false, true]);
    }
}
