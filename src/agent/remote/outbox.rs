//! The messages that a node has yet to send. They stay few however long the server is away.

use std::{collections::VecDeque, mem::discriminant};

use crate::{
    growth::SpaceUpdate,
    model::Space,
    protocol::{
        UseReport,
        node::{LONGEST_TEXT, MOST_MESSAGES, Message},
    },
};

/// Beyond this many, the oldest report is dropped.
const MOST_REPORTS: usize = 200;

#[derive(Default)]
pub(super) struct Outbox {
    waiting: Vec<Message>,
    /// The latest message about each lasting state, which a server may lose in a crash.
    lasting: Vec<Message>,
    /// The latest of each task. They go after all else, and are never sent twice.
    reports: VecDeque<UseReport>,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.reports.is_empty()
    }

    pub(super) fn push(&mut self, mut message: Message) {
        if let Message::Use(report) = message {
            self.reports.retain(|earlier| earlier.attempt != report.attempt);
            if self.reports.len() == MOST_REPORTS {
                self.reports.pop_front();
            }
            return self.reports.push_back(report);
        }
        for text in message.texts() {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
        }
        if let Message::Interrupted
        | Message::Update { update: SpaceUpdate::Held(_) | SpaceUpdate::Usable(_), .. } = message
        {
            self.lasting.retain(|earlier| !supersedes(&message, earlier));
            self.lasting.push(message.clone());
        }
        self.waiting.push(message);
    }

    pub(super) fn take_batch(&mut self) -> Vec<Message> {
        if self.waiting.is_empty() {
            // Reports go alone, so that a server which rejects them rejects nothing else.
            let count = self.reports.len().min(MOST_MESSAGES);
            return self.reports.drain(..count).map(Message::Use).collect();
        }
        self.waiting.drain(..self.waiting.len().min(MOST_MESSAGES)).collect()
    }

    /// Requeues a batch that may not have arrived. Only the latest update of each kind is kept.
    pub(super) fn put_back(&mut self, batch: Vec<Message>) {
        let later = std::mem::take(&mut self.waiting);
        for message in batch.into_iter().filter(|it| !matches!(it, Message::Use(_))).chain(later) {
            self.waiting.retain(|earlier| !supersedes(&message, earlier));
            self.waiting.push(message);
        }
    }

    pub(super) fn repeat_lasting(&mut self) {
        self.waiting.extend(self.lasting.iter().cloned());
    }

    pub(super) fn forget(&mut self, gone: Space) {
        self.lasting.retain(|it| !matches!(it, Message::Update { space, .. } if *space == gone));
    }
}

fn supersedes(later: &Message, earlier: &Message) -> bool {
    match (later, earlier) {
        (Message::Update { space, update }, Message::Update { space: other, update: older }) => {
            space == other && discriminant(update) == discriminant(older)
        }
        _ => later == earlier,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        model::{Attempt, ScratchId, TaskId},
        protocol::AgentReply,
        units::Bytes,
    };

    const SCRATCH: Space = Space::Scratch(ScratchId(1));

    fn update(space: Space, update: SpaceUpdate) -> Message {
        Message::Update { space, update }
    }

    #[test]
    fn an_outage_keeps_every_reply_and_only_the_latest_updates() {
        let mut outbox = Outbox::default();
        let reply = Message::Reply { id: 1, result: Ok(AgentReply::Done) };
        outbox.push(reply.clone());
        outbox.push(update(Space::Swap, SpaceUpdate::Held(true)));
        for round in 1..=1000 {
            let batch = outbox.take_batch();
            outbox.push(update(SCRATCH, SpaceUpdate::Wanted(Bytes::gib(round))));
            outbox.push(update(SCRATCH, SpaceUpdate::Held(round % 2 == 1)));
            outbox.put_back(batch);
        }
        let latest = [SpaceUpdate::Wanted(Bytes::gib(1000)), SpaceUpdate::Held(false)]
            .map(|it| update(SCRATCH, it));
        assert_eq!(
            outbox.take_batch(),
            [[reply, update(Space::Swap, SpaceUpdate::Held(true))], latest].concat()
        );
    }

    #[test]
    fn reports_wait_for_all_else_and_do_not_pile_up_in_an_outage() {
        let report = |task, seconds| {
            Message::Use(UseReport {
                attempt: Attempt { task: TaskId(task), number: 1 },
                ran_for: Duration::from_secs(seconds),
                held_for: Duration::ZERO,
                cpu_time: None,
                peak_memory: None,
                peak_scratch: None,
                moved: None,
            })
        };
        let mut outbox = Outbox::default();
        for message in [report(1, 30), report(1, 90), Message::Interrupted] {
            outbox.push(message);
        }
        assert_eq!(outbox.take_batch(), [Message::Interrupted]);
        let batch = outbox.take_batch();
        assert_eq!(batch, [report(1, 90)]);
        outbox.put_back(batch);
        assert!(outbox.is_empty());
        (0..1000).for_each(|task| outbox.push(report(task, 30)));
        assert_eq!(outbox.reports.len(), MOST_REPORTS);
    }

    #[test]
    fn a_restarted_server_hears_again_what_still_holds() {
        let mut outbox = Outbox::default();
        outbox.push(update(Space::Swap, SpaceUpdate::Held(true)));
        outbox.push(update(SCRATCH, SpaceUpdate::Held(true)));
        outbox.push(update(Space::Swap, SpaceUpdate::Held(false)));
        outbox.push(Message::Interrupted);
        assert_eq!(outbox.take_batch().len(), 4);
        outbox.forget(SCRATCH);
        outbox.repeat_lasting();
        assert_eq!(
            outbox.take_batch(),
            [update(Space::Swap, SpaceUpdate::Held(false)), Message::Interrupted]
        );
    }

    #[test]
    fn a_long_reason_is_cut_to_what_the_server_takes() {
        let mut outbox = Outbox::default();
        outbox.push(update(SCRATCH, SpaceUpdate::Stuck("€".repeat(LONGEST_TEXT))));
        assert_eq!(
            outbox.take_batch(),
            [update(SCRATCH, SpaceUpdate::Stuck("€".repeat(LONGEST_TEXT / 3)))]
        );
    }
}
