//! What the operator can change while a service runs. Each call returns once the change is stored.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use toml::Value;

use super::{Service, Shared, preferences};
use crate::{
    catalog::PriceList,
    control::{Resize, ResizeError, Resized},
    host::Locked,
    model::{Buying, Fact, Observation, TaskId},
    service::ServiceError,
    store::{Selection, StoreError},
};

/// Azure can take ten minutes to show a guest its larger disk.
const RESIZE_TIMEOUT: Duration = Duration::from_mins(15);

impl Service {
    /// Tasks that have ended or do not exist are skipped.
    pub(crate) fn cancel(&self, tasks: Vec<TaskId>) -> Result<(), ServiceError> {
        tasks.into_iter().for_each(|task| self.shared.sender.send(Fact::Canceled(task)));
        self.shared.wait_until_recorded()
    }

    pub(crate) fn set_buying(&self, buying: Buying) -> Result<(), ServiceError> {
        // The lock keeps two calls from reaching the store and the step in different orders.
        let state = self.shared.state.lock();
        self.store().settings().set_buying(buying)?;
        self.shared.sender.send(Fact::Buying(buying));
        drop(state);
        self.shared.wait_until_recorded()
    }

    /// Returns once nothing more will be bought or started. Each node goes when it is empty.
    pub(crate) fn go_down(&self, cancels_tasks: bool) -> Result<(), ServiceError> {
        self.set_buying(Buying::Down)?;
        if cancels_tasks {
            self.cancel(self.store().tasks().ids(&Selection::active(), None)?)?;
        }
        Ok(())
    }

    /// The present value of every preference, whether or not it has been changed.
    pub(crate) fn preferences(&self) -> Result<BTreeMap<String, Value>, StoreError> {
        let changed = self.store().settings().preferences()?;
        Ok(self.shared.options.raw_settings.preferences(&changed, &self.settings()))
    }

    /// Makes all of the changes or none. A key with no value goes back to its setting.
    pub(crate) fn set_preferences(
        &self,
        changes: BTreeMap<String, Option<Value>>,
    ) -> Result<(), ServiceError> {
        let Shared { options, store, backend, state, settings: current, prices, .. } =
            &*self.shared;
        // The check below must count every task that was accepted before this call.
        self.shared.wait_until_recorded()?;
        let mut state = state.lock();
        let mut changed = store.settings().preferences()?;
        for (key, value) in changes {
            match value {
                Some(value) => changed.insert(key, value),
                None => changed.remove(&key),
            };
        }
        let raw_settings = options.raw_settings.clone().with_prices(prices.locked().clone());
        let settings = backend.confine(raw_settings.assemble(&changed)?);
        preferences::check_change(&mut state, &self.settings(), &settings)?;
        store.settings().set_preferences(&changed)?;
        let control = backend.control_settings(&settings);
        state.reconfigure(&settings.catalog, &settings.policy, control)?;
        preferences::set_baseline(&mut state, &raw_settings, backend, &changed);
        if let Some(adapters) = backend.adapters() {
            adapters.agent.set_growth(settings.control.growth.clone());
        }
        *current.locked() = Arc::new(settings);
        drop(state);
        self.shared.wait_until_recorded()
    }

    /// Later purchases go by these prices. Nothing changes if the settings do not suit them.
    pub(super) fn set_prices(&self, list: Arc<PriceList>) -> Result<(), ServiceError> {
        let Shared { options, store, backend, state, settings: current, prices, .. } =
            &*self.shared;
        self.shared.wait_until_recorded()?;
        let mut state = state.lock();
        let changed = store.settings().preferences()?;
        let raw_settings = options.raw_settings.clone().with_prices(Some(Arc::clone(&list)));
        let settings = backend.confine(raw_settings.assemble(&changed)?);
        state.reconfigure(
            &settings.catalog,
            &settings.policy,
            backend.control_settings(&settings),
        )?;
        preferences::set_baseline(&mut state, &raw_settings, backend, &changed);
        *prices.locked() = Some(list);
        *current.locked() = Arc::new(settings);
        drop(state);
        self.shared.wait_until_recorded()
    }

    pub(crate) fn import_history(&self, tasks: Vec<Observation>) -> Result<(), ServiceError> {
        // A refused import may be sent again, so it must not be learned while nothing can be stored.
        self.shared.wait_until_recorded()?;
        self.shared.state.lock().import(tasks);
        self.shared.wait_until_recorded()
    }

    /// Says whether anything had been learned of the kind.
    pub(crate) fn forget_kind(&self, kind: &str) -> Result<bool, ServiceError> {
        self.shared.wait_until_recorded()?;
        let was_known = self.shared.state.lock().forget(kind);
        self.shared.wait_until_recorded().map(|()| was_known)
    }

    /// Returns once the task can use the space. A growth that is under way finishes first.
    pub(crate) fn resize(&self, task: TaskId, resize: Resize) -> Result<Resized, ServiceError> {
        let Shared { backend, state, .. } = &*self.shared;
        let lack = backend.lack_of_volumes();
        if let Some(lack) = lack.filter(|_| state.lock().attempt_at(task).is_some()) {
            return Err(ServiceError::Unsupported(format!("operation not supported: {lack}")));
        }
        let deadline = Instant::now() + RESIZE_TIMEOUT;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        let resizing = state.wait_for(time_left(), |state| {
            Some(state.begin_resize(task, resize)).filter(|it| *it != Err(ResizeError::Busy))
        });
        let resizing = resizing.unwrap_or(Err(ResizeError::Busy))?;
        self.shared.wait_until_recorded()?;
        let outcome = state.wait_for(time_left(), |state| state.outcome_of(resizing));
        let late = "the space has been asked for and has not come yet; `snugfit why` shows when";
        Ok(outcome.ok_or_else(|| ServiceError::Unavailable(late.to_owned()))??)
    }
}
