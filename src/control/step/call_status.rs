//! What a reply leaves to be done about its call.

use std::fmt::Display;

use crate::{
    control::effects::Effects,
    model::{CloudError, EventKind},
};

pub(super) enum CallStatus {
    Settled,
    Repeat,
    /// The reply's handler has put another call in its place.
    Replaced,
}

/// Giving up on a deletion would leave a bill running, so even a refused one is repeated.
pub(super) fn keep_deleting(
    what: impl Display,
    error: &CloudError,
    effects: &mut Effects,
) -> CallStatus {
    if let CloudError::Denied(_) | CloudError::Invalid(_) | CloudError::Unsupported = error {
        let message = format!("could not delete {what}, which is still billed: {error}");
        effects.report_once(EventKind::DeleteFailed, None, &message);
    }
    CallStatus::Repeat
}
