//! The tasks of one run, each with an id and a program that can be run.

use std::{collections::BTreeSet, env, path::Path, sync::Arc, time::Duration};

use uuid::Uuid;

use crate::{
    control::State,
    engine::{Engine, Work},
    model::{Attempt, Start, Submission, TaskId},
    protocol::{Job, Retries, RunnerSettings},
    runner,
    store::NewTask,
    task::{Program, Request, Task},
    tes,
    workload::{Details, Numbered, Row, TooManyTasks, Workload},
};

/// The variable that gives each task its position in its row, from 0.
const INDEX_VARIABLE: &str = "SNUGFIT_INDEX";

pub(crate) struct TaskList {
    /// Distinguishes the outputs of these tasks from those of another run.
    id: Uuid,
    tasks: Numbered,
    /// Names a runtime if any task is to run here with an image.
    runner: RunnerSettings,
    /// What is ignored or changed in TES tasks.
    warnings: BTreeSet<String>,
}

/// Where a task list runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Local,
    /// On machines that have neither the current folder nor its programs.
    Remote,
}

/// Why tasks cannot be run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TaskListError {
    #[error(
        "task `{0}` has no command, so there is nothing to run; give it one in a `command` \
         column, or use `snugfit simulate` to replay the tasks without running them"
    )]
    NoCommand(String),
    #[error("task `{task}` has {what}, for which it needs an image; give each executor an `image`")]
    NoImage { task: String, what: &'static str },
    #[error(
        "task `{0}` has no image, which it needs on another machine; give it one in an `image` \
         column or its executors' `image`"
    )]
    NoImageForRemote(String),
    #[error("task `{task}`: {fault}")]
    Invalid { task: String, fault: String },
    #[error("task `{task}` asks for the image `{image}`, but {why}")]
    NoRuntime { task: String, image: String, why: String },
    #[error(transparent)]
    TooMany(#[from] TooManyTasks),
}

impl TaskList {
    /// If any task is to run here with an image, this looks for a runtime, which starts programs.
    pub(crate) fn new(
        workload: Workload,
        mut runner: RunnerSettings,
        location: Location,
    ) -> Result<Self, TaskListError> {
        let tasks = Numbered::new(workload)?;
        let mut warnings = BTreeSet::new();
        for row in tasks.rows() {
            warnings.extend(check_runnable(row, &runner, location)?);
        }
        let with_image = tasks.rows().iter().find_map(|row| {
            Some((row.task.name.clone(), row.details.program.as_ref()?.image.clone()?))
        });
        if let Some((task, image)) = with_image.filter(|_| location == Location::Local) {
            let no_runtime = |why| TaskListError::NoRuntime { task, image, why };
            runner.runtime = Some(runner::detect(&runner).map_err(no_runtime)?.runtime);
        }
        Ok(Self { id: Uuid::new_v4(), tasks, runner, warnings })
    }

    /// What reports call a lone command: its program, without the folder.
    pub(crate) fn name_of_command(argv: &[String]) -> &str {
        let program = argv.first().map_or("", String::as_str);
        Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or(program)
    }

    pub(crate) fn of_command(
        program: Program,
        request: Request,
        declares_disk: bool,
        runner: RunnerSettings,
        location: Location,
    ) -> Result<Self, TaskListError> {
        let task = Task::new(Self::name_of_command(&program.argv), 1, request);
        let (kind, program) = (task.name.as_str().into(), Some(Arc::new(program)));
        let details = vec![Details { kind, declares_disk, program, ..Details::default() }];
        Self::new(Workload { tasks: vec![task], details, ..Workload::default() }, runner, location)
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(crate) fn name(&self, id: TaskId) -> String {
        self.tasks.name(id)
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter()
    }

    /// The tasks, in the form that the planner takes.
    pub(crate) fn tasks(&self) -> Vec<Task> {
        self.tasks.rows().iter().map(|row| row.task.clone()).collect()
    }

    /// What the local engine is to run for an attempt.
    pub(super) fn work(
        &self,
        start: &Start,
        state: &State,
        engine: &dyn Engine,
    ) -> Result<Work, String> {
        let Attempt { task, number } = start.attempt;
        let mut program = self.program(task);
        if program.image.is_none() {
            program.env.extend([self.index_variable(task)]);
            return Ok(Work::Command(program));
        }
        let folder = self.tasks.row(task).details.tes.is_none().then(env::current_dir).transpose();
        let attached_to = folder.map_err(|error| format!("the current folder: {error}"))?;
        let job = Job::new(self.document(task)?, start, self.runner.clone());
        let retries = job.has_outputs().then(|| {
            let logs = (1..number).rev().filter_map(|number| engine.log(Attempt { task, number }));
            let stored = logs.map(|log| log.report.stored).find(|stored| !stored.is_empty());
            let id = format!("{task}-{}", self.id.simple());
            Retries::new(id, number, stored.unwrap_or_default(), state.retries_ahead(task))
        });
        Ok(Work::Job(Box::new(Job { attached_to, retries, ..job })))
    }

    /// The task, in the form that a service stores.
    pub(super) fn new_task(&self, task: TaskId) -> Result<NewTask, String> {
        let row = self.tasks.row(task);
        Ok(NewTask {
            document: tes::Document { name: Some(self.name(task)), ..self.document(task)? },
            warnings: Vec::new(),
            kind: row.details.kind.clone(),
            workflow: row.details.workflow.as_deref().map(From::from),
            request: row.task.request.clone(),
            declares_disk: row.details.declares_disk,
        })
    }

    fn program(&self, task: TaskId) -> Program {
        self.tasks.row(task).details.program.as_deref().cloned().unwrap_or_default()
    }

    fn document(&self, task: TaskId) -> Result<tes::Document, String> {
        let mut document = accept(&self.tasks.row(task).details)?.document;
        for executor in &mut document.executors {
            executor.env.get_or_insert_default().extend([self.index_variable(task)]);
        }
        Ok(document)
    }

    fn index_variable(&self, task: TaskId) -> (String, String) {
        (INDEX_VARIABLE.to_owned(), self.tasks.row(task).index_of(task).to_string())
    }

    /// Every task with the time at which it is submitted, earliest first.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = (Duration, Submission)> {
        let mut rows: Vec<&Row> = self.tasks.rows().iter().collect();
        rows.sort_by_key(|row| row.details.submit);
        rows.into_iter().flat_map(|row| row.submissions().map(|task| (row.details.submit, task)))
    }
}

/// Refuses a row that cannot be run, and otherwise returns the warnings about it.
fn check_runnable(
    row: &Row,
    settings: &RunnerSettings,
    location: Location,
) -> Result<Vec<String>, TaskListError> {
    let task = row.task.name.clone();
    let Some(program) = &row.details.program else { return Err(TaskListError::NoCommand(task)) };
    let needs_runner_for = row.details.tes.as_ref().and_then(|tes| tes.needs_runner_for());
    match (&program.image, needs_runner_for) {
        (Some(_), _) => accept(&row.details)
            .and_then(|it| runner::check(&it.document, settings).map(|()| it.warnings))
            .map_err(|fault| TaskListError::Invalid { task, fault }),
        (None, _) if location == Location::Remote => Err(TaskListError::NoImageForRemote(task)),
        (None, Some(what)) => Err(TaskListError::NoImage { task, what }),
        (None, None) => Ok(Vec::new()),
    }
}

/// The document of a program with an image, and the warnings about it.
fn accept(details: &Details) -> Result<tes::Accepted, String> {
    if let Some(task) = &details.tes {
        return task.accepted().cloned().map_err(ToString::to_string);
    }
    let Program { argv, image, env } = details.program.as_deref().cloned().unwrap_or_default();
    let executor = tes::Executor {
        image: image.unwrap_or_default(),
        command: argv,
        env: Some(env),
        ..tes::Executor::default()
    };
    let document = tes::Document { executors: vec![executor], ..tes::Document::default() };
    Ok(tes::Accepted { document, warnings: Vec::new() })
}
