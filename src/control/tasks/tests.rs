//! The tasks keep their queues and counts right.

use std::time::Duration;

use super::{Placement, Stage, Tasks};
use crate::{
    control::{
        effects::Effects,
        fixtures::{request, secs},
        keys::{KindId, QueueId},
        reason::{Failure, Resource, WaitReason},
    },
    model::{NodeId, TaskId, TaskState},
    units::Bytes,
};

/// One task for each number of cpus, a second apart.
fn submitted(cpus: &[u64]) -> Tasks {
    let mut tasks = Tasks::default();
    for (id, &cpus) in (1..).zip(cpus) {
        tasks.submit(TaskId(id), KindId(0), request(cpus), None, secs(id));
    }
    tasks
}

fn queued(tasks: &Tasks) -> Vec<Vec<u64>> {
    tasks.queues().map(|(_, it)| it.positions().map(|(_, task)| task.0).collect()).collect()
}

fn first_queue(tasks: &Tasks) -> QueueId {
    tasks.queues().next().unwrap().0
}

fn start_first(tasks: &mut Tasks, now: Duration) -> TaskId {
    let (node, stage, takes) = (NodeId(1), Stage::AwaitingNode, Default::default());
    let placement = Placement::new(node, takes, stage);
    let task = tasks.place_from_queue(first_queue(tasks), 1, placement, now)[0];
    tasks.begin_attempt(task, false);
    assert!(tasks.mark_running(task, now));
    task
}

#[test]
fn identical_tasks_share_a_queue_and_the_longest_waiting_queue_is_first() {
    let mut tasks = submitted(&[1, 2, 1]);
    assert_eq!(queued(&tasks), [vec![1, 3], vec![2]]);
    start_first(&mut tasks, secs(9));
    assert_eq!(queued(&tasks), [[2], [3]]);
}

#[test]
fn a_task_that_ends_leaves_whichever_queue_it_is_in() {
    let (mut tasks, mut effects) = (submitted(&[1, 2, 2]), Effects::default());
    let ruled_out = TaskId(1);
    tasks.rule_out(ruled_out, &"too large".into(), &mut effects);
    assert_eq!(tasks.ruled_out().count(), 1);
    tasks.finish(ruled_out, TaskState::Canceled, None);
    tasks.fail(TaskId(2), &Failure::Exited(1), &mut effects);
    assert_eq!((tasks.ruled_out().count(), queued(&tasks)), (0, vec![vec![3]]));
    assert_eq!((tasks.waiting(), tasks.ended()), (1, 2));
}

#[test]
fn a_retried_task_keeps_its_place_ahead_of_later_ones() {
    let mut tasks = submitted(&[1, 1]);
    let task = start_first(&mut tasks, secs(9));
    tasks.close_attempt(task, secs(1), &Default::default(), secs(10));
    tasks.raise_request(task, Resource::Memory, Bytes::gib(2));
    tasks.enqueue(task, secs(10));
    assert_eq!((queued(&tasks), tasks.running()), (vec![vec![1], vec![2]], 0));
}

#[test]
fn only_the_tasks_that_a_blocker_held_up_remember_it() {
    let mut tasks = submitted(&[1]);
    tasks.block(first_queue(&tasks), WaitReason::BuyingPaused, &mut Effects::default());
    tasks.review_all();
    tasks.submit(TaskId(2), KindId(0), request(1), None, secs(5));
    let waited_for = [(); 2].map(|()| {
        let task = start_first(&mut tasks, secs(9));
        tasks[task].attempts[0].waited_for.clone()
    });
    assert_eq!(waited_for, [Some(WaitReason::BuyingPaused.to_string().into()), None]);
}

#[test]
fn the_queues_and_counts_are_rebuilt_from_the_records() {
    let mut tasks = submitted(&[1, 1, 2, 1]);
    start_first(&mut tasks, secs(9));
    tasks.finish(TaskId(2), TaskState::Canceled, None);
    let tasks = Tasks::resume(tasks.take_records(), None, secs(10));
    assert_eq!(queued(&tasks), [[3], [4]]);
    assert_eq!((tasks.waiting(), tasks.running(), tasks.ended()), (2, 1, 1));
}

#[test]
fn a_learned_disk_is_undone_once_and_never_after_a_retry_has_needed_more() {
    let mut tasks = Tasks::default();
    for id in [1, 2] {
        tasks.submit(TaskId(id), KindId(0), request(1), Some(Bytes::gib(50)), secs(0));
    }
    assert_eq!([(); 2].map(|()| tasks.undo_learning(TaskId(1), secs(0))), [true, false]);
    assert_eq!((&tasks[TaskId(1)].request, queued(&tasks)), (&request(1), vec![vec![1], vec![2]]));
    tasks.raise_request(TaskId(2), Resource::Disk, Bytes::gib(100));
    assert!(!tasks.undo_learning(TaskId(2), secs(0)));
}
