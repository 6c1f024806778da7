//! The tasks of one run, each with an id and a program that this machine can run.

use std::{path::Path, sync::Arc, time::Duration};

use crate::{
    control::Submission,
    ids::TaskId,
    task::{Details, Program, Request, Task},
    workload::Workload,
};

/// Each task's place in its row, from 0.
const INDEX_VARIABLE: &str = "SNUGFIT_INDEX";
/// Every task is remembered, with its attempts, until the summary.
const MAX_TASKS: u64 = 10_000_000;

pub(crate) struct Batch {
    rows: Vec<Row>,
}

struct Row {
    /// The row's tasks have this id and those that follow.
    first: u64,
    task: Task,
    details: Details,
    program: Arc<Program>,
}

/// Why tasks cannot be run here.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BatchError {
    #[error(
        "task `{0}` has no command, so there is nothing to run; give it one in a `command` \
         column, or use `snugfit simulate` to replay the tasks without running them"
    )]
    NoCommand(String),
    #[error(
        "task `{task}` asks for the image `{image}`, and `run` cannot start containers yet; \
         remove the image to run the command on this machine's own programs"
    )]
    Image { task: String, image: String },
    #[error(
        "task `{task}` has {what}, which `run` does not support yet; it runs one plain command"
    )]
    Unsupported { task: String, what: &'static str },
    #[error("there are more than {MAX_TASKS} tasks, the most that one run takes; split them")]
    TooMany,
}

impl Batch {
    pub(crate) fn new(workload: Workload) -> Result<Self, BatchError> {
        let mut batch = Self { rows: Vec::new() };
        for (task, details) in workload.tasks.into_iter().zip(workload.details) {
            if task.count == 0 {
                continue;
            }
            let program = runnable(&task, &details)?;
            let before = batch.len() as u64;
            if before.saturating_add(task.count) > MAX_TASKS {
                return Err(BatchError::TooMany);
            }
            batch.rows.push(Row { first: before + 1, task, details, program });
        }
        Ok(batch)
    }

    /// What reports call a lone command: its program, without the folder.
    pub(crate) fn name_of_command(argv: &[String]) -> &str {
        let program = argv.first().map_or("", String::as_str);
        Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
    }

    pub(crate) fn of_command(argv: Vec<String>, request: Request, declares_disk: bool) -> Self {
        let task = Task::new(Self::name_of_command(&argv), 1, request);
        let details =
            Details { kind: task.name.as_str().into(), declares_disk, ..Details::default() };
        let program = Arc::new(Program { argv, ..Program::default() });
        Self { rows: vec![Row { first: 1, task, details, program }] }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.last().map_or(0, |row| (row.first + row.task.count - 1) as usize)
    }

    /// A row of several is numbered from 1, as `align (7)`.
    pub(crate) fn name(&self, id: TaskId) -> String {
        match self.find(id) {
            (Row { task, .. }, _) if task.count == 1 => task.name.clone(),
            (Row { task, .. }, index) => format!("{} ({})", task.name, index + 1),
        }
    }

    pub(super) fn program(&self, id: TaskId) -> Program {
        let (row, index) = self.find(id);
        let mut program = Program::clone(&row.program);
        program.env.insert(INDEX_VARIABLE.to_owned(), index.to_string());
        program
    }

    /// Every task with the time at which it is submitted, earliest first.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = (Duration, Submission)> {
        let mut rows: Vec<&Row> = self.rows.iter().collect();
        rows.sort_by_key(|row| row.details.submit);
        rows.into_iter().flat_map(|Row { first, task, details, .. }| {
            (*first..first + task.count).map(|id| {
                let submission = Submission {
                    task: TaskId(id),
                    kind: details.kind.clone(),
                    request: task.request.clone(),
                    declares_disk: details.declares_disk,
                };
                (details.submit, submission)
            })
        })
    }

    fn find(&self, TaskId(id): TaskId) -> (&Row, u64) {
        let row = &self.rows[self.rows.partition_point(|row| row.first <= id) - 1];
        (row, id - row.first)
    }
}

fn runnable(task: &Task, details: &Details) -> Result<Arc<Program>, BatchError> {
    let task = task.name.clone();
    let Some(program) = &details.program else { return Err(BatchError::NoCommand(task)) };
    match (&program.image, program.unsupported) {
        (Some(image), _) => Err(BatchError::Image { task, image: image.clone() }),
        (None, Some(what)) => Err(BatchError::Unsupported { task, what }),
        (None, None) => Ok(Arc::clone(program)),
    }
}
