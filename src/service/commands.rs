//! What a user can change while a service runs. Each call returns once the change is stored.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use toml::Value;

use super::{Backend, Service, ServiceError, Shared, control_settings};
use crate::{
    config::{Recipe, Settings},
    control::{Alternative, Resize, ResizeError, Resized, RuledOut, State},
    host::Locked,
    model::{Buying, Fact, TaskId},
};

/// Azure can take ten minutes to show a guest its larger disk.
const RESIZE_PATIENCE: Duration = Duration::from_mins(15);

impl Service {
    /// Tasks that have ended, or never were, are passed over.
    pub(crate) fn cancel(&self, tasks: Vec<TaskId>) -> Result<(), ServiceError> {
        tasks.into_iter().for_each(|task| self.shared.post.fact(Fact::Canceled(task)));
        self.await_storing()
    }

    pub(crate) fn set_buying(&self, buying: Buying) -> Result<(), ServiceError> {
        // The lock keeps two calls from reaching the store and the step in different orders.
        let state = self.shared.state.locked();
        self.store().set_buying(buying)?;
        self.shared.post.fact(Fact::Buying(buying));
        drop(state);
        self.await_storing()
    }

    /// Makes all of the changes or none. A key with no value goes back to its setting.
    pub(crate) fn set_preferences(
        &self,
        changes: BTreeMap<String, Option<Value>>,
    ) -> Result<(), ServiceError> {
        let Shared { options, store, backend, state, settings: current, .. } = &*self.shared;
        // The step must have heard of every task that was accepted before, to count it.
        self.await_storing()?;
        let mut state = state.locked();
        let mut preferences = store.preferences()?;
        for (key, value) in changes {
            match value {
                Some(value) => preferences.insert(key, value),
                None => preferences.remove(&key),
            };
        }
        let settings = backend.confine(options.recipe.assemble(&preferences)?);
        check_change(&mut state, &self.settings(), &settings)?;
        store.set_preferences(&preferences)?;
        let control = control_settings(&settings, backend);
        state.reconfigure(&settings.catalog, &settings.policy, control)?;
        allow_for_slips(&mut state, &options.recipe, backend, &preferences);
        if let Some(adapters) = backend.adapters() {
            adapters.agent.set_growth(settings.control.growth.clone());
        }
        *current.locked() = Arc::new(settings);
        drop(state);
        self.await_storing()
    }

    /// Returns once the task can use the space. It takes its turn after a growth that is under way.
    pub(crate) fn resize(&self, task: TaskId, resize: Resize) -> Result<Resized, ServiceError> {
        let lack = self.shared.backend.lack_of_volumes();
        if let Some(lack) = lack.filter(|_| self.inspect(|it, _| it.attempt_at(task)).is_some()) {
            return Err(ServiceError::Unsupported(format!("operation not supported: {lack}")));
        }
        let deadline = Instant::now() + RESIZE_PATIENCE;
        let resizing = self.await_state(deadline, |state| {
            Some(state.begin_resize(task, resize)).filter(|it| *it != Err(ResizeError::Busy))
        });
        let resizing = resizing.unwrap_or(Err(ResizeError::Busy))?;
        self.await_storing()?;
        let outcome = self.await_state(deadline, |state| state.outcome_of(resizing));
        let late = "the space has been asked for and has not come yet; `snugfit why` shows when";
        Ok(outcome.ok_or_else(|| ServiceError::Unavailable(late.to_owned()))??)
    }

    /// Asks after each step until there is an answer.
    fn await_state<T>(
        &self,
        deadline: Instant,
        mut ask: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        let Shared { state, stepped, .. } = &*self.shared;
        let mut answer = None;
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = stepped.wait_timeout_while(state.locked(), patience, |state| {
            answer = ask(state);
            answer.is_none()
        });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        answer
    }
}

/// Refuses settings under which waiting tasks, or those that take a new default, could never run.
fn check_change(state: &mut State, old: &Settings, new: &Settings) -> Result<(), ServiceError> {
    let mut change = state.alternative(&new.catalog, &new.policy)?;
    if let Some(RuledOut { tasks, reason }) = state.ruled_out_by(&mut change) {
        let (noun, them) = if tasks == 1 { ("task", "it") } else { ("tasks", "them") };
        return Err(ServiceError::Conflict(format!(
            "nothing was changed, because {tasks} waiting {noun} could never run afterwards; \
             cancel {them} first, or use `snugfit pause` to stop buying\n{reason}"
        )));
    }
    check_defaults(&mut change, old, new)
}

fn check_defaults(
    change: &mut Alternative,
    old: &Settings,
    new: &Settings,
) -> Result<(), ServiceError> {
    let known = old.task_defaults.requests();
    let mut added = new.task_defaults.requests().into_iter().filter(|it| !known.contains(it));
    added.find_map(|request| change.why_never(&request)).map_or(Ok(()), |reason| {
        Err(ServiceError::Invalid(format!(
            "nothing was changed, because a task with the new defaults could never run; \
             choose smaller ones\n{reason}"
        )))
    })
}

/// Makes tasks wait, and not fail, while only the preferences rule them out.
pub(super) fn allow_for_slips(
    state: &mut State,
    recipe: &Recipe,
    backend: &Backend,
    preferences: &BTreeMap<String, Value>,
) {
    // Settings that are valid only together with the preferences could run no task without them.
    let without = (!preferences.is_empty()).then(|| recipe.assemble(&BTreeMap::new()));
    let without = without.and_then(Result::ok).map(|settings| backend.confine(settings));
    let without = without.and_then(|it| state.alternative(&it.catalog, &it.policy).ok());
    state.set_without_preferences(without);
}
