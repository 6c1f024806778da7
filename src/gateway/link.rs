//! The server's end of one node's link: the commands that the node has yet to answer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, mpsc, mpsc::RecvTimeoutError},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    Refusal,
    silence::{LONGEST_CHECK_GAP, Silence},
};
use crate::{
    host::Locked,
    model::{NodeId, VolumeId},
    protocol::{AgentCommand, AgentError, CommandEnvelope, CommandResult, Contact, DeviceName},
    store::LinkRecord,
};

/// This is far more than a node sends, even with every attachment slot in use.
const MOST_MESSAGES_A_SECOND: usize = 200;

/// How often a caller checks whether its command is overdue.
const OVERDUE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    pub(super) node: NodeId,
    /// The lock is held while the record is stored. There is none once the node is removed.
    pub(super) record: Mutex<Option<LinkRecord>>,
    pub(super) devices: Mutex<BTreeMap<VolumeId, DeviceName>>,
    queue: Mutex<Queue>,
    /// Wakes the waiting polls when there may be something to deliver.
    changed: watch::Sender<()>,
}

struct Queue {
    unanswered: BTreeMap<u64, (CommandEnvelope, Vec<mpsc::Sender<CommandResult>>)>,
    last_id: u64,
    /// Why no more commands are taken.
    closed: Option<AgentError>,
    /// When the current second began, and the number of messages since then.
    rate_window: (Instant, usize),
    silence: Silence,
    /// When the engine last checked on the agent.
    checked_at: Instant,
}

impl Link {
    pub(super) fn new(node: NodeId, record: LinkRecord) -> Self {
        let queue = Queue {
            unanswered: BTreeMap::new(),
            // A node may still be at work on the commands of an earlier server.
            last_id: fastrand::u64(..1 << 52),
            closed: None,
            rate_window: (Instant::now(), 0),
            silence: Silence::since(Instant::now()),
            checked_at: Instant::now(),
        };
        Self {
            node,
            record: Mutex::new(Some(record)),
            devices: Mutex::default(),
            queue: Mutex::new(queue),
            changed: watch::Sender::new(()),
        }
    }

    pub(crate) fn node(&self) -> NodeId {
        self.node
    }

    /// A command that is already waiting is not sent twice: both callers get its reply.
    pub(super) fn send(
        &self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
    ) -> mpsc::Receiver<CommandResult> {
        let (caller, reply) = mpsc::channel();
        let queue = &mut *self.queue.locked();
        let same = queue.unanswered.values_mut().find(|(envelope, _)| envelope.command == command);
        if let Some(reason) = &queue.closed {
            let _ = caller.send(Err(reason.clone()));
        } else if let Some((_, callers)) = same {
            callers.push(caller);
        } else {
            queue.silence.note_command(Instant::now());
            queue.last_id += 1;
            let envelope = CommandEnvelope { id: queue.last_id, command, devices };
            queue.unanswered.insert(envelope.id, (envelope, vec![caller]));
            self.wake_polls();
        }
        reply
    }

    /// An overdue command is withdrawn, so that an agent which returns does no stale work.
    pub(super) fn call(
        &self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
        boot_deadline: Duration,
    ) -> CommandResult {
        let (sent_at, reply) = (Instant::now(), self.send(command.clone(), devices));
        loop {
            match reply.recv_timeout(OVERDUE_CHECK_INTERVAL) {
                Ok(reply) => return reply,
                // Withdrawing the command disconnects all of its callers.
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(AgentError(format!("the agent of {} does not answer", self.node)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    let mut queue = self.queue.locked();
                    if queue.silence.is_overdue(&command, sent_at, boot_deadline, Instant::now()) {
                        queue.unanswered.retain(|_, (envelope, _)| envelope.command != command);
                    }
                }
            }
        }
    }

    pub(super) fn contact(&self, now: Instant) -> Contact {
        let mut queue = self.queue.locked();
        if std::mem::replace(&mut queue.checked_at, Instant::now()).elapsed() > LONGEST_CHECK_GAP {
            queue.silence = Silence::since(Instant::now());
        }
        // Silence proves nothing once the server has stopped listening.
        if queue.closed.is_some() || !queue.silence.is_agent_lost(now) {
            return Contact::Kept;
        }
        let is_too_long = queue.silence.has_outlasted_holds(now);
        drop(queue);
        match is_too_long && self.is_holding() {
            true => Contact::LostWhileHolding,
            false => Contact::Lost,
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.record.locked().as_ref().is_some_and(|it| !it.held.is_empty())
    }

    pub(super) fn complete(&self, id: u64, reply: &CommandResult) {
        let callers = self.queue.locked().unanswered.remove(&id).map(|(_, callers)| callers);
        // Nobody waits for the reply to a supply.
        callers.into_iter().flatten().for_each(|caller| _ = caller.send(reply.clone()));
    }

    pub(super) fn commands_except(
        &self,
        taken: &[u64],
    ) -> Result<Vec<CommandEnvelope>, AgentError> {
        let queue = self.queue.locked();
        let envelopes = queue.unanswered.values().map(|(envelope, _)| envelope);
        let new = envelopes.filter(|envelope| !taken.contains(&envelope.id)).cloned();
        queue.closed.clone().map_or_else(|| Ok(new.collect()), Err)
    }

    pub(super) fn is_open(&self) -> bool {
        self.queue.locked().closed.is_none()
    }

    /// Notes that the node was heard, and refuses `messages` that take it past its rate.
    pub(crate) fn count(&self, messages: usize) -> Result<(), Refusal> {
        let Queue { rate_window: (since, count), silence, .. } = &mut *self.queue.locked();
        *silence = Silence::since(Instant::now());
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += messages;
        (*count <= MOST_MESSAGES_A_SECOND).then_some(()).ok_or(Refusal::TooMany)
    }

    pub(super) fn close(&self, reason: AgentError) {
        let mut queue = self.queue.locked();
        let callers = std::mem::take(&mut queue.unanswered).into_values().flat_map(|it| it.1);
        callers.for_each(|caller| _ = caller.send(Err(reason.clone())));
        queue.closed = Some(reason);
        self.wake_polls();
    }

    pub(super) fn wake_polls(&self) {
        self.changed.send_replace(());
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }
}
