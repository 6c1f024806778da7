//! A cloud call that is not settled yet. It is recorded, sent, and repeated unchanged until it is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    control::{backoff::backoff, keys::CloudResource},
    model::{CloudCall, CloudError, NodeId, VolumeId},
};

/// After this long a call has either taken effect or never will.
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) struct PendingCall {
    call: CloudCall,
    /// When the call is next sent.
    due: Duration,
    sends: u32,
    /// The time of the latest send.
    #[serde(default)]
    sent_at: Duration,
    /// The latest send, perhaps of the call that this one replaced, has had no reply.
    is_in_flight: bool,
    /// An earlier send may have taken effect although no reply said so.
    may_have_acted: bool,
}

/// How a call that has just been answered was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::control) struct Delivery {
    pub sent_at: Duration,
    /// Some send may have taken effect, whatever this reply says.
    pub may_have_acted: bool,
}

/// What a reply has to do with the pending call for its resource.
pub(super) enum Match {
    Answers(Delivery),
    /// The reply settles the call that this one replaced, so this one can now be sent.
    Unblocks,
    Stale,
}

impl PendingCall {
    /// The call waits for an `earlier` one about the same resource that is still in flight, so that
    /// a deletion cannot overtake the creation that it undoes.
    pub(super) fn new(call: CloudCall, earlier: Option<&Self>, now: Duration) -> Self {
        let in_flight = earlier.filter(|earlier| earlier.is_in_flight);
        Self {
            call,
            due: in_flight.map_or(now, |earlier| earlier.due),
            sends: 0,
            sent_at: now,
            is_in_flight: in_flight.is_some(),
            may_have_acted: false,
        }
    }

    pub(super) fn due(&self) -> Duration {
        self.due
    }

    pub(super) fn may_have_acted(&self) -> bool {
        self.may_have_acted
    }

    /// Gives the call to send, if it is due.
    pub(super) fn send(&mut self, now: Duration) -> Option<CloudCall> {
        if self.due > now {
            return None;
        }
        self.may_have_acted |= self.is_in_flight && self.sends > 0;
        self.sends += 1;
        self.is_in_flight = true;
        (self.sent_at, self.due) = (now, now + REPLY_DEADLINE);
        Some(self.call.clone())
    }

    pub(super) fn take_reply(
        &mut self,
        call: &CloudCall,
        result: &Result<(), CloudError>,
        now: Duration,
    ) -> Match {
        let is_unknown = matches!(result, Err(CloudError::OutcomeUnknown(_)));
        if self.call != *call {
            if self.sends > 0 || is_unknown {
                return Match::Stale;
            }
            (self.due, self.is_in_flight) = (now, false);
            return Match::Unblocks;
        }
        // A refusal may answer an earlier send, with the latest still under way.
        self.is_in_flight = self.may_have_acted && result.is_err();
        self.may_have_acted |= is_unknown;
        Match::Answers(Delivery { sent_at: self.sent_at, may_have_acted: self.may_have_acted })
    }

    /// Postpones the next send. The resource's id spreads out calls that failed together.
    pub(super) fn back_off(&mut self, now: Duration) {
        let (CloudResource::Node(NodeId(id)) | CloudResource::Volume(VolumeId(id))) =
            CloudResource::of(&self.call);
        let jitter = 1.0 + (id % 16) as f64 / 16.0;
        self.due = now + backoff(FIRST_BACKOFF, self.sends, LONGEST_BACKOFF).mul_f64(jitter);
    }

    /// The volume that the call may still be making, and until when.
    pub(super) fn volume_in_doubt(&self) -> Option<(VolumeId, Duration)> {
        let CloudCall::Attach { volume, .. } = self.call else { return None };
        self.is_in_flight.then_some((volume.id, self.sent_at + REPLY_DEADLINE))
    }

    /// Makes the call due at once. One that was never sent still waits for the call that it replaced.
    pub(super) fn give_up_on_reply(&mut self) {
        if self.sends > 0 {
            self.due = Duration::ZERO;
        }
    }
}
