//! More disk for a task that declares none, when its kind has needed more than the default.
//!
//! Learning must not fail a task that the default would have run. It never gives less, because
//! growth cannot rescue one large allocation, and it is undone when the larger disk is an obstacle.

use super::{State, kinds::KindId};
use crate::{model::TaskId, task::Request, units::Bytes};

impl State {
    /// Room for the kind's peak below the growth threshold, if that is more than `request` has.
    pub(super) fn learned_disk(&self, kind: KindId, request: &Request) -> Option<Bytes> {
        let peak = self.ledger.kinds.peak_scratch(kind)?;
        let room = Bytes::new((peak.get() as f64 / self.settings.growth.threshold) as u64 + 1);
        (room > request.disk).then(|| room.round_up_to(Bytes::gib(1)))
    }

    /// What a task would ask for if nothing had been learned.
    pub(super) fn unlearned_request(&self, task: TaskId) -> Request {
        let record = &self.ledger.tasks[&task];
        let disk = record.default_disk.unwrap_or(record.request.disk);
        Request { disk, ..record.request.clone() }
    }

    /// Gives a task that is in no line its default disk back. Says whether it had a learned one.
    pub(super) fn undo_learned_disk(&mut self, task: TaskId) -> bool {
        let Some(disk) = self.ledger.tasks.get(&task).and_then(|it| it.default_disk) else {
            return false;
        };
        self.ledger.tasks.entry(task).and_modify(|record| {
            (record.request.disk, record.default_disk) = (disk, None);
        });
        true
    }
}
