//! One look at a pool and its job, and all that follows from it. Only rounds change either.

use std::{sync::PoisonError, thread};

use super::{
    Shared,
    books::{Books, Home},
    model::{Machine, Pool, Task},
};
use crate::{host::Locked, model::CloudError};

const AT_ONCE: usize = 8;
/// News brings the next round forward, to this fraction of the interval.
const HASTE: u32 = 10;

pub(super) struct Round<'a> {
    pub shared: &'a Shared,
    pub home: &'a Home,
    /// None while there is no job.
    pub tasks: Option<Vec<Task>>,
    /// Neither is read of the user's pool.
    pub pool: Option<Pool>,
    pub machines: Vec<Machine>,
}

pub(super) fn play_until_over(shared: &Shared) {
    let interval = shared.setup.batch.poll_interval;
    loop {
        let homes = shared.books.locked().homes();
        let _ = at_once(&homes, |home| {
            let outcome = Round::look(shared, home).and_then(|round| round.play());
            note(&mut shared.books.locked(), home, outcome);
            shared.changed.notify_all();
            Ok(())
        });
        thread::sleep(interval / HASTE);
        let is_quiet = |books: &mut Books| !books.has_news && !books.is_over;
        let rest = interval - interval / HASTE;
        let waited = shared.changed.wait_timeout_while(shared.books.locked(), rest, is_quiet);
        let (mut books, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if books.is_over {
            return;
        }
        books.has_news = false;
    }
}

/// A fault is logged when it begins, and not in each round that it lasts.
fn note(books: &mut Books, home: &Home, outcome: Result<(), CloudError>) {
    let earlier = books.faults.remove(&home.job);
    let Err(fault) = outcome else { return };
    if earlier.as_ref() != Some(&fault) {
        tracing::warn!(pool = home.pool, "Azure Batch: {fault}");
    }
    if books.leases_in(home).next().is_some() {
        books.faults.insert(home.job.clone(), fault);
    }
}

impl<'a> Round<'a> {
    /// Tasks come first, so that no task is seen on a machine that is too new to be listed.
    fn look(shared: &'a Shared, home: &'a Home) -> Result<Self, CloudError> {
        let (api, id) = (&shared.api, home.pool.as_str());
        let tasks = api.list(&["jobs", &home.job, "tasks"])?;
        let pool = if home.is_users() { None } else { api.get(&["pools", id])? };
        let mut round = Self { shared, home, tasks, pool, machines: Vec::new() };
        if round.pool.is_some() {
            round.machines = api.list(&["pools", id, "nodes"])?.unwrap_or_default();
            // A page can miss a machine, and one that is believed gone loses its tasks.
            let claimed: Vec<String> = shared
                .books
                .locked()
                .leases_in(home)
                .filter_map(|(_, it)| it.machine.clone())
                .collect();
            for machine in claimed {
                if round.machine(&machine).is_none() {
                    round.machines.extend(api.get(&["pools", id, "nodes", &machine])?);
                }
            }
        }
        Ok(round)
    }

    /// What fails in one part does not hold up the others.
    fn play(&self) -> Result<(), CloudError> {
        self.notice_shut_machines();
        [self.follow_tasks(), self.seat_nodes(), self.close_nodes(), self.size_pool()]
            .into_iter()
            .collect()
    }

    pub(super) fn machine(&self, id: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.id == id)
    }

    pub(super) fn tasks(&self) -> &[Task] {
        self.tasks.as_deref().unwrap_or_default()
    }
}

/// Does all of the work, some at a time, and gives the first error.
pub(super) fn at_once<T: Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<(), CloudError> + Sync,
) -> Result<(), CloudError> {
    let share = items.len().div_ceil(AT_ONCE).max(1);
    let work_through = |some: &[T]| some.iter().map(&work).fold(Ok(()), Result::and);
    thread::scope(|scope| {
        let mut shares = items.chunks(share);
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|some| scope.spawn(move || work_through(some))).collect();
        let others = others.into_iter().map(|it| it.join().expect("a round does not panic"));
        others.fold(work_through(own), Result::and)
    })
}
