//! A workload's tasks one by one, each with an id, without making a copy of each.

use std::{iter::repeat_n, ops::Range, time::Duration};

use super::{
    Workload,
    details::{Details, Use},
};
use crate::{
    model::{Observation, Submission, TaskId},
    task::Task,
    units::{Bytes, Millicores, Speed},
};

/// Every task is remembered, with its attempts, until the summary.
const MAX_TASKS: u64 = 10_000_000;
/// More copies of one row would teach the history nothing new.
const OBSERVATIONS_OF_A_ROW: u64 = 32;

/// Ids count from 1, through each row in turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Numbered {
    rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub task: Task,
    pub details: Details,
    ids: Range<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are more than {MAX_TASKS} tasks, the most that one run takes; split them")]
pub(crate) struct TooManyTasks;

impl Numbered {
    pub(crate) fn new(workload: Workload) -> Result<Self, TooManyTasks> {
        let mut numbered = Self::default();
        for (task, details) in workload.tasks.into_iter().zip(workload.details) {
            let before = numbered.len() as u64;
            if before.saturating_add(task.count) > MAX_TASKS {
                return Err(TooManyTasks);
            }
            numbered.rows.push(Row { ids: before + 1..before + 1 + task.count, task, details });
        }
        Ok(numbered)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.last().map_or(0, |row| row.ids.end as usize - 1)
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Whether any task has this figure of its use.
    pub(crate) fn has_figure<T>(&self, figure: fn(Use) -> Option<T>) -> bool {
        self.rows.iter().any(|row| figure(row.details.used).is_some())
    }

    pub(crate) fn has_figures_of_use(&self) -> bool {
        self.has_figure(|used| used.cpus) || self.has_figure(|used| used.memory)
    }

    /// The tasks that completed and have a duration, as measured on a machine of this `speed`. One
    /// that stopped early would teach too little.
    pub(crate) fn observations(&self, speed: Speed) -> impl Iterator<Item = Observation> {
        let complete = || self.rows.iter().filter(|row| row.details.ending.is_complete());
        let longest = complete().filter_map(|row| row.duration_at_speed_one(speed)).max();
        complete().flat_map(move |row| {
            let times = row.task.count.min(OBSERVATIONS_OF_A_ROW) as usize;
            let observation = row.observation(speed, longest.unwrap_or_default());
            observation.into_iter().flat_map(move |it| repeat_n(it, times))
        })
    }

    pub(crate) fn forbid_spot(&mut self) {
        self.rows.iter_mut().for_each(|row| row.task.request.spot = Some(false));
    }

    /// The position of a task's row.
    pub(crate) fn position(&self, TaskId(id): TaskId) -> usize {
        self.rows.partition_point(|row| row.ids.end <= id)
    }

    pub(crate) fn row(&self, id: TaskId) -> &Row {
        &self.rows[self.position(id)]
    }

    /// A row of several is numbered from 1, as `align (7)`.
    pub(crate) fn name(&self, id: TaskId) -> String {
        match self.row(id) {
            Row { task, .. } if task.count == 1 => task.name.clone(),
            row => format!("{} ({})", row.task.name, row.index_of(id) + 1),
        }
    }
}

impl Row {
    /// A task's place in its row, from 0.
    pub(crate) fn index_of(&self, TaskId(id): TaskId) -> u64 {
        id - self.ids.start
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.ids.clone().map(TaskId)
    }

    fn duration_at_speed_one(&self, speed: Speed) -> Option<Duration> {
        let computing = self.details.used.cpus.map_or(1.0, |cpus| cpus.as_cpus().min(1.0));
        let factor = 1.0 - computing + computing * speed.as_f64();
        Duration::try_from_secs_f64(self.details.duration?.as_secs_f64() * factor).ok()
    }

    fn observation(&self, speed: Speed, longest_in_run: Duration) -> Option<Observation> {
        let Details { kind, used, disk_used, declares_cpus, declares_memory, .. } = &self.details;
        let Use { cpus, memory, bytes_read, bytes_written } = *used;
        Some(Observation {
            kind: kind.clone(),
            cpus: if *declares_cpus { self.task.request.cpus } else { Millicores::ZERO },
            memory: if *declares_memory { self.task.request.memory } else { Bytes::ZERO },
            duration: self.duration_at_speed_one(speed)?,
            longest_in_run,
            cpus_used: cpus,
            memory_used: memory,
            disk_used: *disk_used,
            bytes_read,
            bytes_written,
        })
    }

    pub(crate) fn submissions(&self) -> impl Iterator<Item = Submission> {
        self.ids().map(|task| Submission {
            task,
            kind: self.details.kind.clone(),
            request: self.task.request.clone(),
            declares_disk: self.details.declares_disk,
        })
    }
}
