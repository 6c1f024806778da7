//! Opening the adapter.

use std::{
    panic,
    panic::AssertUnwindSafe,
    path::PathBuf,
    process,
    sync::{Arc, Condvar, Mutex},
    thread::Builder,
};

use super::{
    api::Api, checks, poll, settings::Setup, shared::Shared, state::State, users_pool::UsersPool,
};
use crate::{
    cloud::{Fault, Ownership},
    engine::FactCallback,
};

#[derive(Clone)]
pub(crate) struct AzureBatch(pub(super) Arc<Shared>);

impl AzureBatch {
    /// Resumes with the nodes in `file`. A setting that could never work is refused here.
    pub(crate) fn open(
        mut setup: Setup,
        store_id: &str,
        file: PathBuf,
        report: FactCallback,
    ) -> Result<Self, Fault> {
        setup.ownership =
            Ownership { store_id: store_id.to_owned(), ignores_foreign: true, ..setup.ownership };
        let api = Api::new(&setup)?;
        checks::of_settings(&setup)?;
        let users_pool = UsersPool::read(&api, &setup)?;
        users_pool.iter().filter_map(UsersPool::fault).for_each(|it| tracing::warn!("{it}"));
        let cure = "restore the file, or remove it and run `snugfit down --now`";
        let state = State::open(file, Arc::clone(&report));
        let state = Mutex::new(state.map_err(|error| Fault::new(error, cure))?);
        let shared =
            Arc::new(Shared { setup, api, users_pool, report, state, changed: Condvar::new() });
        let rounds = Arc::clone(&shared);
        let thread = Builder::new().name("batch".to_owned());
        // If the polling thread panicked, the server would run nothing while its machines bill.
        let poll = AssertUnwindSafe(move || poll::poll_until_over(&rounds));
        thread
            .spawn(|| panic::catch_unwind(poll).unwrap_or_else(|_| process::abort()))
            .map_err(|error| Fault::new(error, "try again"))?;
        Ok(Self(shared))
    }

    pub(crate) fn users_pool(&self) -> Option<&UsersPool> {
        self.0.users_pool.as_ref()
    }
}
