//! Turning the server's times into dates, as the last thing before a reply leaves.

use std::time::Duration;

use crate::{
    control::Offset,
    protocol::admin::{AttemptStory, Event, Seconds, Story, Task},
    store::Store,
};

/// The date of a time in a record that has not ended.
pub(super) fn of_open(time: Duration, store: &Store) -> Seconds {
    Seconds(store.offset(None).date(time))
}

pub(super) fn of_event(mut event: Event, store: &Store) -> Event {
    shift(store.offset(Some(event.at.0)), [&mut event.at]);
    event
}

pub(super) fn of_task(mut task: Task, store: &Store) -> Task {
    let offset = offset_of(&task, store);
    let Task { submitted_at, started_at, ended_at, .. } = &mut task;
    shift(offset, [started_at, ended_at].into_iter().flatten().chain([submitted_at]));
    task
}

pub(super) fn of_story(mut story: Story, store: &Store) -> Story {
    let offset = offset_of(&story.task, store);
    shift(offset, story.events.iter_mut().map(|event| &mut event.at));
    for attempt in &mut story.history {
        let AttemptStory { node_launched_at, node_ready_at, started_at, ended_at, .. } = attempt;
        let known = [node_launched_at, node_ready_at, ended_at].into_iter().flatten();
        shift(offset, known.chain([started_at]));
    }
    Story { now: of_open(story.now.0, store), task: of_task(story.task, store), ..story }
}

fn offset_of(task: &Task, store: &Store) -> Offset {
    store.offset(task.ended_at.map(|Seconds(end)| end))
}

fn shift<'a>(offset: Offset, times: impl IntoIterator<Item = &'a mut Seconds>) {
    times.into_iter().for_each(|Seconds(time)| *time = offset.date(*time));
}
