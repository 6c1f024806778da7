//! What the adapter's callers share with its polling thread.

use std::sync::{Condvar, Mutex};

use super::{api::Api, settings::Setup, state::State, users_pool::UsersPool};
use crate::{
    engine::FactCallback,
    host::Locked,
    model::{Attempt, Outcome},
    protocol::{AttemptLog, JobReport},
};

pub(super) struct Shared {
    pub setup: Setup,
    pub api: Api,
    pub users_pool: Option<UsersPool>,
    pub report: FactCallback,
    pub state: Mutex<State>,
    /// Notified when the state needs a round, and when a round is over.
    pub changed: Condvar,
}

impl Shared {
    /// Brings the next round forward.
    pub(super) fn wake(&self, state: &mut State) {
        state.is_dirty = true;
        self.changed.notify_all();
    }

    /// With no `report`, the attempt ends with the latest one that was read.
    pub(super) fn end(&self, attempt: Attempt, outcome: Outcome, report: Option<JobReport>) {
        let mut state = self.state.locked();
        let Some(active) = state.attempts.get(attempt) else { return };
        let report = report.unwrap_or_else(|| active.report.clone());
        state.attempts.end(attempt, outcome, AttemptLog { report, ..AttemptLog::default() });
    }
}
