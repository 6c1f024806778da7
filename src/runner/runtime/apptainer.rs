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
    Launcher, Setting, image,
    image::Cache,
    mounts,
    share::{Share, TaskGpus},
    tool::{Tool, last_words},
};
use crate::{
    host::{folder, gpus},
    runner::{files::Space, paths, plan::Step, report::Reporter},
};

const KERNEL_FOLDERS: [&str; 5] =
    ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/sys/devices"];
const OWN_FAILURE: i32 = 255;
/// A site may set these to mount more, or to pass variables in.
const WIDENING: [&str; 6] = [
    "APPTAINER_BIND",
    "APPTAINER_MOUNT",
    "APPTAINERENV_",
    "SINGULARITY_BIND",
    "SINGULARITY_MOUNT",
    "SINGULARITYENV_",
];

pub(super) struct Apptainer {
    tool: Tool,
    share: Share,
    /// Each image's file on the scratch.
    images: BTreeMap<String, PathBuf>,
    images_workdirs: Vec<PathBuf>,
}

impl Apptainer {
    pub(super) fn new(
        tool: Tool,
        share: Share,
        setting: &Setting<'_>,
        reporter: &mut Reporter,
    ) -> Result<Self, String> {
        let images = image::get_all(setting.plan, |index, name| {
            let file = setting.scratch.join(format!("{index}.sif"));
            if name.starts_with('/') {
                copy(setting, &paths::absolute(name)?, &file).map_err(|error| error.to_string())?;
            } else {
                pull(&tool, name, &file, reporter)?;
            }
            Ok(file)
        })?;
        let images_workdirs = mounts::images_workdirs(setting, reporter, |step, words| {
            Ok(tool.look(exec(&tool, setting.scratch).arg(&images[step.image]).args(words)).ok())
        })?;
        Ok(Self { tool, share, images, images_workdirs })
    }
}

/// Apptainer keeps what it has fetched in a cache, and copies the image from there to `file`.
fn pull(tool: &Tool, name: &str, file: &Path, reporter: &mut Reporter) -> Result<(), String> {
    let (full, mut cache) = (image::in_registry(name)?, Cache::of_this_node());
    cache.keep(&full).map_err(|error| error.to_string())?;
    let remove = |name: &str| {
        cache.folder_for(name).is_none_or(|it| !it.exists() || folder::remove(&it).is_ok())
    };
    cache.make_room(&full, remove).map_err(|error| error.to_string())?;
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
        if WIDENING.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.args(["--silent", "exec", "--containall", "--no-eval", "--no-privs"]);
    command.args(["--no-mount=hostfs,cwd", "--workdir"]).arg(scratch);
    if rustix::process::geteuid().is_root() {
        // Root needs no capability to write these. All of /sys would bring its cgroups, writable.
        command.arg("--no-mount=sys");
        for folder in KERNEL_FOLDERS.into_iter().filter(|folder| Path::new(folder).exists()) {
            command.arg(format!("--mount=type=bind,src={folder},dst={folder},ro"));
        }
    }
    command
}

/// Apptainer would look the path up again, when it may lead somewhere else.
fn copy(setting: &Setting<'_>, from: &Path, to: &Path) -> io::Result<u64> {
    setting.allowed.find(from)?.copy_to(&mut File::create_new(to)?)
}

impl Launcher for Apptainer {
    fn command(&mut self, setting: &Setting<'_>, step: &Step<'_>) -> io::Result<Command> {
        let mut command = exec(&self.tool, setting.scratch);
        if !matches!(self.share.gpus, TaskGpus::None) {
            command.arg("--nv");
        }
        if let Some(workdir) = &step.workdir {
            command.arg("--pwd").arg(workdir);
        }
        command.args(mounts::of(setting, &self.images_workdirs)?.iter().map(mounts::Mount::option));
        command.args(self.share.mounts.iter().map(mounts::Mount::read_only_option));
        let inside = |(name, value): (&str, String)| (format!("APPTAINERENV_{name}"), value);
        command.envs(self.share.defaults(step).into_iter().map(inside));
        for (name, value) in &step.env {
            match *name {
                // It takes this one in no other way.
                "HOME" => command.arg("--home").arg(home(setting, value)?),
                _ => command.env(format!("APPTAINERENV_{name}"), value),
            };
        }
        // Apptainer shows every GPU, so an executor's own choice could be another task's.
        if let TaskGpus::These(gpus) = &self.share.gpus {
            command.envs(gpus::cuda_variables(gpus).map(inside));
        }
        command.arg(&self.images[step.image]).args(step.command);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32> {
        let complaint = last_words(stderr);
        match complaint.strip_prefix("FATAL:").filter(|_| status == OWN_FAILURE) {
            None => Ok(status),
            Some(fault) if fault.contains("executable file not found") => Ok(127),
            Some(fault) => Err(io::Error::other(format!("apptainer: {}", fault.trim()))),
        }
    }

    fn clear(&mut self, setting: &Setting<'_>) -> io::Result<()> {
        mounts::withdraw(setting.plan, setting.tree)
    }
}

/// The value of `--home`: a folder of the tree, and where it is mounted.
fn home(setting: &Setting<'_>, value: &str) -> io::Result<String> {
    let refuse =
        |fault: &str| io::Error::other(format!("apptainer cannot take this HOME: {fault}"));
    if value.contains(':') {
        return Err(refuse("it has a colon in it"));
    }
    let path = paths::in_container(value).map_err(|fault| refuse(&fault))?;
    let source = setting.tree.folder(&path)?.real_path()?;
    Ok(format!("{}:{}", source.display(), path.display()))
}
