//! Following an engine's scheduler: what was submitted straight to it becomes tasks of the step's.

mod register;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use self::register::Register;
use super::{ServiceError, Shared, intake::Intake};
use crate::{
    config::Settings,
    engine::{Scheduler, Snapshot},
    host::Locked,
    model::{Fact, Overhead},
};

const INTERVAL: Duration = Duration::from_secs(1);

struct Follower<'a> {
    shared: &'a Shared,
    intake: &'a Intake,
    scheduler: &'a dyn Scheduler,
    /// Read from the store on first use.
    register: Option<Register>,
    settings: Arc<Settings>,
    overhead: Option<Overhead>,
}

/// Returns once the sender of `stop` has been dropped.
pub(super) fn follow(
    shared: &Shared,
    intake: &Intake,
    scheduler: &dyn Scheduler,
    stop: &Receiver<()>,
) {
    let settings = Arc::clone(&shared.settings.locked());
    let mut follower =
        Follower { shared, intake, scheduler, register: None, settings, overhead: None };
    let mut last_failure = None;
    while stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        // Facts would pile up while the loop cannot take them.
        let snapshot = scheduler.direct_work().filter(|_| shared.stall.locked().is_none());
        let failure = snapshot.and_then(|it| follower.take_in(&it).err()).map(|it| it.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::error!("cannot follow the engine's own work: {failure}");
        }
        last_failure = failure;
    }
}

impl Follower<'_> {
    fn take_in(&mut self, snapshot: &Snapshot) -> Result<(), ServiceError> {
        let Shared { store, post, state, settings, .. } = self.shared;
        let register = match &mut self.register {
            Some(register) => register,
            empty => empty.insert(Register::new(store.open_direct_tasks()?)),
        };
        if self.overhead.replace(snapshot.overhead) != Some(snapshot.overhead) {
            post.fact(Fact::Overhead(snapshot.overhead));
        }
        if self.shared.options.onlooker.is_some() {
            return Ok(());
        }
        let settings = Arc::clone(&settings.locked());
        if !Arc::ptr_eq(&settings, &self.settings) {
            self.settings = settings;
            register.forget_refusals();
        }

        let view = register.view(&state.locked());
        register.note_ends(&store.select_tasks(&view.ended)?);
        let new = register.newcomers(snapshot);
        let tasks = self.intake.submit_direct(&new)?;
        register.enter(&new, &tasks);

        let round = register.compare(snapshot, &view);
        if !round.sightings.is_empty() {
            post.fact(Fact::Sighted(round.sightings));
        }
        round.explanations.iter().for_each(|(key, it)| self.scheduler.explain(key, it));
        round.steering.iter().for_each(|(node, keys)| self.scheduler.steer(*node, keys));
        round.withdrawals.iter().for_each(|key| self.scheduler.withdraw(key));
        Ok(())
    }
}
