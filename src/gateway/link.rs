//! The server's end of one node's link: the orders that it has yet to answer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, mpsc, mpsc::RecvTimeoutError},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    Refusal,
    silence::{LONGEST_INATTENTION, Silence},
};
use crate::{
    host::Locked,
    model::{NodeId, VolumeId},
    protocol::{AgentCommand, AgentError, AgentReply, Contact, DeviceName, node::CommandEnvelope},
    store::LinkRecord,
};

/// Far more than a node with every attachment slot in use has to say.
const MOST_MESSAGES_A_SECOND: usize = 200;

/// How often a caller looks whether its order is overdue.
const ROUND: Duration = Duration::from_secs(1);

pub(super) type CommandResult = Result<AgentReply, AgentError>;

pub(crate) struct Link {
    pub(super) node: NodeId,
    /// Locked while it is stored. There is none once the node has been dismissed.
    pub(super) record: Mutex<Option<LinkRecord>>,
    pub(super) devices: Mutex<BTreeMap<VolumeId, DeviceName>>,
    queue: Mutex<Queue>,
    /// Rung when a poll may have something to deliver.
    bell: watch::Sender<()>,
}

struct Queue {
    unanswered: BTreeMap<u64, (CommandEnvelope, Vec<mpsc::Sender<CommandResult>>)>,
    last_id: u64,
    /// Why no more orders are taken.
    closed: Option<AgentError>,
    /// When the present second began, and the messages since.
    heard: (Instant, usize),
    silence: Silence,
    /// When the engine last asked after the agent.
    checked_at: Instant,
}

impl Link {
    pub(super) fn new(node: NodeId, record: LinkRecord) -> Self {
        let queue = Queue {
            unanswered: BTreeMap::new(),
            // A node may still be at work on the orders of an earlier server.
            last_id: fastrand::u64(..1 << 52),
            closed: None,
            heard: (Instant::now(), 0),
            silence: Silence::since(Instant::now()),
            checked_at: Instant::now(),
        };
        Self {
            node,
            record: Mutex::new(Some(record)),
            devices: Mutex::default(),
            queue: Mutex::new(queue),
            bell: watch::Sender::new(()),
        }
    }

    pub(crate) fn node(&self) -> NodeId {
        self.node
    }

    /// An order that is unanswered already is not given twice: both callers get its answer.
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
            self.ring();
        }
        reply
    }

    /// An order that is overdue is taken back, so that an agent which returns does no stale work.
    pub(super) fn ask(
        &self,
        command: AgentCommand,
        devices: Vec<(VolumeId, DeviceName)>,
        boot_deadline: Duration,
    ) -> CommandResult {
        let (given_at, reply) = (Instant::now(), self.send(command.clone(), devices));
        loop {
            match reply.recv_timeout(ROUND) {
                Ok(reply) => return reply,
                // Whoever took it back has dropped all of its callers.
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(AgentError(format!("the agent of {} does not answer", self.node)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    let mut queue = self.queue.locked();
                    if queue.silence.is_overdue(&command, given_at, boot_deadline, Instant::now()) {
                        queue.unanswered.retain(|_, (envelope, _)| envelope.command != command);
                    }
                }
            }
        }
    }

    pub(super) fn contact(&self, now: Instant) -> Contact {
        let mut queue = self.queue.locked();
        if std::mem::replace(&mut queue.checked_at, Instant::now()).elapsed() > LONGEST_INATTENTION
        {
            queue.silence = Silence::since(Instant::now());
        }
        // A server that does not listen hears no agent.
        if queue.closed.is_some() || !queue.silence.is_agent_lost(now) {
            return Contact::Kept;
        }
        let is_too_long = queue.silence.has_outlasted_holds(now);
        drop(queue);
        match is_too_long && self.record.locked().as_ref().is_some_and(|it| !it.held.is_empty()) {
            true => Contact::LostWhileHolding,
            false => Contact::Lost,
        }
    }

    pub(super) fn answer(&self, id: u64, reply: &CommandResult) {
        let callers = self.queue.locked().unanswered.remove(&id).map(|(_, callers)| callers);
        // Nobody waits for the answer to a supply.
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
        let Queue { heard: (since, count), silence, .. } = &mut *self.queue.locked();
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
        self.ring();
    }

    pub(super) fn ring(&self) {
        self.bell.send_replace(());
    }

    pub(crate) fn listen(&self) -> watch::Receiver<()> {
        self.bell.subscribe()
    }
}
