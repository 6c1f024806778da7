//! The operator's commands on what has been learned of kinds.

use super::{schedule::sizing::lowered, state::State, step};
use crate::{
    model::{KindHistory, Observation},
    task::{Request, Reservation},
    units::{Bytes, Millicores},
};

impl State {
    /// Learns from the tasks of an earlier run. Their requests are rounded as those of new tasks
    /// are, so that both have the same sizes.
    pub(crate) fn import(&mut self, mut observations: Vec<Observation>) {
        for task in &mut observations {
            let mut request = Request::new(task.cpus, task.memory, Bytes::ZERO);
            self.market.policy().round(&mut request);
            // Cpus that were not recorded stay zero. Rounding leaves such memory as it is.
            if task.cpus > Millicores::ZERO {
                task.cpus = request.cpus;
            }
            task.memory = request.memory;
        }
        let now = self.now();
        let mut kinds: Vec<_> =
            observations.into_iter().map(|it| self.history.import(it, now)).collect();
        kinds.sort_unstable();
        kinds.dedup();
        kinds.into_iter().for_each(|kind| step::revise_queues(self, kind));
        self.history.evict(|| self.tasks.kinds());
    }

    /// Says whether anything had been learned of the kind.
    pub(crate) fn forget(&mut self, name: &str) -> bool {
        let Some(kind) = self.history.learned_kind(name) else { return false };
        self.history.forget(kind, self.tasks.kinds().contains(&kind));
        step::revise_queues(self, kind);
        true
    }

    /// In order of kind and size.
    pub(crate) fn learned(&self) -> Vec<KindHistory> {
        let sizing = self.settings.sizing;
        let with_reservation = |(class, history): (_, KindHistory)| {
            let raised_memory = history.raised_memory.filter(|_| sizing.raises);
            let asked =
                Request::new(history.cpus, raised_memory.unwrap_or(history.memory), Bytes::ZERO);
            let Request { cpus, memory, headroom, .. } = lowered(self, class, &asked, false);
            let has_request = class.cpus > Millicores::ZERO && class.memory > Bytes::ZERO;
            let reserved = (sizing.lowers() && has_request)
                .then_some(Reservation { cpus, memory: memory + headroom });
            KindHistory { reserved, raised_memory, ..history }
        };
        let mut all: Vec<_> = self.history.classes().map(with_reservation).collect();
        all.sort_by(|a, b| (&a.kind, a.cpus, a.memory).cmp(&(&b.kind, b.cpus, b.memory)));
        all
    }
}
