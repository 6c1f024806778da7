//! Polling an engine's scheduler, and passing changes between it and the step.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use super::tracker::Tracker;
use crate::{
    config::Settings,
    engine::{Scheduler, Snapshot},
    model::{Fact, Outcome, Overhead},
    service::{ServiceError, serve::Shared},
};

const INTERVAL: Duration = Duration::from_secs(1);

/// Whether nodes are bought for direct tasks. The engine's overhead on each node counts either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DirectTasks {
    Served,
    Ignored,
}

struct Follower<'a> {
    shared: &'a Shared,
    scheduler: &'a dyn Scheduler,
    direct: DirectTasks,
    /// The tracker is read from the store on first use.
    tracker: Option<Tracker>,
    settings: Arc<Settings>,
    overhead: Option<Overhead>,
    shares_cpus: bool,
}

/// Returns once the sender of `stop` has been dropped.
pub(crate) fn follow(
    shared: &Shared,
    scheduler: &dyn Scheduler,
    direct: DirectTasks,
    stop: &Receiver<()>,
) {
    let settings = shared.settings();
    let mut follower = Follower {
        shared,
        scheduler,
        direct,
        tracker: None,
        settings,
        overhead: None,
        shares_cpus: false,
    };
    let mut last_failure = None;
    while stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        // Facts would pile up while the loop cannot take them.
        let snapshot = scheduler.direct_work().filter(|_| shared.state.store_failure().is_none());
        let failure = snapshot.and_then(|it| follower.sync(&it).err()).map(|it| it.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::error!("cannot follow the engine's own work: {failure}");
        }
        last_failure = failure;
    }
}

impl Follower<'_> {
    fn sync(&mut self, snapshot: &Snapshot) -> Result<(), ServiceError> {
        let Shared { store, sender, state, intake, .. } = self.shared;
        let tracker = match &mut self.tracker {
            Some(tracker) => tracker,
            empty => empty.insert(Tracker::new(store.submissions().open_direct()?)),
        };
        if self.overhead.replace(snapshot.overhead) != Some(snapshot.overhead) {
            sender.send(Fact::Overhead(snapshot.overhead));
        }
        if std::mem::replace(&mut self.shares_cpus, snapshot.shares_cpus) != snapshot.shares_cpus {
            sender.send(Fact::SharesCpus(snapshot.shares_cpus));
        }
        if self.direct == DirectTasks::Ignored {
            return Ok(());
        }
        let settings = self.shared.settings();
        if !Arc::ptr_eq(&settings, &self.settings) {
            self.settings = settings;
            tracker.forget_refusals();
        }

        let view = tracker.view(&state.lock());
        tracker.note_ends(&store.tasks().by_ids(&view.ended)?);
        let new = tracker.new_tasks(snapshot);
        let tasks = intake.submit_direct(&new)?;
        tracker.add(&new, &tasks);

        let updates = tracker.compare(snapshot, &view);
        // The ends go first, because the statuses may put other tasks in their room.
        for (end, measured) in updates.ends.iter().zip(self.scheduler.measure(&updates.ends)) {
            let outcome = end.status.map_or(Outcome::Canceled, Outcome::Exited);
            sender.send(Fact::Ended { attempt: end.attempt, outcome, measured });
        }
        if !updates.statuses.is_empty() {
            sender.send(Fact::SchedulerStatuses(updates.statuses));
        }
        updates.explanations.iter().for_each(|(key, it)| self.scheduler.explain(key, it));
        updates.steering.iter().for_each(|(node, keys)| self.scheduler.steer(*node, keys));
        updates.withdrawals.iter().for_each(|key| self.scheduler.withdraw(key));
        Ok(())
    }
}
