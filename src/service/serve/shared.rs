//! All that the threads of a service share, and how it is recovered from the state folder.

use std::sync::{Arc, Mutex};

use super::{intake::Intake, preferences};
use crate::{
    catalog::PriceList,
    config::Settings,
    control::State,
    engine::FactCallback,
    host::Locked,
    model::Fact,
    service::{
        FactSender, ServiceError, ServiceOptions, control_loop::SharedState, wiring::Backend,
    },
    store::{NewTask, Store},
};

pub(crate) struct Shared {
    pub options: ServiceOptions,
    pub store: Store,
    pub backend: Backend,
    pub sender: FactSender,
    pub state: SharedState,
    pub intake: Intake,
    /// The settings, with the preferences applied.
    pub settings: Mutex<Arc<Settings>>,
    /// The prices that this server last fetched. They change only under the lock of `state`.
    pub prices: Mutex<Option<Arc<PriceList>>>,
}

impl Shared {
    /// Carries on from whatever the state folder holds. Facts wait in the inbox of `sender` until
    /// the loop runs.
    pub(crate) fn recover(
        options: ServiceOptions,
        sender: FactSender,
        connect: impl FnOnce(
            &ServiceOptions,
            &Store,
            &Settings,
            FactCallback,
        ) -> Result<Backend, ServiceError>,
    ) -> Result<Self, ServiceError> {
        let open = if options.is_dry_run { Store::open_for_dry_run } else { Store::open };
        let store = open(&options.state_dir)?;
        store.check_clock();
        let preferences = store.settings().preferences()?;
        let settings = options.raw_settings.assemble(&preferences)?;
        for (key, value) in &preferences {
            tracing::info!("{key} is {value}, a stored preference that overrides the settings");
        }
        State::check(&settings.catalog, &settings.policy)?;
        let ledger = store.rounds().ledger()?;
        let unseen = store.submissions().after(ledger.last_task())?;

        sender.send(Fact::Buying(store.settings().buying()?));
        unseen.into_iter().for_each(|task| sender.send(Fact::Submitted(task)));
        let report = sender.reporter();
        let backend = connect(&options, &store, &settings, Arc::clone(&report))?;
        let settings = backend.confine(settings);
        options.save(&store)?;
        let control = backend.control_settings(&settings);
        let mut state =
            State::recover(&settings.catalog, &settings.policy, control, ledger, store.now())?;
        preferences::set_baseline(&mut state, &options.raw_settings, &backend, &preferences);
        backend.resume(&state, &report);

        let intake = Intake::start(store.clone(), sender.clone())?;
        let (state, settings) = (SharedState::new(state), Mutex::new(Arc::new(settings)));
        Ok(Self {
            options,
            store,
            backend,
            sender,
            state,
            intake,
            settings,
            prices: Mutex::default(),
        })
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.locked())
    }

    /// Rounds the task's request as the policy requires, before the task is stored.
    pub(crate) fn rounded(&self, mut task: NewTask) -> NewTask {
        self.settings().policy.round(&mut task.request);
        task
    }

    /// Returns once the loop has recorded its answer to every fact that was sent before.
    pub(super) fn wait_until_recorded(&self) -> Result<(), ServiceError> {
        let is_recorded =
            self.state.store_failure().is_none() && self.sender.request_receipt().recv().is_ok();
        if is_recorded { Ok(()) } else { Err(self.why_not_recorded()) }
    }

    /// The error for a caller whose receipt was refused.
    pub(crate) fn why_not_recorded(&self) -> ServiceError {
        match self.state.store_failure() {
            Some(cause) => ServiceError::Unavailable(format!("{cause}, and try again")),
            None => ServiceError::stopping(),
        }
    }
}
