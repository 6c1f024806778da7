//! The tasks of one run, each with an id and a program that this machine can run.

use std::{path::Path, sync::Arc, time::Duration};

use crate::{
    control::Submission,
    ids::TaskId,
    task::{Details, Program, Request, Task},
    workload::{Numbered, Row, TooManyTasks, Workload},
};

/// Each task's place in its row, from 0.
const INDEX_VARIABLE: &str = "SNUGFIT_INDEX";

pub(crate) struct Batch(Numbered);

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
    #[error(transparent)]
    TooMany(#[from] TooManyTasks),
}

impl Batch {
    pub(crate) fn new(workload: Workload) -> Result<Self, BatchError> {
        let tasks = Numbered::new(workload)?;
        tasks.rows().iter().try_for_each(check_runnable)?;
        Ok(Self(tasks))
    }

    /// What reports call a lone command: its program, without the folder.
    pub(crate) fn name_of_command(argv: &[String]) -> &str {
        let program = argv.first().map_or("", String::as_str);
        Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
    }

    pub(crate) fn of_command(
        argv: Vec<String>,
        request: Request,
        declares_disk: bool,
    ) -> Result<Self, BatchError> {
        let task = Task::new(Self::name_of_command(&argv), 1, request);
        let (kind, program) = (task.name.as_str().into(), Program { argv, ..Program::default() });
        let details =
            Details { kind, declares_disk, program: Some(Arc::new(program)), ..Details::default() };
        Self::new(Workload { tasks: vec![task], details: vec![details], notices: Vec::new() })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn name(&self, id: TaskId) -> String {
        self.0.name(id)
    }

    pub(super) fn program(&self, id: TaskId) -> Program {
        let row = self.0.row(id);
        let mut program = row.details.program.as_deref().cloned().unwrap_or_default();
        program.env.insert(INDEX_VARIABLE.to_owned(), row.index_of(id).to_string());
        program
    }

    /// Every task with the time at which it is submitted, earliest first.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = (Duration, Submission)> {
        let mut rows: Vec<&Row> = self.0.rows().iter().collect();
        rows.sort_by_key(|row| row.details.submit);
        rows.into_iter().flat_map(|row| row.submissions().map(|task| (row.details.submit, task)))
    }
}

fn check_runnable(row: &Row) -> Result<(), BatchError> {
    let task = row.task.name.clone();
    let Some(program) = &row.details.program else { return Err(BatchError::NoCommand(task)) };
    match (&program.image, program.unsupported) {
        (Some(image), _) => Err(BatchError::Image { task, image: image.clone() }),
        (None, Some(what)) => Err(BatchError::Unsupported { task, what }),
        (None, None) => Ok(()),
    }
}
