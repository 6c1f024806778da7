//! Storing new tasks. Tasks that arrive during one write to the disk share the next.

use std::{
    io,
    sync::{
        Arc, Mutex, mpsc,
        mpsc::{Receiver, Sender},
    },
    thread::Builder,
};

use crate::{
    engine::DirectTask,
    host::Locked,
    model::{Fact, Submission, TaskId},
    service::{FactSender, ServiceError},
    store::{NewDirectTask, NewTask, PackedTask, Store, StoreError},
};

const MOST_IN_ONE_WRITE: usize = 512;

type Queued = (PackedTask, Sender<Result<TaskId, ServiceError>>);

/// The intake's thread ends when this is dropped.
pub(crate) struct Intake {
    queue: Sender<Queued>,
    writer: Arc<Mutex<Writer>>,
}

/// The writer is locked from storing tasks until they are sent. The step thus gets them in order of
/// id, and after a restart the last id that it recorded says where to carry on from.
struct Writer {
    store: Store,
    sender: FactSender,
}

impl Writer {
    fn add(&self, tasks: &[PackedTask]) -> Result<Vec<TaskId>, StoreError> {
        Ok(self.send(self.store.submissions().add(tasks, self.store.now())?))
    }

    fn add_direct(&self, tasks: &[&DirectTask]) -> Result<Vec<TaskId>, StoreError> {
        let rows = tasks.iter().copied().map(row);
        Ok(self.send(self.store.submissions().add_direct(rows, self.store.now())?))
    }

    fn send(&self, stored: Vec<Submission>) -> Vec<TaskId> {
        let ids = stored.iter().map(|submission| submission.task).collect();
        stored.into_iter().for_each(|submission| self.sender.send(Fact::Submitted(submission)));
        ids
    }
}

impl Intake {
    pub(super) fn start(store: Store, sender: FactSender) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel();
        let writer = Arc::new(Mutex::new(Writer { store, sender }));
        let intake = Self { queue, writer: Arc::clone(&writer) };
        Builder::new().name("intake".to_owned()).spawn(move || write_queued(&queued, &writer))?;
        Ok(intake)
    }

    /// Returns once the task is stored, in one write with any others that are queued.
    pub(super) fn submit(&self, task: NewTask) -> Result<TaskId, ServiceError> {
        let (reply, replied) = mpsc::channel();
        self.queue.send((task.into(), reply)).map_err(|_| ServiceError::stopping())?;
        replied.recv().map_err(|_| ServiceError::stopping())?
    }

    /// Stores all of the tasks or none, in one write.
    pub(crate) fn submit_all(
        &self,
        tasks: impl Iterator<Item = NewTask>,
    ) -> Result<Vec<TaskId>, StoreError> {
        let tasks: Vec<PackedTask> = tasks.map(Into::into).collect();
        self.writer.locked().add(&tasks)
    }

    pub(super) fn submit_direct(&self, tasks: &[&DirectTask]) -> Result<Vec<TaskId>, StoreError> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        self.writer.locked().add_direct(tasks)
    }
}

pub(super) fn row(task: &DirectTask) -> NewDirectTask<'_> {
    let DirectTask { key, name, kind, workflow, request, .. } = task;
    NewDirectTask { key, name, kind, workflow: workflow.as_deref(), request }
}

fn write_queued(queued: &Receiver<Queued>, writer: &Mutex<Writer>) {
    while let Ok(first) = queued.recv() {
        let group = [first].into_iter().chain(queued.try_iter()).take(MOST_IN_ONE_WRITE);
        let (tasks, replies): (Vec<_>, Vec<_>) = group.unzip();
        let stored = writer.locked().add(&tasks);
        // A client that has left needs no reply.
        match stored {
            Ok(ids) => ids.into_iter().zip(replies).for_each(|(id, reply)| _ = reply.send(Ok(id))),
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
