//! Azure Batch, which is both the cloud and the engine: its pools are the fleet.
//!
//! Calls only write down what is wanted. One thread then brings each pool and its job in line.

mod api;
mod as_cloud;
mod as_engine;
mod bodies;
mod books;
mod checks;
mod error;
mod leftovers;
mod model;
mod no_agent;
mod nodes;
mod on_machine;
mod orphan;
mod round;
mod settings;
mod sizing;
mod tasks;
mod users_pool;

pub(crate) use checks::checks;
pub(crate) use leftovers::delete_all;
pub(crate) use no_agent::NoAgent;
pub(crate) use on_machine::{SUBCOMMAND, run_task};
pub(crate) use settings::{BatchSettings, Setup};
pub(crate) use users_pool::UsersPool;

use std::{
    panic,
    panic::AssertUnwindSafe,
    path::PathBuf,
    process,
    sync::{Arc, Condvar, Mutex},
    thread::Builder,
};

use self::{api::Api, books::Books};
use super::Report;
use crate::{
    cloud::{Fault, Ownership},
    host::Locked,
    model::{Attempt, Outcome},
    protocol::JobReport,
};

#[derive(Clone)]
pub(crate) struct AzureBatch(Arc<Shared>);

struct Shared {
    setup: Setup,
    api: Api,
    users_pool: Option<UsersPool>,
    report: Report,
    books: Mutex<Books>,
    /// Rung when the books have news for a round, and when a round is over.
    changed: Condvar,
}

impl AzureBatch {
    /// Carries on with the nodes in `file`. Whatever a setting could spoil is refused here.
    pub(crate) fn open(
        mut setup: Setup,
        store_id: &str,
        file: PathBuf,
        report: Report,
    ) -> Result<Self, Fault> {
        setup.ownership =
            Ownership { store_id: store_id.to_owned(), ignores_foreign: true, ..setup.ownership };
        let api = Api::new(&setup)?;
        checks::of_settings(&setup)?;
        let users_pool = UsersPool::read(&api, &setup)?;
        users_pool.iter().filter_map(UsersPool::fault).for_each(|it| tracing::warn!("{it}"));
        let cure = "restore the file, or remove it and run `snugfit down --now`";
        let books = Mutex::new(Books::open(file).map_err(|error| Fault::new(error, cure))?);
        let shared =
            Arc::new(Shared { setup, api, users_pool, report, books, changed: Condvar::new() });
        let rounds = Arc::clone(&shared);
        let thread = Builder::new().name("batch".to_owned());
        // A server whose rounds have ended would run nothing while its machines bill.
        let play = AssertUnwindSafe(move || round::play_until_over(&rounds));
        thread
            .spawn(|| panic::catch_unwind(play).unwrap_or_else(|_| process::abort()))
            .map_err(|error| Fault::new(error, "try again"))?;
        Ok(Self(shared))
    }

    pub(crate) fn users_pool(&self) -> Option<&UsersPool> {
        self.0.users_pool.as_ref()
    }
}

impl Shared {
    fn stir(&self, books: &mut Books) {
        books.has_news = true;
        self.changed.notify_all();
    }

    /// With no `report`, the latest that was read stands.
    fn end(&self, attempt: Attempt, outcome: Outcome, report: Option<JobReport>) {
        let mut books = self.books.locked();
        let Some(errand) = books.errands.get_mut(&attempt) else { return };
        (errand.outcome, errand.unsent) = (Some(outcome), None);
        errand.report = report.map_or_else(|| Arc::clone(&errand.report), Arc::new);
        errand.fact(attempt).into_iter().for_each(&*self.report);
    }
}
