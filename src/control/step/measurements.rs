//! Learning from what running and ended attempts were measured to use.

use std::time::Duration;

use super::reservations::{follow_use, revise_class, revise_queues};
use crate::{
    control::{
        history::{Completion, Ending, Reading},
        schedule::{
            pace::{DISK_BOUND, conditions, is_disk_bound},
            sizing::cpus_wanted,
        },
        state::State,
    },
    model::{EventKind, Measurements, TaskId},
};

/// For this long a task may be staging its inputs, which says nothing of its work.
const STAGING_SECONDS: f64 = 60.0;

fn running_since(state: &State, task: TaskId) -> Option<Duration> {
    state.tasks.get(task)?.running_since()
}

fn reading(state: &State, task: TaskId, since: Duration, measured: &Measurements) -> Reading {
    let ran_for = measured.ran_for.unwrap_or(state.now() - since);
    Reading::new(ran_for, measured, |got| cpus_wanted(state, task, got))
}

/// Notes a task's traffic, and drops its use of cpus if its disk is what holds it back. Otherwise
/// more tasks would be put on that disk, and would use fewer cpus still.
fn allow_for_disk(
    state: &mut State,
    task: TaskId,
    reading: Reading,
    traffic: Option<f64>,
) -> Reading {
    let traffic = traffic.filter(|_| state.settings.sizing.lowers());
    let Some((traffic, placement)) = traffic.zip(state.tasks.placement(task)) else {
        return reading;
    };
    let is_waiting = if placement.own_scratch.is_some() {
        conditions(state, task).disk_share.is_some_and(|share| traffic >= DISK_BOUND * share)
    } else {
        state.fleet.note_traffic(placement.node, task, traffic);
        state.fleet.node(placement.node).is_some_and(|node| is_disk_bound(state, node))
    };
    Reading { cpus: reading.cpus.filter(|_| !is_waiting), ..reading }
}

pub(super) fn on_measured(state: &mut State, task: TaskId, measured: &Measurements) {
    let since = running_since(state, task).filter(|_| state.settings.sizing.lowers());
    let Some(since) = since else { return };
    let (class, mut reading) = (state.tasks[task].class(), reading(state, task, since, measured));
    let earlier = state.history.reading(class, task);
    if earlier.is_some_and(|earlier| earlier.seconds >= reading.seconds) {
        return;
    }
    // A task that has finished staging wants more than its mean so far.
    let lately = earlier.and_then(|earlier| reading.cpus_since(earlier));
    reading.cpus = reading.cpus.map(|mean| mean.max(lately.unwrap_or_default()));
    let traffic = reading.traffic_since(earlier);
    let reading = allow_for_disk(state, task, reading, traffic);
    if let Some(traffic) = traffic.filter(|_| reading.seconds > STAGING_SECONDS) {
        state.history.note_traffic(class.kind, traffic, conditions(state, task).speed);
    }
    state.history.check_against(class, reading, since);
    state.history.note_reading(class, task, reading);
    follow_use(state, task);
    revise_class(state, class);
}

/// Learns from an attempt that is over, while it still has its place.
pub(super) fn on_stopped(state: &mut State, task: TaskId, ending: Ending, measured: &Measurements) {
    let Some(since) = running_since(state, task) else { return };
    let completion = (ending == Ending::Completed).then(|| {
        let reading = reading(state, task, since, measured);
        let reading = allow_for_disk(state, task, reading, reading.traffic_since(None));
        let record = &state.tasks[task];
        let (had, needed_retry) = (record.request.memory, record.has_run_out_of_memory());
        Completion { reading, had, needed_retry }
    });
    let class = state.tasks[task].class();
    let raised = state.history.raised_memory(class);
    if let Some(completion) = completion {
        state.history.check_against(class, completion.reading, since);
    }
    state.history.note_use(class, task, completion, state.now());
    let now_raised = state.history.raised_memory(class);
    if now_raised != raised && state.settings.sizing.raises {
        revise_queues(state, class.kind);
        if let Some(more) = now_raised.filter(|_| state.tasks[task].request.direct.is_none()) {
            let message = format!(
                "needed more than its {} of memory, so tasks like it now start with {more}",
                class.memory
            );
            state.effects.report(EventKind::MemoryLearned, None, Some(task), message);
        }
    }
    revise_class(state, class);
}
