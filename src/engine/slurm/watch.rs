//! Polling Slurm, and acting on each snapshot: nodes that join, fail and empty, and comments on
//! jobs.

use std::{
    collections::BTreeSet,
    io, mem,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use super::{
    cancels::Cancels,
    rows::{JobRow, NodeRow, Phase, SIGNATURE},
    shared::Shared,
    snapshot::ClusterSnapshot,
};
use crate::{
    host::Locked,
    model::{Fact, NodeId, Outcome, Usable},
    protocol::Contact,
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a poll is this many times as long as the poll took, within the bounds, to spare
/// a busy controller.
const PAUSE_FACTOR: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A node that drops out of Slurm's list may be alive, and has this long to report how its tasks
/// ended.
const MISSING_NODE_TIMEOUT: Duration = Duration::from_mins(1);
/// The most comments that one poll writes, since each is a call to the controller.
const COMMENTS_PER_POLL: usize = 20;
/// Slurm allows 1,024 bytes.
const LONGEST_COMMENT: usize = 1000;

/// Returns once the engine has gone.
pub(super) fn poll_forever(shared: &Weak<Shared>) {
    let (mut last_failure, mut cancels) = (None, Cancels::default());
    while let Some(shared) = shared.upgrade() {
        let began = Instant::now();
        let may_share = shared.state.locked().may_share;
        let is_holding = |node| shared.agent.is_holding(node);
        let snapshot = ClusterSnapshot::take(
            &shared.commands,
            &shared.reader,
            may_share,
            &mut cancels,
            is_holding,
        )
        .map(Arc::new);
        let pause = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        shared.state.locked().snapshot = snapshot.as_ref().ok().cloned();
        shared.changed.notify_all();
        let failure =
            snapshot.and_then(|it| shared.act_on(&it, &mut cancels)).err().map(|it| it.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("{failure}; `snugfit doctor` checks the set-up");
        }
        last_failure = failure;
        drop(shared);
        thread::sleep(pause);
    }
}

impl Shared {
    /// One failure does not stop the other actions, and all are tried again at the next poll.
    fn act_on(&self, snapshot: &ClusterSnapshot, cancels: &mut Cancels) -> io::Result<()> {
        self.follow_nodes(snapshot);
        let state = self.state.locked();
        let gone =
            snapshot.nodes.iter().filter(|(id, it)| it.is_down() || state.released.contains(id));
        let gone: Vec<&str> = gone.map(|(_, node)| node.name.as_str()).collect();
        drop(state);
        let deleted =
            gone.into_iter().map(|node| self.commands.remove_node(node)).fold(Ok(()), Result::and);
        let (canceled, handled) =
            (self.cancel_jobs(snapshot, cancels), self.handle_lost_agents(snapshot));
        let (drained, written) = (self.drain(snapshot), self.write_comments(snapshot));
        [drained, written, deleted, canceled, handled].into_iter().collect()
    }

    fn cancel_jobs(&self, snapshot: &ClusterSnapshot, cancels: &mut Cancels) -> io::Result<()> {
        let mut state = self.state.locked();
        let mut jobs = mem::take(&mut state.withdrawals);
        state.abandoned.retain(|name| {
            let live = snapshot.own_jobs_called(name).filter(|job| job.phase() != Phase::Over);
            jobs.extend(live.clone().map(|job| job.id.clone()));
            live.count() > 0
        });
        drop(state);
        jobs.iter().for_each(|job| cancels.note(job, Instant::now()));
        jobs.iter().map(|job| self.commands.cancel(job)).fold(Ok(()), Result::and)
    }

    /// A node whose agent is lost takes no more jobs. Jobs that the agent had frozen would never
    /// end, so their node is set down.
    fn handle_lost_agents(&self, snapshot: &ClusterSnapshot) -> io::Result<()> {
        let has_joined = |id| self.state.locked().nodes.get(id).is_some_and(|it| it.has_joined);
        let joined = snapshot.nodes.iter().filter(|(id, _)| has_joined(id));
        let handle = |(&node, row): (&NodeId, &NodeRow)| match self.agent.contact(node) {
            Contact::Lost if !row.is_closed() => {
                tracing::warn!(%node, "its agent has stopped answering, so it is drained");
                self.commands.set_node_state(&row.name, "DRAIN")
            }
            Contact::LostWhileHolding => self.commands.set_node_state(&row.name, "DOWN"),
            Contact::Kept | Contact::Lost => Ok(()),
        };
        joined.map(handle).fold(Ok(()), Result::and)
    }

    fn follow_nodes(&self, snapshot: &ClusterSnapshot) {
        let (mut state, mut failed) = (self.state.locked(), BTreeSet::new());
        for (&id, node) in &mut state.nodes {
            let is_busy = snapshot.has_jobs_on(id);
            let is_missing = node.has_joined && !is_busy && !snapshot.nodes.contains_key(&id);
            node.missing_since.take_if(|_| !is_missing);
            // Slurm starts no direct job beside jobs that share cpus, so the job needs another node.
            if node.awaits_direct_job && snapshot.sharing.shared.contains(&id) {
                (self.report)(Fact::Unusable(id));
            }
            // A node that got jobs before it was drained must not be deleted at its boot deadline.
            let is_in_use = |row: &NodeRow| row.is_ready() || (is_busy && !row.is_down());
            match snapshot.nodes.get(&id) {
                Some(row) if is_in_use(row) && !mem::replace(&mut node.has_joined, true) => {
                    let usable =
                        Usable { cpus: row.cpus, memory: row.memory, local_disk: node.local_disk };
                    (self.report)(Fact::Joined { node: id, usable });
                }
                Some(row) if row.is_down() => drop(failed.insert(id)),
                None if is_missing => match node.missing_since {
                    Some(since) if since.elapsed() > MISSING_NODE_TIMEOUT => {
                        failed.insert(id);
                    }
                    Some(_) => {}
                    None => {
                        node.missing_since = Some(Instant::now());
                        (self.report)(Fact::Unusable(id));
                    }
                },
                // A node that is drained on arrival is left to miss its boot deadline, which slows
                // buying.
                Some(row) if row.is_closed() && node.has_joined => {
                    (self.report)(Fact::Unusable(id))
                }
                _ => {}
            }
        }
        state.nodes.retain(|id, _| !failed.contains(id));
        let attempts = state.attempts.active().filter(|(_, node, _)| failed.contains(node));
        let lost: Vec<_> = attempts.map(|(attempt, ..)| attempt).collect();
        drop(state);
        failed.into_iter().for_each(|node| (self.report)(Fact::Unusable(node)));
        lost.into_iter().for_each(|attempt| self.end(attempt, Outcome::Lost));
    }

    /// Drains the closing nodes, and reports each once it is seen to be closed and empty.
    fn drain(&self, snapshot: &ClusterSnapshot) -> io::Result<()> {
        let (closing, mut outcome) = (self.state.locked().closing.clone(), Ok(()));
        for node in closing {
            match snapshot.nodes.get(&node).filter(|row| !row.is_closed()) {
                Some(row) => {
                    outcome = outcome.and(self.commands.set_node_state(&row.name, "DRAIN"))
                }
                None if snapshot.has_jobs_on(node) => {}
                None => {
                    self.state.locked().closing.remove(&node);
                    (self.report)(Fact::Closed { node, is_empty: true });
                }
            }
        }
        outcome
    }

    fn write_comments(&self, snapshot: &ClusterSnapshot) -> io::Result<()> {
        for _ in 0..COMMENTS_PER_POLL {
            let Some((id, text)) = self.state.locked().explanations.pop_first() else { break };
            let is_it = |job: &&JobRow| job.array == id && job.phase() == Phase::Pending;
            if let Some(job) = snapshot.jobs.iter().find(is_it) {
                self.commands.set_comment(&job.id, &comment(job, &text))?;
            }
        }
        Ok(())
    }
}

/// The user's own comment, and then the explanation's reason and cures on one line.
fn comment(job: &JobRow, explanation: &str) -> String {
    let users = job.users_comment();
    let mut lines = explanation.lines().map(str::trim);
    let reason = lines.next().unwrap_or_default();
    let cures: Vec<&str> = lines.filter_map(|line| line.strip_prefix("- ")).collect();
    let joint = if cures.is_empty() { "" } else { ". To run it, " };
    let whole = format!("{users} {SIGNATURE}{reason}{joint}{}", cures.join("; or "));
    whole[..whole.floor_char_boundary(LONGEST_COMMENT.max(users.len()))].trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::JobRow;

    fn comment(present: &str, explanation: &str) -> String {
        super::comment(&JobRow { comment: present.to_owned(), ..JobRow::default() }, explanation)
    }

    #[test]
    fn a_comment_keeps_the_users_words_and_replaces_snugfits() {
        let explanation = "too large\n\n  a table\n  To run it, do one of these:\n    - add x\n    - ask for less";
        assert_eq!(
            comment("rule_align snugfit: waiting", explanation),
            "rule_align snugfit: too large. To run it, add x; or ask for less"
        );
        assert_eq!(comment("", "waiting for n1 to boot"), "snugfit: waiting for n1 to boot");
    }
}
