//! Cloud calls in flight: each is recorded, sent, and repeated unchanged until it is settled.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{State, Timer};
use crate::model::{Action, CloudCall, CloudError, NodeId, NotAnId, VolumeId};

/// After this long a call has either taken effect or never will.
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// What a call changes. There is one call at a time for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Node(NodeId),
    Volume(VolumeId),
}

impl Subject {
    fn of(call: &CloudCall) -> Self {
        match call {
            CloudCall::Launch(launch) => Self::Node(launch.node),
            CloudCall::DeleteNode(node) => Self::Node(*node),
            CloudCall::Attach { volume, .. } | CloudCall::Enlarge(volume) => {
                Self::Volume(volume.id)
            }
            CloudCall::DeleteVolume(volume) => Self::Volume(*volume),
        }
    }

    /// Spreads out the retries of calls that failed together, without randomness.
    fn jitter(self) -> f64 {
        let (Self::Node(NodeId(id)) | Self::Volume(VolumeId(id))) = self;
        1.0 + (id % 16) as f64 / 16.0
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Volume(volume) => volume.fmt(f),
        }
    }
}

impl FromStr for Subject {
    type Err = NotAnId;
    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.parse().map(Self::Node).or_else(|_| text.parse().map(Self::Volume))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PendingCall {
    call: CloudCall,
    due: Duration,
    sends: u32,
    /// Of the latest send.
    #[serde(default)]
    sent_at: Duration,
    /// The latest send, perhaps of the call that this one replaced, has had no reply.
    is_in_flight: bool,
    /// An earlier send may have taken effect although no reply said so.
    may_have_acted: bool,
}

impl PendingCall {
    /// The volume that it may still be making, and until when.
    pub(super) fn volume_in_doubt(&self) -> Option<(VolumeId, Duration)> {
        let CloudCall::Attach { volume, .. } = self.call else { return None };
        self.is_in_flight.then_some((volume.id, self.sent_at + REPLY_DEADLINE))
    }

    /// Repeats it at once. One that is yet to be sent still waits for the call that it replaced.
    pub(super) fn give_up_on_reply(&mut self) {
        if self.sends > 0 {
            self.due = Duration::ZERO;
        }
    }
}

/// What a reply leaves to be done about its call.
pub(super) enum Sequel {
    Settled,
    Repeat,
    /// The handler has put another call in its place.
    Replaced,
}

impl State {
    /// Records `call` and sends it. It waits for an earlier call about the same thing that is still
    /// in flight, so that a deletion cannot overtake the creation that it undoes.
    pub(super) fn call(&mut self, call: CloudCall) {
        let subject = Subject::of(&call);
        let in_flight = self.ledger.calls.get(&subject).filter(|earlier| earlier.is_in_flight);
        let (due, is_in_flight) =
            in_flight.map_or((self.now, false), |earlier| (earlier.due, true));
        let pending = PendingCall {
            call,
            due,
            sends: 0,
            sent_at: self.now,
            is_in_flight,
            may_have_acted: false,
        };
        self.ledger.calls.insert(subject, pending);
        self.send_if_due(subject);
    }

    pub(super) fn send_if_due(&mut self, subject: Subject) {
        let Some(pending) = self.ledger.calls.get_mut(&subject) else { return };
        if pending.due > self.now {
            return;
        }
        pending.may_have_acted |= pending.is_in_flight && pending.sends > 0;
        pending.sends += 1;
        pending.is_in_flight = true;
        (pending.sent_at, pending.due) = (self.now, self.now + REPLY_DEADLINE);
        let (call, due, is_afresh) = (pending.call.clone(), pending.due, !pending.may_have_acted);
        if let CloudCall::Launch(launch) = &call {
            self.ledger.nodes.entry(launch.node).and_modify(|node| node.made_by = due);
            if is_afresh {
                self.begin_boot(launch.node);
            }
        }
        self.set_timer(due, Timer::Call(subject));
        self.actions.push(Action::Call(call));
    }

    /// After a restart replies may have been lost, so every call is repeated when it falls due.
    pub(super) fn resume_calls(&mut self) {
        let dues: Vec<_> =
            self.ledger.calls.iter().map(|(&subject, call)| (call.due, subject)).collect();
        for (due, subject) in dues {
            self.set_timer(due, Timer::Call(subject));
        }
    }

    pub(super) fn on_reply(&mut self, call: &CloudCall, result: &Result<(), CloudError>) {
        let subject = Subject::of(call);
        let Some(pending) = self.ledger.calls.get_mut(&subject) else { return };
        let is_unknown = matches!(result, Err(CloudError::OutcomeUnknown(_)));
        if pending.call != *call {
            if pending.sends == 0 && !is_unknown {
                (pending.due, pending.is_in_flight) = (self.now, false);
                self.send_if_due(subject);
            }
            return;
        }
        // A refusal may answer an earlier send, with the latest still under way.
        pending.is_in_flight = pending.may_have_acted && result.is_err();
        pending.may_have_acted |= is_unknown;
        let PendingCall { sends, sent_at, may_have_acted, .. } = *pending;
        let sequel = match call {
            CloudCall::Launch(launch) => self.on_launch_reply(launch.node, result, may_have_acted),
            CloudCall::DeleteNode(node) => self.on_delete_node_reply(*node, result, sent_at),
            CloudCall::Attach { volume, .. } => self.on_attach_reply(volume.id, result),
            CloudCall::Enlarge(volume) => self.on_enlarge_reply(volume.id, result),
            CloudCall::DeleteVolume(volume) => {
                self.on_delete_volume_reply(*volume, result, sent_at)
            }
        };
        match sequel {
            Sequel::Settled => drop(self.ledger.calls.remove(&subject)),
            Sequel::Repeat => self.back_off(subject, sends),
            Sequel::Replaced => {}
        }
    }

    fn back_off(&mut self, subject: Subject, sends: u32) {
        let Some(pending) = self.ledger.calls.get_mut(&subject) else { return };
        let due =
            self.now + doubled(FIRST_BACKOFF, sends, LONGEST_BACKOFF).mul_f64(subject.jitter());
        pending.due = due;
        self.set_timer(due, Timer::Call(subject));
    }
}

/// `first` for the first failure, then twice as long for each further one, up to `longest`.
pub(super) fn doubled(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(longest)
}
