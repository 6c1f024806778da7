//! Running tasks that do no work. They are only reported.

use std::{sync::Arc, time::Duration};

use super::State;
use crate::{
    model::{EventKind, TaskId},
    units::Elapsed,
};

impl State {
    pub(super) fn on_stalled(&mut self, task: TaskId, idle_for: Option<Duration>) {
        let Some(idle_for) = idle_for else {
            self.stalled.remove(&task);
            return;
        };
        let is_news = self.stalled.insert(task, self.now.saturating_sub(idle_for)).is_none();
        if let Some(reason) = self.stall_of(task).filter(|_| is_news) {
            let node = self.placement(task).map(|placement| placement.node);
            self.report(EventKind::TaskStalled, node, Some(task), reason.to_string());
        }
    }

    pub(super) fn stall_of(&self, task: TaskId) -> Option<Arc<str>> {
        let idle_for = Elapsed(self.now.saturating_sub(*self.stalled.get(&task)?));
        let end = match self.ledger.tasks.get(&task)?.request.time_limit {
            Some(limit) => format!("its time limit is {limit}"),
            None => "it has no time limit, so cancel it if it is stuck".to_owned(),
        };
        Some(
            format!("it has done no work for {idle_for}, by its cpu time and disk traffic; {end}")
                .into(),
        )
    }
}
