//! The control state, as the loop shares it with other threads.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use crate::{control::State, host::Locked};

pub(crate) struct SharedState {
    /// The loop holds this lock from a step until that is recorded, so that readers never find the
    /// state ahead of the store.
    state: Mutex<State>,
    stepped: Condvar,
    store_failure: Mutex<Option<String>>,
}

impl SharedState {
    pub(crate) fn new(state: State) -> Self {
        Self { state: Mutex::new(state), stepped: Condvar::new(), store_failure: Mutex::default() }
    }

    /// The loop cannot step while the guard is held.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }

    /// Calls `check` now and after each step, until it returns a value or the time is up.
    pub(crate) fn wait_for<T>(
        &self,
        timeout: Duration,
        mut check: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let mut value = None;
        let waited = self.stepped.wait_timeout_while(self.lock(), timeout, |state| {
            value = check(state);
            value.is_none()
        });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        value
    }

    /// Why the latest round could not be recorded. The loop does not act until it has been.
    pub(crate) fn store_failure(&self) -> Option<String> {
        self.store_failure.locked().clone()
    }

    pub(super) fn set_store_failure(&self, failure: Option<String>) {
        *self.store_failure.locked() = failure;
    }

    pub(super) fn notify_stepped(&self) {
        self.stepped.notify_all();
    }
}
