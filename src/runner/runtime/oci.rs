//! Podman and docker, which take nearly the same commands.

mod docker;
mod first_process;
pub(super) mod parent;

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{getegid, geteuid};

use self::{docker::Placement, first_process::FirstProcess};
use super::{
    Accounting, Launcher, TaskContext,
    container::Container,
    image,
    image::Cache,
    mounts,
    resources::{TaskGpus, TaskResources},
    tool::{CALL_TIMEOUT, Tool, error_line},
};
use crate::{
    host,
    host::{at, cgroup::Cgroup, cpus, gpus, unless_gone},
    protocol::{Job, Runtime},
    runner::{plan::Step, report::Reporter},
    task::{Request, Reservation},
    units::Bytes,
};

/// The exit statuses of podman and docker when they fail themselves. An executor may give these
/// too.
const OWN_FAILURES: [i32; 3] = [125, 126, 127];
/// The file that lists cgroup v2's controllers, where v2 is mounted beside v1.
const HYBRID_CONTROLLERS: &str = "/sys/fs/cgroup/unified/cgroup.controllers";
/// Podman and docker read an `--env-file` in lines of at most 64 KiB.
const MAX_LINE_BYTES: usize = 60_000;
/// Podman before 5.0 never sets `OOMKilled`, but its monitor makes this file in the current folder.
const OOM_FILE: &str = "oom";
/// Docker refuses a lower limit.
const MIN_MEMORY: Bytes = Bytes::mib(6);

pub(super) struct Oci {
    tool: Tool,
    container: Container,
    resources: TaskResources,
    images: BTreeMap<String, Image>,
    image_workdirs: Vec<PathBuf>,
    /// `placement` and `first_process` are set only for Docker.
    placement: Option<Placement>,
    first_process: Option<FirstProcess>,
    _cache: Cache,
}

struct Image {
    /// Containers are started by image id, since a tag could move between two executors.
    id: String,
    /// The image's environment variables, each as `NAME=value`.
    variables: Vec<String>,
}

impl Oci {
    pub(super) fn new(
        runtime: Runtime,
        tool: Tool,
        resources: TaskResources,
        context: &TaskContext<'_>,
        reporter: &mut Reporter,
    ) -> Result<Self, String> {
        let mut cache = Cache::new(runtime, &context.job.settings);
        let images = image::get_all(context.plan, |_, name| {
            get_image(runtime, &tool, name, &mut cache, reporter)
        })?;
        let placement = match runtime {
            Runtime::Docker => Placement::find(&tool, context.job.request.cpus)?,
            _ => None,
        };
        let cgroup_parent = placement.as_ref().and_then(|it| it.parent.clone());
        let container = Container { cgroup_parent, ..Container::new(runtime) };
        let (image_workdirs, first_process) = Default::default();
        let oci = Self {
            tool,
            container,
            resources,
            images,
            image_workdirs,
            placement,
            first_process,
            _cache: cache,
        };
        let image_workdirs = mounts::image_workdirs(context, reporter, |step, words| {
            let mut command = oci.run(context)?;
            let answer =
                oci.tool.output_in_image(command.arg(&oci.images[step.image].id).args(words));
            oci.container.remove(&oci.tool, context.folder).map(|()| answer.ok())
        })?;
        Ok(Self { image_workdirs, ..oci })
    }

    /// Records the container in the job's folder, and returns the start of the command that creates
    /// it.
    fn run(&self, context: &TaskContext<'_>) -> io::Result<Command> {
        self.container.save(context.folder)?;
        unless_gone(fs::remove_file(context.folder.join(OOM_FILE)))?;
        let Job { request, reserved, .. } = context.job;
        Ok(run_command(&self.tool, &self.container, request, *reserved, context.folder))
    }

    fn state(&self, field: &str) -> Result<String, String> {
        let format = format!("--format={{{{.State.{field}}}}}");
        let inspect = ["container", "inspect", &format, &self.container.name];
        self.tool.output(self.tool.command().args(inspect), CALL_TIMEOUT)
    }
}

/// `docker run` or `podman run`, with the options that every container has.
pub(super) fn run_command(
    tool: &Tool,
    container: &Container,
    request: &Request,
    reserved: Option<Reservation>,
    folder: &Path,
) -> Command {
    let mut command = tool.command();
    command.current_dir(folder);
    command.args(["run", "--pull=never", "--log-driver=none", "--label=snugfit=task"]);
    // In TES the command's first word is the program.
    command.args(["--entrypoint=", "--name", &container.name]);
    // SELinux relabelling would change the user's own folders permanently.
    command.arg("--security-opt=label=disable");
    command.args(match container.runtime {
        Runtime::Podman => podman_options(request),
        _ => docker_options(request, reserved),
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
        let answer = tool.output(tool.command().args(inspect), CALL_TIMEOUT)?;
        let (id, variables) = answer.split_once(' ').unwrap_or((&answer, ""));
        // An image that sets no variables gives `null`.
        Ok(Image {
            id: id.to_owned(),
            variables: serde_json::from_str(variables).unwrap_or_default(),
        })
    };
    cache.pin(&full).map_err(|error| error.to_string())?;
    find(name.strip_prefix("docker://").unwrap_or(name)).or_else(|_: String| {
        let remove = |record: &str| {
            let (name, id) = record.split_once(' ').unwrap_or_default();
            // The user may have given the name to an image of their own since.
            let rmi = || tool.output(tool.command().args(["rmi", name]), CALL_TIMEOUT);
            find(name).is_ok_and(|image| image.id != id || rmi().is_ok())
        };
        cache.evict(remove).map_err(|error| error.to_string())?;
        let transport = if runtime == Runtime::Podman { "docker://" } else { "" };
        image::pull(tool, name, reporter, || {
            let mut command = tool.command();
            command.args(["pull", "--quiet", &format!("{transport}{full}")]);
            command
        })?;
        let image = find(&full)?;
        cache.record(&full, &format!("{full} {}", image.id)).map_err(|error| error.to_string())?;
        Ok(image)
    })
}

impl Launcher for Oci {
    fn command(&mut self, context: &TaskContext<'_>, step: &Step<'_>) -> io::Result<Command> {
        let Job { request, attached_to, .. } = context.job;
        let mounts = mounts::of(context, &self.image_workdirs)?;
        let mut command = self.run(context)?;
        if let Some(placement) = &self.placement {
            command.args(placement.prepare_container()?);
        }
        if self.container.runtime == Runtime::Docker {
            let (first_process, option) =
                FirstProcess::search(&self.tool, context.folder, self.placement.clone())?;
            command.arg(option);
            self.first_process = Some(first_process);
        }
        command.args(gpu_options(self.container.runtime, &self.resources.gpus));
        if request.memory.get() > 0 {
            // Shared memory counts as the task's memory, so it needs no lower limit of its own.
            command.arg(format!("--shm-size={}", request.memory.get()));
        }
        if !context.in_place.is_empty() && attached_to.is_none() {
            // Device files and files with capabilities would outlast the container in a mounted
            // folder.
            command.args(["--cap-drop=MKNOD", "--cap-drop=SETFCAP"]);
        }
        if step.stdin.is_some() || attached_to.is_some() {
            command.arg("--interactive");
        }
        if let Some(workdir) = &step.workdir {
            command.arg("--workdir").arg(workdir);
        }
        command.args(mounts.iter().map(mounts::Mount::option));
        command.args(self.resources.mounts.iter().map(mounts::Mount::read_only_option));
        let Image { id, variables } = &self.images[step.image];
        let mut defaults = self.resources.defaults(step);
        defaults.retain(|(name, _)| !variables.iter().any(|it| it.split('=').next() == Some(name)));
        let defaults = defaults.iter().map(|(name, value)| (*name, value.as_str()));
        let variables = defaults.chain(step.env.iter().map(|(&name, &value)| (name, value)));
        pass_variables(&mut command, variables, &context.scratch.join("variables"))?;
        command.arg(id).args(step.command);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32> {
        if !OWN_FAILURES.contains(&status) {
            return Ok(status);
        }
        let state = self.state("Status");
        let message = error_line(stderr);
        let is_exec_failure = ["executable", "exec: "].iter().any(|it| message.contains(it));
        match state.as_deref() {
            Ok("exited" | "stopped") => Ok(status),
            // An attached job's standard error goes straight to its user, so it cannot be examined.
            _ if is_exec_failure || stderr.is_empty() => Ok(status),
            _ => Err(io::Error::other(format!("{}: {message}", self.tool.name()))),
        }
    }

    fn was_out_of_memory(&self, context: &TaskContext<'_>) -> bool {
        // Without a container cgroup, podman watches the runner's, which may be a whole session's.
        let has_own_cgroup =
            self.container.runtime == Runtime::Docker || geteuid().is_root() && !can_use_crun();
        has_own_cgroup
            && (self.state("OOMKilled").is_ok_and(|it| it == "true")
                || context.folder.join(OOM_FILE).exists())
    }

    fn accounting(&self) -> Accounting {
        self.first_process.as_ref().map_or(Accounting::InTree, |it| Accounting::Detached(it.find()))
    }

    fn clear(&mut self, context: &TaskContext<'_>) -> io::Result<()> {
        self.first_process = None;
        self.container.remove(&self.tool, context.folder)?;
        mounts::remove_placeholders(context.plan, context.tree)
    }
}

/// Only crun can run without a cgroup, and it does not support controllers split over v1 and v2.
fn can_use_crun() -> bool {
    let is_split = fs::read_to_string(HYBRID_CONTROLLERS).is_ok_and(|it| !it.trim().is_empty());
    !is_split && host::tool::find("crun").is_ok()
}

/// Options that keep the container in this process's cgroup, where the engine limits, measures and
/// holds it.
fn podman_options(request: &Request) -> Vec<String> {
    let cgroups: &[&str] = match (can_use_crun(), Cgroup::own()) {
        (true, _) => &["--runtime=crun", "--cgroups=disabled"],
        // Without root, runc skips a cgroup that it cannot create, unless it is given a parent.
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
        (Runtime::Podman, TaskGpus::Assigned(gpus)) => {
            gpus.iter().map(|gpu| device(&gpu.id)).collect()
        }
        (Runtime::Podman, TaskGpus::Any(_)) => vec![device("all")],
        // Docker reads the value as a line of CSV.
        (_, TaskGpus::Assigned(gpus)) => vec![format!("--gpus=\"device={}\"", gpus::ids(gpus))],
        (_, TaskGpus::Any(count)) => vec![format!("--gpus={count}")],
    }
}

/// Options that set the task's limits, since Docker's daemon starts the container outside this
/// process's cgroup.
fn docker_options(request: &Request, reserved: Option<Reservation>) -> Vec<String> {
    let (millicores, memory) = (request.cpus.get(), request.memory.get());
    let (user, group) = (geteuid(), getegid());
    let options = [
        match reserved {
            Some(reserved) => (true, format!("--cpu-shares={}", cpus::shares(reserved.cpus))),
            None => (millicores > 0, format!("--cpu-quota={}", millicores.max(10) * 100)),
        },
        (memory > 0, format!("--memory={}", memory.max(MIN_MEMORY.get()))),
        // Files that the container wrote as root could be neither read nor removed by this user.
        (!user.is_root(), format!("--user={}:{}", user.as_raw(), group.as_raw())),
    ];
    options.into_iter().filter(|(applies, _)| *applies).map(|(_, option)| option).collect()
}

/// Passes variables through a file where its format allows, since every user of the machine can
/// read a command line.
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
