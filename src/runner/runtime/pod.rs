//! Executors that Kubernetes has started beside the runner, each waiting in its own container.
//!
//! Each executor has a read-only folder of named pipes: for its start signal, its streams and its
//! status.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    vec,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use super::{Accounting, Launcher, TaskContext, image, mounts, resources, streams::wait_until};
use crate::{
    host::{accounting, at, cpus, system, tool, unless_gone},
    protocol::{Job, PodLayout, registry::PULL_TIMEOUT},
    runner::{
        TASK_FOLDER, TREE_FOLDER,
        files::{PathScope, is_missing},
        plan::{Plan, Step},
        stop,
    },
    units::{Bytes, Elapsed, Millicores},
};

/// The shell for executors' containers. It is linked statically, so it runs in any image.
const SHELL: &str = "busybox";
const START_PIPE: &str = "turn";
const PIPES: [&str; 5] = [START_PIPE, "in", "out", "err", "status"];
/// Made by `relay.sh` if the kernel has killed one of the executor's processes.
const OUT_OF_MEMORY: &str = "out-of-memory";
/// Where `relay.sh` puts the kernel's counts, which the executor's container sends as it ends.
const COUNTS: &str = "counts";
/// Where `relay.sh` puts the most bytes that the executor's container has been seen to need.
const MEMORY: &str = "memory";
const WAIT: &str = include_str!("pod/wait.sh");
const RELAY: &str = include_str!("pod/relay.sh");
const RUN: &str = include_str!("pod/run.sh");

/// The containers and mounts that a job needs. No file is touched.
pub(crate) fn pod_layout(job: &Job) -> Result<PodLayout, String> {
    let mut plan = Plan::new(&job.document, &job.settings)?;
    let in_place = plan.take_in_place();
    let executor = |(index, step): (usize, &Step<'_>)| {
        let image = image::in_registry(step.image);
        let image = image.map_err(|fault| format!("executors[{index}].image: {fault}"))?;
        Ok((image, step.workdir.clone()))
    };
    let executors = plan.steps.iter().enumerate().map(executor).collect::<Result<_, String>>()?;
    let tree = Path::new(TASK_FOLDER).join(TREE_FOLDER);
    let mount =
        |target: &Path| (tree.join(target.strip_prefix("/").unwrap_or(target)), target.to_owned());
    let cpu_files = resources::CPU_FILES
        .map(|(target, name)| (Path::new(TASK_FOLDER).join(name), target.into()));
    let mounts = targets(&plan, in_place.iter()).into_iter().map(mount).chain(cpu_files).collect();
    Ok(PodLayout { executors, mounts, in_place })
}

/// The paths to mount. A pod's images cannot be inspected beforehand, so a workdir that holds no
/// output is not mounted over.
fn targets<'a, 'b>(
    plan: &'a Plan<'_>,
    in_place: impl Iterator<Item = &'b PathBuf> + Clone,
) -> Vec<&'a Path> {
    let workdirs = plan.steps.iter().filter_map(|step| step.workdir.clone());
    let image_workdirs: Vec<_> =
        workdirs.filter(|it| plan.outputs.iter().all(|one| one.folder != *it)).collect();
    // A missing standard input must stay missing.
    let is_only_read = |path: &Path| {
        plan.steps.iter().filter(|step| step.stdin.as_deref() == Some(path)).count()
            == plan.files().filter(|file| file.starts_with(path)).count()
            && plan.files().any(|file| file == path)
            && plan.outputs.iter().all(|one| one.path != path)
    };
    let mut targets = mounts::targets(plan, &image_workdirs);
    targets.retain(|target| {
        !is_only_read(target) && !in_place.clone().any(|it| target.starts_with(it))
    });
    targets
}

fn targets_of<'a>(context: &TaskContext<'a>) -> Vec<&'a Path> {
    targets(context.plan, context.in_place.iter().map(|(path, _)| path))
}

/// Creates everything that the executors' containers mount. The kubelet would create any missing
/// path as a folder.
pub(in crate::runner) fn prepare(context: &TaskContext<'_>) -> Result<(), String> {
    mounts::check(context)?;
    let prepare = || -> io::Result<()> {
        for target in targets_of(context) {
            if context.tree.find(target).is_err_and(|error| is_missing(&error)) {
                mounts::make_placeholder(context.tree, target).map_err(at(target))?;
            }
        }
        let cpus = context.job.request.cpus;
        resources::write_cpu_files(cpus, context.scratch)?;
        let shell = tool::find(SHELL)?;
        let mut first: Option<PathBuf> = None;
        for (index, step) in context.plan.steps.iter().enumerate() {
            let folder = context.folder.join(PodLayout::step_folder(index));
            prepare_step(&folder, step, cpus).map_err(at(&folder))?;
            match &first {
                Some(first) => fs::hard_link(first, folder.join(SHELL))?,
                None => drop(fs::copy(&shell, first.insert(folder.join(SHELL)))?),
            }
        }
        Ok(())
    };
    prepare().map_err(|error| format!("cannot ready the pod: {error}"))
}

fn prepare_step(folder: &Path, step: &Step<'_>, cpus: Millicores) -> io::Result<()> {
    // The kubelet runs an init container again if the pod's sandbox has to be made anew.
    unless_gone(fs::remove_dir_all(folder))?;
    fs::create_dir_all(folder)?;
    for pipe in PIPES.map(|name| folder.join(name)) {
        system::make_fifo(&pipe)?;
        fs::set_permissions(pipe, Permissions::from_mode(0o666))?;
    }
    fs::write(folder.join("wait"), WAIT)?;
    // These are defaults: the image's variables override them, and the executor's override both.
    let default = |(name, count)| format!("export {name}=\"${{{name}:-{count}}}\"\n");
    fs::write(
        folder.join("run"),
        cpus::variables(cpus).map(default).collect::<String>() + &script(step)?,
    )
}

/// The executor's start script: the values that `run.sh` needs, followed by `run.sh` itself.
fn script(step: &Step<'_>) -> io::Result<String> {
    let line = |words: Vec<&str>| shlex::try_join(words).map_err(io::Error::other);
    let variables: Vec<_> =
        step.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let (program, arguments) = step.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let path = step.env.get("PATH").map(|path| line(vec![path])).transpose()?;
    Ok(format!(
        "snugfit_program={}\nsnugfit_path={}\nstart() {{ exec /.snugfit/busybox env -- {} \"$1\" {}; }}\n{RUN}",
        line(vec![program])?,
        path.as_deref().unwrap_or("$PATH"),
        line(variables.iter().map(String::as_str).collect())?,
        line(arguments.iter().map(String::as_str).collect())?,
    ))
}

pub(in crate::runner) struct Pod {
    /// The folder and start pipe of each executor that has yet to run. Closing the pipe ends its
    /// container.
    waiting: vec::IntoIter<(PathBuf, File)>,
    running: Option<(PathBuf, File)>,
    /// Stream files that are mounted singly. The runner replaces such a file when it opens the
    /// stream, so the content is copied back to the mounted file for later executors.
    stale: Vec<(PathBuf, File)>,
}

impl Pod {
    /// Waits until every executor's image has been pulled and its container has started.
    pub(in crate::runner) fn connect(context: &TaskContext<'_>) -> io::Result<Self> {
        let mut waiting = Vec::new();
        for index in 0..context.plan.steps.len() {
            let folder = context.folder.join(PodLayout::step_folder(index));
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut opened = Err(Errno::NXIO);
            let has_started = wait_until(PULL_TIMEOUT, || {
                opened = rustix::fs::open(folder.join(START_PIPE), flags, Mode::empty());
                !matches!(opened, Err(Errno::NXIO)) || stop::status().is_some()
            });
            stop::check()?;
            if !has_started {
                let time = Elapsed(PULL_TIMEOUT);
                return Err(io::Error::other(format!(
                    "executors[{index}] had no image after {time}"
                )));
            }
            waiting.push((folder, File::from(opened?)));
        }
        let mut stale = Vec::new();
        let streams =
            context.plan.steps.iter().flat_map(|step| [&step.stdout, &step.stderr]).flatten();
        let mounted = targets_of(context);
        for path in streams.filter(|path| mounted.contains(&path.as_path())) {
            let entry = context.tree.find(path)?;
            if entry.metadata.is_file() {
                stale.push((path.clone(), File::options().append(true).open(entry.fd_path())?));
            }
        }
        Ok(Self { waiting: waiting.into_iter(), running: None, stale })
    }

    /// Ends the containers, and removes the placeholders that were not written.
    pub(in crate::runner) fn close(self, context: &TaskContext<'_>) -> io::Result<()> {
        drop(self);
        mounts::remove_placeholders_at(targets_of(context).into_iter(), context.tree)
    }
}

impl Launcher for Pod {
    fn command(&mut self, _: &TaskContext<'_>, _: &Step<'_>) -> io::Result<Command> {
        let (folder, start_pipe) = self.waiting.next().ok_or(io::ErrorKind::NotFound)?;
        let written = self.running.insert((folder.clone(), start_pipe)).1.write_all(b"\n");
        written.map_err(|_| io::Error::other("its container ended before its turn"))?;
        let mut command = Command::new(folder.join(SHELL));
        command.args(["sh", "-c", RELAY]).current_dir(folder);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, _: &str) -> io::Result<i32> {
        Ok(status)
    }

    fn was_out_of_memory(&self, _: &TaskContext<'_>) -> bool {
        self.running.as_ref().is_some_and(|(folder, _)| folder.join(OUT_OF_MEMORY).exists())
    }

    fn peak_memory(&self) -> Option<Bytes> {
        let text = fs::read_to_string(self.running.as_ref()?.0.join(MEMORY)).ok()?;
        text.trim().parse().ok().map(Bytes::new)
    }

    fn accounting(&self) -> Accounting {
        let sent = self.running.as_ref().and_then(|(folder, _)| fs::read(folder.join(COUNTS)).ok());
        let sent = sent.unwrap_or_default();
        let text = String::from_utf8_lossy(&sent);
        let in_cgroup = accounting::parse_cgroup_time(&text);
        Accounting::Reported(accounting::parse(&text).with_cgroup_time(in_cgroup))
    }

    fn clear(&mut self, context: &TaskContext<'_>) -> io::Result<()> {
        self.running = None;
        let is_last = self.waiting.len() == 0;
        for (path, mounted) in self.stale.iter_mut().filter(|_| !is_last) {
            let Ok(entry) = context.tree.find(path) else { continue };
            if entry.metadata.ino() != mounted.metadata()?.ino() {
                mounted.set_len(0)?;
                io::copy(&mut entry.read()?, mounted)?;
            }
        }
        Ok(())
    }
}
