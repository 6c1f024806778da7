//! Podman and docker, which take nearly the same commands.

mod docker;
pub(super) mod parent;

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{getegid, geteuid};

use self::docker::{Mover, Placement};
use super::{
    Launcher, Setting,
    container::Container,
    image,
    image::Cache,
    mounts,
    share::{Share, TaskGpus},
    tool::{CALL_LIMIT, Tool, last_words},
};
use crate::{
    host,
    host::{at, cgroup::Cgroup, cpus, gpus, unless_gone},
    protocol::{Job, Runtime},
    runner::{plan::Step, report::Reporter},
    task::Request,
    units::Bytes,
};

/// What both give when they fail themselves. An executor may give these too.
const OWN_FAILURES: [i32; 3] = [125, 126, 127];
/// Where cgroup v2 is mounted beside v1, the controllers that it has.
const HYBRID_CONTROLLERS: &str = "/sys/fs/cgroup/unified/cgroup.controllers";
/// Both read a file of variables by lines, of at most 64 KiB.
const MAX_LINE_BYTES: usize = 60_000;
/// Podman before 5.0 never sets `OOMKilled`, but its monitor makes this file in the current folder.
const OOM_FILE: &str = "oom";
/// Docker refuses a lower limit.
const LEAST_MEMORY: Bytes = Bytes::mib(6);

pub(super) struct Oci {
    tool: Tool,
    container: Container,
    share: Share,
    images: BTreeMap<String, Image>,
    images_workdirs: Vec<PathBuf>,
    /// Both are Docker's only.
    placement: Option<Placement>,
    mover: Option<Mover>,
    _cache: Cache,
}

struct Image {
    /// A tag could move between two executors.
    id: String,
    /// Each as `NAME=value`.
    variables: Vec<String>,
}

impl Oci {
    pub(super) fn new(
        runtime: Runtime,
        tool: Tool,
        share: Share,
        setting: &Setting<'_>,
        reporter: &mut Reporter,
    ) -> Result<Self, String> {
        let mut cache = Cache::of_this_node();
        let images = image::get_all(setting.plan, |_, name| {
            get_image(runtime, &tool, name, &mut cache, reporter)
        })?;
        let placement = match runtime {
            Runtime::Docker => Placement::find(&tool, setting.job.request.cpus)?,
            _ => None,
        };
        let cgroup_parent = placement.as_ref().and_then(|it| it.parent.clone());
        let container = Container { cgroup_parent, ..Container::new(runtime) };
        let (images_workdirs, mover) = Default::default();
        let oci = Self {
            tool,
            container,
            share,
            images,
            images_workdirs,
            placement,
            mover,
            _cache: cache,
        };
        let images_workdirs = mounts::images_workdirs(setting, reporter, |step, words| {
            let mut command = oci.run(setting)?;
            let answer = oci.tool.look(command.arg(&oci.images[step.image].id).args(words));
            oci.container.remove(&oci.tool, setting.folder).map(|()| answer.ok())
        })?;
        Ok(Self { images_workdirs, ..oci })
    }

    /// The start of a command that makes the container, which is written down first.
    fn run(&self, setting: &Setting<'_>) -> io::Result<Command> {
        self.container.write_down(setting.folder)?;
        unless_gone(fs::remove_file(setting.folder.join(OOM_FILE)))?;
        Ok(run_command(&self.tool, &self.container, &setting.job.request, setting.folder))
    }

    fn state(&self, field: &str) -> Result<String, String> {
        let format = format!("--format={{{{.State.{field}}}}}");
        let inspect = ["container", "inspect", &format, &self.container.name];
        self.tool.ask(self.tool.command().args(inspect), CALL_LIMIT)
    }
}

/// `docker run` or `podman run`, with the options that every container has.
pub(super) fn run_command(
    tool: &Tool,
    container: &Container,
    request: &Request,
    folder: &Path,
) -> Command {
    let mut command = tool.command();
    command.current_dir(folder);
    command.args(["run", "--pull=never", "--log-driver=none", "--label=snugfit=task"]);
    // In TES the command's first word is the program.
    command.args(["--entrypoint=", "--name", &container.name]);
    // Relabelling would change the user's own folders for good.
    command.arg("--security-opt=label=disable");
    command.args(match container.runtime {
        Runtime::Podman => podman_options(request),
        _ => docker_options(request),
    });
    command
}

fn get_image(
    runtime: Runtime,
    tool: &Tool,
    name: &str,
    cache: &mut Cache,
    reporter: &mut Reporter,
) -> Result<Image, String> {
    let full = image::in_registry(name)?;
    let find = |name: &str| {
        let inspect = ["image", "inspect", "--format={{.Id}} {{json .Config.Env}}", name];
        let answer = tool.ask(tool.command().args(inspect), CALL_LIMIT)?;
        let (id, variables) = answer.split_once(' ').unwrap_or((&answer, ""));
        // An image that sets none has `null`.
        Ok(Image {
            id: id.to_owned(),
            variables: serde_json::from_str(variables).unwrap_or_default(),
        })
    };
    cache.keep(&full).map_err(|error| error.to_string())?;
    find(name.strip_prefix("docker://").unwrap_or(name)).or_else(|_: String| {
        let remove = |name: &str| {
            tool.ask(tool.command().args(["rmi", name]), CALL_LIMIT).is_ok() || find(name).is_err()
        };
        cache.make_room(&full, remove).map_err(|error| error.to_string())?;
        let transport = if runtime == Runtime::Podman { "docker://" } else { "" };
        image::pull(tool, name, reporter, || {
            let mut command = tool.command();
            command.args(["pull", "--quiet", &format!("{transport}{full}")]);
            command
        })?;
        find(&full)
    })
}

impl Launcher for Oci {
    fn command(&mut self, setting: &Setting<'_>, step: &Step<'_>) -> io::Result<Command> {
        let Job { request, attached_to, .. } = setting.job;
        let mounts = mounts::of(setting, &self.images_workdirs)?;
        let mut command = self.run(setting)?;
        if let Some(placement) = &self.placement {
            let (options, mover) = placement.expect(&self.tool, setting.folder)?;
            command.args(options);
            self.mover = Some(mover);
        }
        command.args(gpu_options(self.container.runtime, &self.share.gpus));
        if request.memory.get() > 0 {
            // It counts as the task's memory, so it needs no lower limit of its own.
            command.arg(format!("--shm-size={}", request.memory.get()));
        }
        if !setting.in_place.is_empty() && attached_to.is_none() {
            // Device files and files with capabilities would outlast the container there.
            command.args(["--cap-drop=MKNOD", "--cap-drop=SETFCAP"]);
        }
        if step.stdin.is_some() || attached_to.is_some() {
            command.arg("--interactive");
        }
        if let Some(workdir) = &step.workdir {
            command.arg("--workdir").arg(workdir);
        }
        command.args(mounts.iter().map(mounts::Mount::option));
        command.args(self.share.mounts.iter().map(mounts::Mount::read_only_option));
        let Image { id, variables } = &self.images[step.image];
        let mut defaults = self.share.defaults(step);
        defaults.retain(|(name, _)| !variables.iter().any(|it| it.split('=').next() == Some(name)));
        let defaults = defaults.iter().map(|(name, value)| (*name, value.as_str()));
        let variables = defaults.chain(step.env.iter().map(|(&name, &value)| (name, value)));
        pass_variables(&mut command, variables, &setting.scratch.join("variables"))?;
        command.arg(id).args(step.command);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32> {
        if !OWN_FAILURES.contains(&status) {
            return Ok(status);
        }
        let state = self.state("Status");
        let complaint = last_words(stderr);
        let is_programs_fault = ["executable", "exec: "].iter().any(|it| complaint.contains(it));
        match state.as_deref() {
            Ok("exited" | "stopped") => Ok(status),
            // An attached job's complaint has gone straight to its user.
            _ if is_programs_fault || stderr.is_empty() => Ok(status),
            _ => Err(io::Error::other(format!("{}: {complaint}", self.tool.name()))),
        }
    }

    fn was_out_of_memory(&self, setting: &Setting<'_>) -> bool {
        // Otherwise podman watches the runner's own cgroup, which may be a whole session's.
        let has_own_cgroup =
            self.container.runtime == Runtime::Docker || geteuid().is_root() && !can_use_crun();
        has_own_cgroup
            && (self.state("OOMKilled").is_ok_and(|it| it == "true")
                || setting.folder.join(OOM_FILE).exists())
    }

    fn clear(&mut self, setting: &Setting<'_>) -> io::Result<()> {
        self.mover = None;
        self.container.remove(&self.tool, setting.folder)?;
        mounts::withdraw(setting.plan, setting.tree)
    }
}

/// Only crun can do without a cgroup, and it does not support controllers split over v1 and v2.
fn can_use_crun() -> bool {
    let is_split = fs::read_to_string(HYBRID_CONTROLLERS).is_ok_and(|it| !it.trim().is_empty());
    !is_split && host::tool::find("crun").is_ok()
}

/// The container stays in this process's cgroup, where the engine limits, measures and holds it.
fn podman_options(request: &Request) -> Vec<String> {
    let cgroups: &[&str] = match (can_use_crun(), Cgroup::own()) {
        (true, _) => &["--runtime=crun", "--cgroups=disabled"],
        // Without root, runc does without a cgroup that it cannot make, unless it is told where.
        _ if !geteuid().is_root() => &["--runtime=runc", "--cgroup-manager=cgroupfs"],
        (false, Ok(Cgroup::V2(_))) => &["--cgroups=split"],
        // Under v1, runc takes a relative path from its own cgroup in each hierarchy.
        (false, _) => &[
            "--runtime=runc",
            "--cgroup-manager=cgroupfs",
            "--cgroups=no-conmon",
            "--cgroup-parent=.",
        ],
    };
    // A process that enters a new cpuset loses the cpus that it was bound to.
    let bound = cpus::bound(request.cpus).filter(|_| cgroups.contains(&"--cgroup-parent=."));
    let bound = bound.map(|bound| format!("--cpuset-cpus={}", cpus::list(&bound)));
    cgroups.iter().copied().map(str::to_owned).chain(bound).collect()
}

fn gpu_options(runtime: Runtime, gpus: &TaskGpus) -> Vec<String> {
    let device = |id: &str| format!("--device=nvidia.com/gpu={id}");
    match (runtime, gpus) {
        (_, TaskGpus::None) => Vec::new(),
        (Runtime::Podman, TaskGpus::These(gpus)) => {
            gpus.iter().map(|gpu| device(&gpu.id)).collect()
        }
        (Runtime::Podman, TaskGpus::Any(_)) => vec![device("all")],
        // Docker reads the value as a line of CSV.
        (_, TaskGpus::These(gpus)) => vec![format!("--gpus=\"device={}\"", gpus::ids(gpus))],
        (_, TaskGpus::Any(count)) => vec![format!("--gpus={count}")],
    }
}

/// Docker's daemon starts the container outside this process's cgroup, so it is told the limits.
fn docker_options(request: &Request) -> Vec<String> {
    let (millicores, memory) = (request.cpus.get(), request.memory.get());
    let (user, group) = (geteuid(), getegid());
    let options = [
        (millicores > 0, format!("--cpu-quota={}", millicores.max(10) * 100)),
        (memory > 0, format!("--memory={}", memory.max(LEAST_MEMORY.get()))),
        // What the daemon's root wrote could be neither read nor removed.
        (!user.is_root(), format!("--user={}:{}", user.as_raw(), group.as_raw())),
    ];
    options.into_iter().filter(|(applies, _)| *applies).map(|(_, option)| option).collect()
}

/// Through a file where they fit one, since every user of the machine can read a command line.
fn pass_variables<'a>(
    command: &mut Command,
    variables: impl Iterator<Item = (&'a str, &'a str)>,
    file: &Path,
) -> io::Result<()> {
    let mut lines = String::new();
    for (name, value) in variables {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain && !value.contains(['\n', '\r']) && name.len() + value.len() < MAX_LINE_BYTES {
            writeln!(lines, "{name}={value}").map_err(io::Error::other)?;
        } else {
            command.arg(format!("--env={name}={value}"));
        }
    }
    command.arg("--env-file").arg(file);
    fs::write(file, lines).map_err(at(file))
}
