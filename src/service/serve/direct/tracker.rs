//! Which task stands for each of a scheduler's keys, and the updates that each side needs.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    control::{DirectPhase, State},
    engine::{DirectEnd, DirectTask, Explanation, Key, PendingStatus, Snapshot},
    model::{Attempt, NodeId, SchedulerStatus, TaskId},
    store::SelectedTask,
    task::Request,
    tes,
};

pub(super) struct Tracker {
    entries: FxHashMap<Key, Entry>,
    /// Tasks whose key has gone or has a new request, and whose end the step has yet to be sent.
    departed: Vec<(Key, TaskId)>,
    steered: BTreeMap<NodeId, Vec<Key>>,
}

struct Entry {
    task: TaskId,
    request: Request,
    was_unservable: bool,
    /// Whether the task was pending when it was last seen.
    was_pending: bool,
    end: Option<End>,
    explained: Option<Explanation>,
}

/// Why a task has ended while the scheduler still lists its key.
enum End {
    /// The task ran, here or elsewhere. A key that is pending again has been requeued.
    Left,
    Refused(Arc<str>),
    Canceled,
}

/// What the step knows of the tracked tasks.
pub(super) struct View {
    tasks: FxHashMap<TaskId, (DirectPhase, Option<Arc<str>>)>,
    running: FxHashMap<TaskId, (Attempt, NodeId)>,
    /// The tasks that have ended, and whose outcome the tracker has yet to read from the store.
    pub ended: Vec<TaskId>,
    ready_nodes: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub(super) struct Updates {
    pub statuses: Vec<(TaskId, SchedulerStatus)>,
    /// The running tasks whose status is now [`SchedulerStatus::Over`].
    pub ends: Vec<DirectEnd>,
    pub explanations: Vec<(Key, Explanation)>,
    pub steering: Vec<(NodeId, Vec<Key>)>,
    pub withdrawals: Vec<Key>,
}

impl Updates {
    fn push_status(&mut self, key: &Key, task: TaskId, status: SchedulerStatus, view: &View) {
        if let (&SchedulerStatus::Over(status, ran_for), Some(&(attempt, node))) =
            (&status, view.running.get(&task))
        {
            self.ends.push(DirectEnd { key: Arc::clone(key), attempt, node, status, ran_for });
        }
        self.statuses.push((task, status));
    }
}

impl Entry {
    fn new(task: TaskId, request: Request) -> Self {
        Self { task, request, was_unservable: false, was_pending: true, end: None, explained: None }
    }

    /// Whether the key needs a task other than this one.
    fn is_outdated_by(&self, seen: &DirectTask) -> bool {
        match (&self.end, &seen.scheduler_status) {
            (Some(End::Canceled), _) => false,
            // An engine may round up what it has granted.
            (_, scheduler_status)
                if is_pending(scheduler_status) && self.request != seen.request =>
            {
                true
            }
            (Some(End::Refused(_)), SchedulerStatus::On(_)) => true,
            (Some(End::Left), SchedulerStatus::On(_)) => self.was_pending,
            (Some(End::Left), scheduler_status) => is_pending(scheduler_status),
            (Some(End::Refused(_)), SchedulerStatus::Pending(_) | SchedulerStatus::Deferred) => {
                self.was_unservable
            }
            _ => false,
        }
    }
}

impl Tracker {
    /// `open` has the tasks that had not ended when the last server stopped, oldest first.
    pub(super) fn new(open: Vec<(TaskId, Key, Request)>) -> Self {
        let mut tracker =
            Self { entries: FxHashMap::default(), departed: Vec::new(), steered: BTreeMap::new() };
        for (task, key, request) in open {
            tracker.insert(key, Entry::new(task, request));
        }
        tracker
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        let replaced = self.entries.insert(Arc::clone(&key), entry).filter(|old| old.end.is_none());
        self.departed.extend(replaced.map(|old| (key, old.task)));
    }

    /// Lets the refused keys be judged again, under new settings.
    pub(super) fn forget_refusals(&mut self) {
        self.entries.retain(|_, entry| !matches!(entry.end, Some(End::Refused(_))));
    }

    pub(super) fn view(&self, state: &State) -> View {
        let ready_nodes = state.ready_nodes().collect();
        let (tasks, running, ended) = Default::default();
        let mut view = View { tasks, running, ended, ready_nodes };
        for Entry { task, .. } in self.entries.values().filter(|entry| entry.end.is_none()) {
            if let Some(DirectPhase::Running { .. }) = state.direct_phase(*task) {
                let place = state.attempt_at(*task).zip(state.node_of(*task));
                view.running.extend(place.map(|place| (*task, place)));
            }
            match state.direct_phase(*task) {
                Some(at) => drop(view.tasks.insert(*task, (at, state.present_reason(*task)))),
                None if state.has_heard_of(*task) => view.ended.push(*task),
                None => {}
            }
        }
        view
    }

    pub(super) fn note_ends(&mut self, stored: &[SelectedTask]) {
        let ended = stored.iter().filter(|task| task.state.has_ended());
        let ended: FxHashMap<TaskId, &SelectedTask> = ended.map(|task| (task.id, task)).collect();
        for entry in self.entries.values_mut() {
            let Some(task) = ended.get(&entry.task) else { continue };
            entry.end = Some(match (task.state, &task.reason) {
                (tes::State::SystemError, Some(reason)) => End::Refused(reason.as_str().into()),
                (tes::State::Canceled, None) if entry.was_pending => End::Canceled,
                _ => End::Left,
            });
        }
    }

    /// The keys that need a task. Work that has ended, or runs on other nodes, needs none.
    pub(super) fn new_tasks<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a DirectTask> {
        let is_new = |seen: &&DirectTask| {
            !matches!(seen.scheduler_status, SchedulerStatus::Elsewhere | SchedulerStatus::Over(..))
                && self.entries.get(&seen.key).is_none_or(|entry| entry.is_outdated_by(seen))
        };
        snapshot.tasks.iter().filter(is_new).collect()
    }

    pub(super) fn add(&mut self, new: &[&DirectTask], tasks: &[TaskId]) {
        for (seen, &task) in new.iter().zip(tasks) {
            self.insert(Arc::clone(&seen.key), Entry::new(task, seen.request.clone()));
        }
    }

    pub(super) fn compare(&mut self, snapshot: &Snapshot, view: &View) -> Updates {
        let listed: FxHashSet<&Key> = snapshot.tasks.iter().map(|seen| &seen.key).collect();
        let gone = self.entries.extract_if(|key, _| !listed.contains(key));
        self.departed
            .extend(gone.filter(|(_, entry)| entry.end.is_none()).map(|(key, it)| (key, it.task)));
        let mut updates = Updates::default();
        for (key, task) in self.departed.drain(..) {
            updates.push_status(&key, task, SchedulerStatus::Over(None, None), view);
        }

        let booting_gangs = self.booting_gangs(snapshot, view);
        let mut steering: BTreeMap<_, _> =
            view.ready_nodes.iter().map(|&id| (id, Vec::new())).collect();
        for seen in &snapshot.tasks {
            let Some(entry) = self.entries.get_mut(&seen.key) else { continue };
            entry.was_pending = is_pending(&seen.scheduler_status);
            entry.was_unservable |= matches!(seen.scheduler_status, SchedulerStatus::Unservable(_));
            let (at, reason) = view.tasks.get(&entry.task).cloned().unzip();
            if entry.end.is_none() {
                let is_deferred = matches!(seen.scheduler_status, SchedulerStatus::Pending(_))
                    && seen.gang.as_ref().is_some_and(|gang| booting_gangs.contains(gang));
                let scheduler_status = if is_deferred {
                    SchedulerStatus::Deferred
                } else {
                    seen.scheduler_status.clone()
                };
                updates.push_status(&seen.key, entry.task, scheduler_status, view);
            }
            let is_canceled = matches!(entry.end, Some(End::Canceled))
                || at == Some(DirectPhase::Running { is_canceled: true });
            if is_canceled && !matches!(seen.scheduler_status, SchedulerStatus::Over(..)) {
                updates.withdrawals.push(Arc::clone(&seen.key));
            }
            if !entry.was_pending {
                continue;
            }
            if let Some(DirectPhase::Reserved(node)) = at {
                steering.entry(node).or_default().push(Arc::clone(&seen.key));
            }
            let explanation = explanation(entry.end.as_ref(), at, reason.flatten());
            if let Some(news) = explanation.filter(|it| entry.explained.as_ref() != Some(it)) {
                updates.explanations.push((Arc::clone(&seen.key), news.clone()));
                entry.explained = Some(news);
            }
        }
        steering.values_mut().for_each(|keys| keys.sort_unstable());
        let changed = steering.iter().filter(|&(node, keys)| self.steered.get(node) != Some(keys));
        updates.steering = changed.map(|(&node, keys)| (node, keys.clone())).collect();
        self.steered = steering;
        updates
    }

    fn booting_gangs<'a>(&self, snapshot: &'a Snapshot, view: &View) -> FxHashSet<&'a Key> {
        let is_booting = |seen: &&DirectTask| {
            let at = self.entries.get(&seen.key).and_then(|entry| view.tasks.get(&entry.task));
            matches!(at, Some((DirectPhase::Booting, _)))
        };
        snapshot.tasks.iter().filter(is_booting).filter_map(|seen| seen.gang.as_ref()).collect()
    }
}

fn is_pending(scheduler_status: &SchedulerStatus) -> bool {
    matches!(
        scheduler_status,
        SchedulerStatus::Pending(_) | SchedulerStatus::Deferred | SchedulerStatus::Unservable(_)
    )
}

fn explanation(
    end: Option<&End>,
    at: Option<DirectPhase>,
    reason: Option<Arc<str>>,
) -> Option<Explanation> {
    let (status, text) = match (end, at) {
        (Some(End::Refused(reason)), _) => (PendingStatus::Refused, Arc::clone(reason)),
        (None, Some(DirectPhase::Queued)) => (PendingStatus::Waiting, reason?),
        (None, Some(DirectPhase::Booting)) => (PendingStatus::Coming, reason?),
        _ => return None,
    };
    Some(Explanation { status, text })
}
