//! Asking Slurm what it has, and acting on that: nodes that join, fail and empty, and comments.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, mem,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{
    Shared, commands,
    rows::{JobRow, NodeRow, Phase, SIGNATURE, hosts},
};
use crate::{
    host::Locked,
    model::{Fact, NodeId, Outcome, Usable},
    protocol::Contact,
};

const SHORTEST_REST: Duration = Duration::from_secs(1);
/// A busy controller is left alone for so many times as long as it took to answer, within a bound.
const COURTESY: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A node that Slurm no longer lists may be alive, and has so long to say how its tasks ended.
const LAST_WORDS: Duration = Duration::from_mins(1);
/// Each is a call to the controller.
const CHANGES_IN_A_ROUND: usize = 20;
/// Slurm allows 1,024 bytes.
const LONGEST_COMMENT: usize = 1000;

pub(super) struct Picture {
    /// It shows all that was done before then.
    pub asked_at: Instant,
    /// This server's. They were asked for first, so a job that got onto a closed one is in `jobs`.
    pub nodes: BTreeMap<NodeId, NodeRow>,
    pub jobs: Vec<JobRow>,
    /// The nodes that jobs are on, listed or not: `sinfo` leaves out one that is in no partition.
    busy: BTreeSet<NodeId>,
    /// Positions in `jobs` of this server's own, by name.
    own_jobs: FxHashMap<String, Vec<usize>>,
}

/// Returns once the engine has gone.
pub(super) fn keep_watch(shared: &Weak<Shared>) {
    let mut last_failure = None;
    while let Some(shared) = shared.upgrade() {
        let began = Instant::now();
        let picture = shared.look().map(Arc::new);
        let rest = (began.elapsed() * COURTESY).clamp(SHORTEST_REST, LONGEST_REST);
        shared.books.locked().picture = picture.as_ref().ok().cloned();
        shared.changed.notify_all();
        let failure = picture.and_then(|it| shared.act_on(&it)).err().map(|it| it.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("{failure}; `snugfit doctor` checks the set-up");
        }
        last_failure = failure;
        drop(shared);
        thread::sleep(rest);
    }
}

impl Picture {
    /// There are several if the reply to a submission was lost.
    pub(super) fn own_jobs_called(
        &self,
        name: &str,
    ) -> impl Iterator<Item = &JobRow> + Clone + use<'_> {
        self.own_jobs.get(name).into_iter().flatten().map(|&at| &self.jobs[at])
    }
}

impl Shared {
    fn look(&self) -> io::Result<Picture> {
        let (asked_at, names) = (Instant::now(), &self.reader.names);
        let own = |row: NodeRow| Some((names.node_called(&row.name)?, row));
        let nodes = commands::nodes()?.into_iter().filter_map(own).collect();
        let (jobs, mut own_jobs) = (commands::jobs()?, FxHashMap::<_, Vec<_>>::default());
        for (position, job) in jobs.iter().enumerate().filter(|(_, job)| names.is_own_job(job)) {
            own_jobs.entry(job.name.clone()).or_default().push(position);
        }
        let placed = jobs.iter().filter(|job| job.phase() == Phase::Placed);
        let busy = placed.flat_map(|job| hosts(&job.node_list));
        let busy = busy.filter_map(|name| names.node_called(&name)).collect();
        Ok(Picture { asked_at, nodes, jobs, busy, own_jobs })
    }

    /// One failure does not stop the rest, and all of it is tried again.
    fn act_on(&self, picture: &Picture) -> io::Result<()> {
        self.follow_nodes(picture);
        let books = self.books.locked();
        let gone =
            picture.nodes.iter().filter(|(id, it)| it.is_down() || books.released.contains(id));
        let gone: Vec<&str> = gone.map(|(_, node)| node.name.as_str()).collect();
        drop(books);
        let deleted = gone.into_iter().map(commands::remove_node).fold(Ok(()), Result::and);
        let (canceled, given_up) = (self.cancel_jobs(picture), self.give_up_agents(picture));
        let (drained, written) = (self.drain(picture), self.write_comments(picture));
        [drained, written, deleted, canceled, given_up].into_iter().collect()
    }

    fn cancel_jobs(&self, picture: &Picture) -> io::Result<()> {
        let mut books = self.books.locked();
        let mut jobs = mem::take(&mut books.withdrawals);
        books.abandoned.retain(|name| {
            let live = picture.own_jobs_called(name).filter(|job| job.phase() != Phase::Over);
            jobs.extend(live.clone().map(|job| job.id.clone()));
            live.count() > 0
        });
        drop(books);
        jobs.iter().map(|job| commands::cancel(job)).fold(Ok(()), Result::and)
    }

    /// A node whose agent is lost takes no more jobs. Those that the agent held would never end.
    fn give_up_agents(&self, picture: &Picture) -> io::Result<()> {
        let has_joined = |id| self.books.locked().nodes.get(id).is_some_and(|it| it.has_joined);
        let joined = picture.nodes.iter().filter(|(id, _)| has_joined(id));
        let give_up = |(&node, row): (&NodeId, &NodeRow)| match self.agent.contact(node) {
            Contact::Lost if !row.is_closed() => {
                tracing::warn!(%node, "its agent has stopped answering, so it is drained");
                commands::set_node_state(&row.name, "DRAIN")
            }
            Contact::LostWhileHolding => commands::set_node_state(&row.name, "DOWN"),
            Contact::Kept | Contact::Lost => Ok(()),
        };
        joined.map(give_up).fold(Ok(()), Result::and)
    }

    fn follow_nodes(&self, picture: &Picture) {
        let (mut books, mut failed) = (self.books.locked(), BTreeSet::new());
        for (&id, node) in &mut books.nodes {
            let is_busy = picture.busy.contains(&id);
            let is_missing = node.has_joined && !is_busy && !picture.nodes.contains_key(&id);
            node.missing_since.take_if(|_| !is_missing);
            // One that got jobs before it was drained must not be deleted at its boot deadline.
            let is_in_use = |row: &NodeRow| row.is_ready() || (is_busy && !row.is_down());
            match picture.nodes.get(&id) {
                Some(row) if is_in_use(row) && !mem::replace(&mut node.has_joined, true) => {
                    let usable =
                        Usable { cpus: row.cpus, memory: row.memory, local_disk: node.local_disk };
                    (self.report)(Fact::Joined { node: id, usable });
                }
                Some(row) if row.is_down() => drop(failed.insert(id)),
                None if is_missing => match node.missing_since {
                    Some(since) if since.elapsed() > LAST_WORDS => drop(failed.insert(id)),
                    Some(_) => {}
                    None => {
                        node.missing_since = Some(Instant::now());
                        (self.report)(Fact::Unusable(id));
                    }
                },
                // One that is drained on arrival is left to miss its boot deadline, which slows buying.
                Some(row) if row.is_closed() && node.has_joined => {
                    (self.report)(Fact::Unusable(id))
                }
                _ => {}
            }
        }
        books.nodes.retain(|id, _| !failed.contains(id));
        let attempts = books.attempts.iter().filter(|(_, entry)| failed.contains(&entry.node));
        let lost: Vec<_> = attempts.map(|(&attempt, _)| attempt).collect();
        drop(books);
        failed.into_iter().for_each(|node| (self.report)(Fact::Unusable(node)));
        lost.into_iter().for_each(|attempt| self.end(attempt, Outcome::Lost));
    }

    /// A node is answered for once it is seen to be closed and empty.
    fn drain(&self, picture: &Picture) -> io::Result<()> {
        let (closing, mut outcome) = (self.books.locked().closing.clone(), Ok(()));
        for node in closing {
            match picture.nodes.get(&node).filter(|row| !row.is_closed()) {
                Some(row) => outcome = outcome.and(commands::set_node_state(&row.name, "DRAIN")),
                None if picture.busy.contains(&node) => {}
                None => {
                    self.books.locked().closing.remove(&node);
                    (self.report)(Fact::Closed { node, is_empty: true });
                }
            }
        }
        outcome
    }

    fn write_comments(&self, picture: &Picture) -> io::Result<()> {
        for _ in 0..CHANGES_IN_A_ROUND {
            let Some((id, text)) = self.books.locked().explanations.pop_first() else { break };
            let is_it = |job: &&JobRow| job.array == id && job.phase() == Phase::Pending;
            if let Some(job) = picture.jobs.iter().find(is_it) {
                commands::set_comment(&job.id, &comment(job, &text))?;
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
