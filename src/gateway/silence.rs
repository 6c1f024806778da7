//! Telling an agent that is at work on a command from one that has stopped answering.

use std::time::{Duration, Instant};

use crate::protocol::{AgentCommand, node::LONGEST_POLL, slurm::SlurmCommand};

/// An agent polls again as soon as it takes a command, so it is heard from within this time.
const LONGEST_DELIVERY: Duration = Duration::from_secs(15);
/// An agent that is alive polls more often than this.
const LONGEST_POLL_GAP: Duration = LONGEST_POLL.saturating_add(LONGEST_DELIVERY);
/// After this much silence the node is given up. Kubernetes and Slurm wait as long.
const LOST_AFTER: Duration = Duration::from_mins(5);
/// An agent that is only cut off from the server releases its holds by itself before this, at the
/// default `scratch.hold_limit`.
const LONGEST_HOLD: Duration = Duration::from_mins(20);
/// An engine checks on each agent every few seconds. A longer gap means the server was away.
pub(super) const LONGEST_CHECK_GAP: Duration = Duration::from_mins(2);
/// Long enough for the node to replace its daemon, and for the new one to reply.
const QUICK_TIMEOUT: Duration = Duration::from_mins(1);
/// The timeout of a command that formats, unmounts or deletes.
const SLOW_TIMEOUT: Duration = Duration::from_mins(30);

/// When one node's agent was last heard from.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    since: Instant,
    /// When the first command since then was sent.
    first_command_at: Option<Instant>,
}

impl Silence {
    pub(super) fn since(heard_at: Instant) -> Self {
        Self { since: heard_at, first_command_at: None }
    }

    pub(super) fn note_command(&mut self, now: Instant) {
        self.first_command_at.get_or_insert(now);
    }

    pub(super) fn is_agent_lost(self, now: Instant) -> bool {
        now - self.since > LOST_AFTER
    }

    pub(super) fn has_outlasted_holds(self, now: Instant) -> bool {
        now - self.since > LONGEST_HOLD
    }

    /// Whether to stop waiting for a `command` that was sent at `sent_at`.
    pub(super) fn is_overdue(
        self,
        command: &AgentCommand,
        sent_at: Instant,
        boot_deadline: Duration,
        now: Instant,
    ) -> bool {
        let is_silent = self.first_command_at.is_some_and(|at| now - at > LONGEST_DELIVERY)
            || (now - self.since > LONGEST_POLL_GAP && now - sent_at > LONGEST_DELIVERY);
        match command {
            // These commands are sent before the node has booted.
            AgentCommand::SetUpNode { .. } | AgentCommand::Slurm(SlurmCommand::Declare(_)) => {
                now - sent_at > boot_deadline
            }
            AgentCommand::Slurm(SlurmCommand::Status(_)) => {
                is_silent || now - sent_at > QUICK_TIMEOUT
            }
            command if command.is_quick() => is_silent || now - sent_at > QUICK_TIMEOUT,
            _ => is_silent || now - sent_at > SLOW_TIMEOUT,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attempt, NodeId, ScratchId, TaskId};

    #[test]
    fn a_command_is_waited_for_only_while_its_agent_is_heard_and_within_its_own_limit() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let quick = AgentCommand::Leave(Attempt { task: TaskId(1), number: 1 });
        let slow = AgentCommand::RemoveScratch(ScratchId(1));
        let set_up = AgentCommand::SetUpNode { node: NodeId(1), scratch: None, swap: None };
        let overdue = |silence: Silence, sent_at, now| {
            let boot_deadline = Duration::from_mins(10);
            [&quick, &slow, &set_up]
                .map(|command| silence.is_overdue(command, at(sent_at), boot_deadline, at(now)))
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
