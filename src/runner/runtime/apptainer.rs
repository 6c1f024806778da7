//! Apptainer, whose containers are ordinary child processes.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    Launcher, TaskContext, image,
    image::Cache,
    mounts,
    resources::{TaskGpus, TaskResources},
    tool::{Tool, error_line},
};
use crate::{
    host::{folder, gpus},
    protocol::Runtime,
    runner::{files::PathScope, paths, plan::Step, report::Reporter},
};

const KERNEL_FOLDERS: [&str; 5] =
    ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/sys/devices"];
const OWN_FAILURE: i32 = 255;
/// Prefixes of variables that a site may set to add mounts, or to pass variables into the
/// container.
const BLOCKED_PREFIXES: [&str; 6] = [
    "APPTAINER_BIND",
    "APPTAINER_MOUNT",
    "APPTAINERENV_",
    "SINGULARITY_BIND",
    "SINGULARITY_MOUNT",
    "SINGULARITYENV_",
];

pub(super) struct Apptainer {
    tool: Tool,
    resources: TaskResources,
    /// Each image's file on the scratch.
    images: BTreeMap<String, PathBuf>,
    image_workdirs: Vec<PathBuf>,
}

impl Apptainer {
    pub(super) fn new(
        tool: Tool,
        resources: TaskResources,
        context: &TaskContext<'_>,
        reporter: &mut Reporter,
    ) -> Result<Self, String> {
        let images = image::get_all(context.plan, |index, name| {
            let file = context.scratch.join(format!("{index}.sif"));
            if name.starts_with('/') {
                copy(context, &paths::absolute(name)?, &file).map_err(|error| error.to_string())?;
            } else {
                let cache = Cache::new(Runtime::Apptainer, &context.job.settings);
                pull(&tool, name, &file, cache, reporter)?;
            }
            Ok(file)
        })?;
        let image_workdirs = mounts::image_workdirs(context, reporter, |step, words| {
            Ok(tool
                .output_in_image(exec(&tool, context.scratch).arg(&images[step.image]).args(words))
                .ok())
        })?;
        Ok(Self { tool, resources, images, image_workdirs })
    }
}

/// Apptainer keeps what it has fetched in a cache, and copies the image from there to `file`.
fn pull(
    tool: &Tool,
    name: &str,
    file: &Path,
    mut cache: Cache,
    reporter: &mut Reporter,
) -> Result<(), String> {
    let full = image::in_registry(name)?;
    cache.pin(&full).map_err(|error| error.to_string())?;
    let remove = |name: &str| {
        cache.folder_for(name).is_none_or(|it| !it.exists() || folder::remove(&it).is_ok())
    };
    cache
        .evict(remove)
        .and_then(|()| cache.record(&full, &full))
        .map_err(|error| error.to_string())?;
    image::pull(tool, name, reporter, || {
        let mut command = tool.command();
        command.envs(cache.folder_for(&full).map(|folder| ("APPTAINER_CACHEDIR", folder)));
        command.args(["--silent", "pull", "--force"]).arg(file).arg(format!("docker://{full}"));
        command
    })
}

pub(super) fn exec(tool: &Tool, scratch: &Path) -> Command {
    let mut command = tool.command();
    for (name, _) in env::vars_os() {
        if BLOCKED_PREFIXES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.args(["--silent", "exec", "--containall", "--no-eval", "--no-privs"]);
    command.args(["--no-mount=hostfs,cwd", "--workdir"]).arg(scratch);
    if rustix::process::geteuid().is_root() {
        // Root needs no capability to write the kernel's folders, so they are mounted read-only.
        // Mounting all of /sys would include its cgroups, writable.
        command.arg("--no-mount=sys");
        for folder in KERNEL_FOLDERS.into_iter().filter(|folder| Path::new(folder).exists()) {
            command.arg(format!("--mount=type=bind,src={folder},dst={folder},ro"));
        }
    }
    command
}

/// Copies a local image to the scratch. Given the original path, apptainer would resolve it again,
/// by when it may lead somewhere else.
fn copy(context: &TaskContext<'_>, from: &Path, to: &Path) -> io::Result<u64> {
    context.allowed.find(from)?.copy_to(&mut File::create_new(to)?)
}

impl Launcher for Apptainer {
    fn command(&mut self, context: &TaskContext<'_>, step: &Step<'_>) -> io::Result<Command> {
        let mut command = exec(&self.tool, context.scratch);
        if !matches!(self.resources.gpus, TaskGpus::None) {
            command.arg("--nv");
        }
        if let Some(workdir) = &step.workdir {
            command.arg("--pwd").arg(workdir);
        }
        command.args(mounts::of(context, &self.image_workdirs)?.iter().map(mounts::Mount::option));
        command.args(self.resources.mounts.iter().map(mounts::Mount::read_only_option));
        let inside = |(name, value): (&str, String)| (format!("APPTAINERENV_{name}"), value);
        command.envs(self.resources.defaults(step).into_iter().map(inside));
        for (name, value) in &step.env {
            match *name {
                // Apptainer accepts HOME only through `--home`.
                "HOME" => command.arg("--home").arg(home(context, value)?),
                _ => command.env(format!("APPTAINERENV_{name}"), value),
            };
        }
        // Apptainer exposes every GPU, so the task's assignment overrides an executor's own choice,
        // which could be another task's GPU.
        if let TaskGpus::Assigned(gpus) = &self.resources.gpus {
            command.envs(gpus::cuda_variables(gpus).map(inside));
        }
        command.arg(&self.images[step.image]).args(step.command);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32> {
        let message = error_line(stderr);
        match message.strip_prefix("FATAL:").filter(|_| status == OWN_FAILURE) {
            None => Ok(status),
            Some(fault) if fault.contains("executable file not found") => Ok(127),
            Some(fault) => Err(io::Error::other(format!("apptainer: {}", fault.trim()))),
        }
    }

    fn clear(&mut self, context: &TaskContext<'_>) -> io::Result<()> {
        mounts::remove_placeholders(context.plan, context.tree)
    }
}

/// The value of `--home`: a folder of the tree, and where it is mounted.
fn home(context: &TaskContext<'_>, value: &str) -> io::Result<String> {
    let refuse =
        |fault: &str| io::Error::other(format!("apptainer cannot take this HOME: {fault}"));
    if value.contains(':') {
        return Err(refuse("it has a colon in it"));
    }
    let path = paths::in_container(value).map_err(|fault| refuse(&fault))?;
    let source = context.tree.folder(&path)?.real_path()?;
    Ok(format!("{}:{}", source.display(), path.display()))
}
