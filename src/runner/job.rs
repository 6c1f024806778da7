//! A job from start to end, or one stage of it.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use jiff::Timestamp;

use super::{
    FAILED, TASK_FOLDER, TREE_FOLDER,
    execute::execute,
    files::{Allowed, Entry, Space, Tree, clear_set_id},
    paths,
    plan::Plan,
    report::Reporter,
    runtime,
    runtime::{Launcher, Setting, pod, pod::Pod},
    shortage,
    stage_in::stage_in,
    stage_out::{Outputs, undo_unfinished},
    stop,
    stopwatch::Stopwatch,
};
use crate::{
    host::{at, folder, system},
    protocol::{Job, JobReport},
};

/// A part of a job, for an engine that runs the executors itself. Between the stages, the task's
/// files are at their own paths below `$TMPDIR/task/root`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Stage {
    /// Fetch the inputs and make the folders
    In,
    /// Send the outputs
    Out,
    /// Send those outputs that a failed executor has made
    OutAfterFailure,
    /// Remove the container and the unfinished outputs of a runner that was killed
    CleanUp,
    /// As a pod's init container: fetch the inputs, and make what the executors' containers mount
    PodIn,
    /// Beside those containers: give each its turn, and send the outputs
    Pod,
}

/// Runs the job in `folder`, and gives the status to end with. An error means there is no report.
pub(crate) fn run(folder: &Path, stage: Option<Stage>) -> io::Result<u8> {
    let file = JobReport::file(folder);
    let mut reporter = match stage {
        Some(Stage::CleanUp) => {
            return runtime::remove_leftover(folder).and(undo_unfinished(folder)).map(|()| 0);
        }
        Some(Stage::Out | Stage::OutAfterFailure | Stage::Pod) => Reporter::resume(file),
        Some(Stage::In | Stage::PodIn) | None => Reporter::new(file),
    };
    reporter.is_printed = matches!(stage, Some(Stage::PodIn | Stage::Pod));
    stop::listen()?;
    shortage::listen()?;
    reporter.report.ran_for = None;
    let began_at = *reporter.report.began_at.get_or_insert_with(system::uptime);
    let outcome = on_scratch(folder, stage, &mut reporter);
    reporter.report.ran_for = Some(system::uptime().saturating_sub(began_at));
    let status = match (stop::status(), outcome) {
        (Some(status), _) => status,
        (None, Ok(status)) => u8::try_from(status).unwrap_or(u8::MAX),
        (None, Err(failure)) => {
            reporter.report.failure = Some(failure);
            FAILED
        }
    };
    reporter.save_last().map(|()| status)
}

fn on_scratch(folder: &Path, stage: Option<Stage>, reporter: &mut Reporter) -> Result<i32, String> {
    let job = read(folder).map_err(|error| format!("cannot read the job: {error}"))?;
    let plan = Plan::new(&job.document, &job.settings)?;
    let (scratch, tree) =
        open_scratch(stage).map_err(|error| format!("cannot use the scratch: {error}"))?;
    let allowed = Allowed::new(&job.settings, &[folder, &scratch]);
    let outputs = Outputs { job: &job, folder, plan: &plan, tree: &tree, allowed: &allowed };
    if matches!(stage, None | Some(Stage::In | Stage::PodIn)) {
        outputs.clear_earlier(reporter)?;
    }
    match stage {
        Some(Stage::In) => return stage_in(&plan, &tree, &allowed, reporter).map(|()| 0),
        None | Some(Stage::PodIn | Stage::Pod) => {}
        Some(stage) => {
            let has_failed = stage == Stage::OutAfterFailure;
            return outputs.stage_out(has_failed, reporter).map(|()| 0);
        }
    }
    let outcome = lend(&job, plan, &allowed, reporter).and_then(|(plan, in_place)| {
        let (job, plan, tree, allowed, scratch) = (&job, &plan, &tree, &allowed, &scratch);
        let setting = Setting { job, folder, plan, tree, allowed, scratch, in_place };
        let (started, began) = (Timestamp::now(), Instant::now());
        let outcome = match stage {
            Some(Stage::PodIn) => stage_in(plan, tree, allowed, reporter)
                .and_then(|()| pod::furnish(&setting))
                .map(|()| 0),
            Some(Stage::Pod) => carry_on_in_pod(&setting, reporter),
            _ => carry_out(&setting, reporter),
        };
        // The folder of an attached job is its own user's.
        if job.attached_to.is_none() && stage != Some(Stage::PodIn) {
            // The wall clock may have gone back since.
            let started = started.min(Timestamp::now() - began.elapsed());
            for (_, lent) in &setting.in_place {
                clear_set_id(lent, started, &mut |note| reporter.note(note));
            }
        }
        outcome
    });
    // Removing many files takes longer than a stopped runner has, and the engine removes TMPDIR.
    if stop::status().is_none()
        && stage.is_none()
        && let Err(error) = folder::remove(&scratch)
    {
        reporter.note(format!("cannot clear the scratch: {error}"));
    }
    outcome
}

fn read(folder: &Path) -> io::Result<Job> {
    let file = Job::file(folder);
    // The parser's own message could quote inline content.
    let malformed = |error: serde_json::Error| {
        io::Error::other(format!("it is malformed at column {}", error.column()))
    };
    let bytes = fs::read(&file).map_err(at(&file))?;
    serde_json::from_slice(&bytes).map_err(malformed).map_err(at(&file))
}

/// The folder is private, since the tree in it is open to whichever user an image names.
fn open_scratch(stage: Option<Stage>) -> io::Result<(PathBuf, Tree)> {
    let temp = env::var_os("TMPDIR").map(PathBuf::from);
    let temp = temp.ok_or_else(|| io::Error::other("TMPDIR is not set"))?;
    let scratch = temp.canonicalize().map_err(at(&temp))?.join(TASK_FOLDER);
    let root = scratch.join(TREE_FOLDER);
    let tree = match stage {
        None => folder::make_private(&scratch).and_then(|()| Tree::make(&root)),
        // A container that is restarted finds its earlier work.
        Some(Stage::In | Stage::PodIn) => {
            folder::ensure_private(&scratch).and_then(|()| Tree::make(&root))
        }
        Some(_) => Tree::open(&root).map_err(at(&root)),
    };
    Ok((scratch, tree?))
}

fn carry_out(setting: &Setting<'_>, reporter: &mut Reporter) -> Result<i32, String> {
    let Setting { plan, tree, allowed, .. } = setting;
    let mut launcher = runtime::prepare(setting, reporter)?;
    reporter.publish();
    stage_in(plan, tree, allowed, reporter)?;
    let ended = execute_all(launcher.as_mut(), setting, reporter)?;
    conclude(setting, ended, reporter)
}

fn carry_on_in_pod(setting: &Setting<'_>, reporter: &mut Reporter) -> Result<i32, String> {
    reporter.publish();
    let fault = |error| format!("cannot work with the executors' containers: {error}");
    let mut pod = Pod::gather(setting).map_err(fault)?;
    let ended = execute_all(&mut pod, setting, reporter)?;
    pod.disband(setting).map_err(fault)?;
    conclude(setting, ended, reporter)
}

/// Gives the status that decides the task, and whether any executor has failed.
fn execute_all(
    launcher: &mut dyn Launcher,
    setting: &Setting<'_>,
    reporter: &mut Reporter,
) -> Result<(i32, bool), String> {
    let (mut status, mut has_failed, stopwatch) = (0, false, Stopwatch::start());
    for (index, step) in setting.plan.steps.iter().enumerate() {
        let ended = execute(launcher, setting, step, &stopwatch, reporter);
        let ended = ended.map_err(|fault| format!("executors[{index}]: {fault}"))?;
        has_failed |= ended != 0;
        if ended != 0 && (!step.ignores_error || reporter.report.has_run_out()) {
            status = ended;
            break;
        }
    }
    Ok((status, has_failed))
}

fn conclude(
    &Setting { job, folder, plan, tree, allowed, .. }: &Setting<'_>,
    (status, has_failed): (i32, bool),
    reporter: &mut Reporter,
) -> Result<i32, String> {
    let outputs = Outputs { job, folder, plan, tree, allowed };
    match outputs.stage_out(has_failed, reporter) {
        // The executor's failure came first, and is what its user must hear of.
        Err(fault) if status != 0 => reporter.note(fault),
        staged => staged?,
    }
    Ok(status)
}

/// Opens the folders of this machine that the task works in where they are.
fn lend<'a>(
    job: &Job,
    mut plan: Plan<'a>,
    allowed: &Allowed,
    reporter: &mut Reporter,
) -> Result<(Plan<'a>, Vec<(PathBuf, Entry)>), String> {
    // The user of `run` chose this folder, so it need not be an allowed one.
    if let Some(folder) = &job.attached_to {
        let place = |fault: String| format!("cannot work in `{}`: {fault}", folder.display());
        paths::in_container(&folder.to_string_lossy()).map_err(place)?;
        plan.steps.iter_mut().for_each(|step| step.workdir = Some(folder.clone()));
        let entry = Entry::at(folder).map_err(|error| place(error.to_string()))?;
        return Ok((plan, vec![(folder.clone(), entry)]));
    }
    let open = |path: PathBuf| {
        let shown = path.display();
        let entry = allowed.find(&path).and_then(|entry| allowed.lend(entry));
        let entry = entry.map_err(|error| format!("cannot mount the input `{shown}`: {error}"))?;
        reporter.note(format!("the input `{shown}` is mounted in place, and can be changed"));
        Ok((path, entry))
    };
    let in_place = plan.take_in_place().into_iter().map(open).collect::<Result<_, String>>()?;
    Ok((plan, in_place))
}
