//! Storing new tasks. Those that arrive during one wait for the disk share the next.

use std::{
    io,
    sync::{
        Arc, Mutex, mpsc,
        mpsc::{Receiver, Sender},
    },
    thread::Builder,
};

use super::ServiceError;
use crate::{
    engine::DirectTask,
    host::Locked,
    model::{Fact, Submission, TaskId},
    service::Post,
    store::{NewDirectTask, NewTask, PackedTask, Store, StoreError},
};

const MOST_IN_ONE_WRITE: usize = 512;

type Arrival = (PackedTask, Sender<Result<TaskId, ServiceError>>);

/// Its thread ends with the last clone.
#[derive(Clone)]
pub(super) struct Intake {
    door: Sender<Arrival>,
    desk: Arc<Mutex<Desk>>,
}

/// Held from storing tasks until they are posted. The step thus hears of them in order of id, and
/// the last that it stored says where to carry on from.
struct Desk {
    store: Store,
    post: Post,
}

impl Desk {
    fn post(&self, stored: Vec<Submission>) -> Vec<TaskId> {
        let ids = stored.iter().map(|submission| submission.task).collect();
        stored.into_iter().for_each(|submission| self.post.fact(Fact::Submitted(submission)));
        ids
    }
}

impl Intake {
    pub(super) fn start(store: Store, post: Post) -> io::Result<Self> {
        let (door, arrivals) = mpsc::channel();
        let desk = Arc::new(Mutex::new(Desk { store, post }));
        let intake = Self { door, desk: Arc::clone(&desk) };
        Builder::new().name("intake".to_owned()).spawn(move || take_in(&arrivals, &desk))?;
        Ok(intake)
    }

    pub(super) fn submit_direct(&self, tasks: &[&DirectTask]) -> Result<Vec<TaskId>, StoreError> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let desk = self.desk.locked();
        Ok(desk
            .post(desk.store.add_direct_tasks(tasks.iter().copied().map(row), desk.store.now())?))
    }

    pub(super) fn submit_all(
        &self,
        tasks: impl Iterator<Item = NewTask>,
    ) -> Result<Vec<TaskId>, StoreError> {
        let tasks: Vec<PackedTask> = tasks.map(Into::into).collect();
        let desk = self.desk.locked();
        Ok(desk.post(desk.store.add_tasks(&tasks, desk.store.now())?))
    }

    pub(super) fn submit(&self, task: NewTask) -> Result<TaskId, ServiceError> {
        let (reply, replied) = mpsc::channel();
        self.door.send((task.into(), reply)).map_err(|_| ServiceError::stopping())?;
        replied.recv().map_err(|_| ServiceError::stopping())?
    }
}

pub(super) fn row(task: &DirectTask) -> NewDirectTask<'_> {
    let DirectTask { key, name, kind, workflow, request, .. } = task;
    NewDirectTask { key, name, kind, workflow: workflow.as_deref(), request }
}

fn take_in(arrivals: &Receiver<Arrival>, desk: &Mutex<Desk>) {
    while let Ok(first) = arrivals.recv() {
        let group = [first].into_iter().chain(arrivals.try_iter()).take(MOST_IN_ONE_WRITE);
        let (tasks, replies): (Vec<_>, Vec<_>) = group.unzip();
        let desk = desk.locked();
        // A client that has left needs no reply.
        match desk.store.add_tasks(&tasks, desk.store.now()) {
            Ok(stored) => {
                for (task, reply) in desk.post(stored).into_iter().zip(replies) {
                    let _ = reply.send(Ok(task));
                }
            }
            Err(error) => replies.iter().for_each(|reply| drop(reply.send(Err(copy(&error))))),
        }
    }
}

fn copy(error: &StoreError) -> ServiceError {
    match error {
        StoreError::Full => StoreError::Full.into(),
        other => ServiceError::Unavailable(other.to_string()),
    }
}
