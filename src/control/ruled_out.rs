//! Tasks that only a change of settings rules out. The change may be a slip, so they wait for the
//! next one instead of ending as unfit. They have a queue of their own, which holds up no other task.

use std::{hash::BuildHasher, sync::Arc};

use rustc_hash::FxBuildHasher;

use super::{Ledger, State, ledger::TaskPhase};
use crate::{
    catalog::Catalog,
    model::{EventKind, TaskId, TaskState},
    plan::{Policy, PolicyError},
    task::Request,
};

/// A catalog and a policy that are not in force, made ready to say what could run under them.
#[derive(Debug)]
pub(crate) struct Alternative(Box<State>);

/// The waiting tasks that could run now and could not after a change.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RuledOut {
    pub tasks: u64,
    /// That of the one that has waited longest.
    pub reason: Arc<str>,
}

impl Alternative {
    pub(crate) fn why_never(&mut self, request: &Request) -> Option<Arc<str>> {
        self.0.why_never(request)
    }
}

impl State {
    /// It knows what has been learned of the types' sizes so far.
    pub(crate) fn alternative(
        &self,
        catalog: &Catalog,
        policy: &Policy,
    ) -> Result<Alternative, PolicyError> {
        let (capacities, overhead) = (self.ledger.capacities.clone(), self.ledger.overhead);
        let ledger = Ledger { capacities, overhead, ..Ledger::default() };
        let state = Self::recover(catalog, policy, self.settings.clone(), ledger, self.now)?;
        Ok(Alternative(Box::new(state)))
    }

    pub(crate) fn ruled_out_by(&mut self, change: &mut Alternative) -> Option<RuledOut> {
        let suspects = self.queue.lines().filter(|(_, it)| change.why_never(&it.request).is_some());
        let suspects = suspects.flat_map(|(_, line)| line.turns()).map(|(_, task)| task);
        let mut ruled_out = None;
        for task in suspects.collect::<Vec<_>>() {
            let request = self.unlearned_request(task);
            if let (None, Some(reason)) = (self.why_never(&request), change.why_never(&request)) {
                ruled_out.get_or_insert(RuledOut { tasks: 0, reason }).tasks += 1;
            }
        }
        ruled_out
    }

    /// A task that could run under `settings` waits while the present ones rule it out. It is not
    /// in the ledger, so it is told again after each restart and each change.
    pub(crate) fn set_without_preferences(&mut self, settings: Option<Alternative>) {
        self.without_preferences = settings;
    }

    /// If the settings differ from those of the ledger's last step, marks the tasks that they rule
    /// out. Running ones are marked too, since they may have to run again.
    pub(super) fn note_settings(&mut self, catalog: &Catalog) {
        let digest = FxBuildHasher.hash_one(format!("{catalog:?}{:?}", self.planner.policy()));
        if self.ledger.settings_digest.replace(digest) == Some(digest) {
            return;
        }
        for task in self.task_ids() {
            let record = &self.ledger.tasks[&task];
            if matches!(record.phase, TaskPhase::Ended { .. }) {
                continue;
            }
            let was = record.is_ruled_out_by_change;
            if self.why_never(&self.unlearned_request(task)).is_some() != was {
                self.ledger.tasks.entry(task).and_modify(|it| it.is_ruled_out_by_change = !was);
            }
        }
    }

    /// Whether a task should wait for other settings, given that these rule out `request`.
    pub(super) fn outlasts_settings(&mut self, task: TaskId, request: &Request) -> bool {
        let would_run = |settings: &mut Alternative| settings.why_never(request).is_none();
        // A direct task stays with its scheduler, and is looked at again after a change.
        request.direct.is_none()
            && (self.ledger.tasks[&task].is_ruled_out_by_change
                || self.without_preferences.as_mut().is_some_and(would_run))
    }

    /// Deals with tasks that have left their line because `request` can never run.
    pub(super) fn on_unfit(&mut self, tasks: Vec<TaskId>, request: &Request, reason: &Arc<str>) {
        let wait: Arc<str> = format!("waiting for the settings to allow it: {reason}").into();
        for task in tasks {
            if self.undo_learned_disk(task) {
                self.enqueue(task);
            } else if self.outlasts_settings(task, request) {
                let record = &self.ledger.tasks[&task];
                let turn = (record.submitted_at, task);
                let line = self.ruled_out.push(record.kind, request, turn, self.now);
                self.ruled_out.block(line, Some(Arc::clone(&wait)));
                self.report_once(EventKind::TaskWaiting, Some(task), &wait);
            } else {
                self.report_once(EventKind::TaskUnfit, Some(task), reason);
                self.finish(task, TaskState::Unfit, Some(Arc::clone(reason)));
            }
        }
    }

    /// A change of settings brings them all back. This is for when only the offers have changed.
    pub(super) fn readmit_ruled_out(&mut self) {
        let lines = self.ruled_out.lines().map(|(id, line)| (id, line.request.clone()));
        for (id, request) in lines.collect::<Vec<_>>() {
            if self.why_never(&request).is_none() {
                let tasks = self.ruled_out.pop(id, u64::MAX, self.now);
                tasks.into_iter().for_each(|task| self.join_line(task));
            }
        }
    }
}
