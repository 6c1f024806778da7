//! Bubblewrap, with the task's tree as its root and this machine's programs mounted read-only.

mod view;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    fs::File,
    io,
    io::{Seek, Write},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    process::Command,
    time::Duration,
};

use rustix::process::geteuid;

use self::view::View;
use super::{
    Launcher, TaskContext,
    resources::TaskResources,
    streams::wait_until,
    tool::{Tool, error_line, read_back},
};
use crate::{
    host::{at, system::memory_file},
    runner::{
        files::{PathScope, Tree},
        plan::Step,
        report::Reporter,
    },
};

const ISOLATION: [&str; 7] = [
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--die-with-parent",
    "--new-session",
    "--cap-drop",
    "ALL",
];
/// The only variables of the runner's that an executor gets. The others may hold credentials.
const PASSED_ON: [&str; 4] = ["PATH", "LANG", "LC_ALL", "TZ"];
const KERNEL_SETTINGS: &str = "/proc/sys";
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Host {
    tool: Tool,
    view: View,
    resources: TaskResources,
    /// The file to which bubblewrap writes its JSON status.
    status: Option<File>,
    inherited_fds: Vec<OwnedFd>,
}

/// Bubblewrap's options, each ended by a NUL.
#[derive(Default)]
struct Options(Vec<u8>);

impl Options {
    fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        for word in words {
            self.0.extend(word.as_ref().as_encoded_bytes());
            self.0.push(0);
        }
    }
}

impl Host {
    pub(super) fn new(
        tool: Tool,
        resources: TaskResources,
        context: &TaskContext<'_>,
        reporter: &mut Reporter,
    ) -> Self {
        for step in &context.plan.steps {
            reporter.note(format!(
                "the image `{}` is not used: the runtime `host` runs this machine's own programs",
                step.image
            ));
        }
        Self {
            tool,
            view: View::of(context, &resources.gpus),
            resources,
            status: None,
            inherited_fds: Vec::new(),
        }
    }

    /// Lets the next command inherit `file`, and returns the descriptor's number.
    fn pass_fd(&mut self, file: impl AsFd) -> io::Result<String> {
        let copy = rustix::io::dup(file)?;
        let number = copy.as_raw_fd().to_string();
        self.inherited_fds.push(copy);
        Ok(number)
    }

    fn mount(&mut self, options: &mut Options, context: &TaskContext<'_>) -> io::Result<()> {
        let tree = context.tree;
        options.add(&[&"--bind", &tree.path(), &"/"]);
        for (option, path) in [("--proc", "/proc"), ("--dev", "/dev")] {
            make_mount_point(tree, Path::new(path), true)?;
            options.add(&[&option, &path]);
        }
        if geteuid().is_root() {
            // Root needs no capability to change the kernel's settings, and bubblewrap leaves them
            // writable.
            options.add(&[&"--ro-bind", &KERNEL_SETTINGS, &KERNEL_SETTINGS]);
        }
        for (path, target) in &self.view.links {
            tree.link(path, target).map_err(at(path))?;
        }
        for path in &self.view.shown {
            make_mount_point(tree, path, path.is_dir())?;
            options.add(&[&"--ro-bind-try", path, path]);
        }
        for path in &self.view.devices {
            options.add(&[&"--dev-bind-try", path, path]);
        }
        for path in &self.view.masked {
            match path.is_dir() {
                true => options.add(&[&"--tmpfs", path, &"--remount-ro", path]),
                false => options.add(&[&"--ro-bind", &"/dev/null", path]),
            }
        }
        for mount in &self.resources.mounts {
            options.add(&[&"--ro-bind", &mount.source, &mount.target]);
        }
        for (path, entry) in &context.in_place {
            make_mount_point(tree, path, true)?;
            options.add(&[&"--bind-fd", &self.pass_fd(&entry.handle)?, path]);
        }
        Ok(())
    }

    fn status_field(&self, key: &str) -> Option<u64> {
        let text = read_back(self.status.as_ref()?.try_clone().ok()?).ok()?;
        let mut lines = serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>();
        lines.find_map(|line| line.ok()?.get(key)?.as_u64())
    }
}

/// Creates a mount point in the tree. Bubblewrap would create it too, but would follow any link
/// that an earlier executor has left.
fn make_mount_point(tree: &Tree, path: &Path, is_folder: bool) -> io::Result<()> {
    let made =
        if is_folder { tree.folder(path).map(drop) } else { tree.create(path, false).map(drop) };
    match made.and_then(|()| tree.resolve(path)).map_err(at(path))? {
        real if real == path => Ok(()),
        _ => Err(at(path)(io::Error::other("a link has taken the place of this mount point"))),
    }
}

impl Launcher for Host {
    fn command(&mut self, context: &TaskContext<'_>, step: &Step<'_>) -> io::Result<Command> {
        let mut options = Options::default();
        ISOLATION.iter().for_each(|word| options.add(&[word]));
        self.mount(&mut options, context)?;
        options.add(&[&"--chdir", &step.workdir.as_deref().unwrap_or(Path::new("/"))]);
        let passed_on = PASSED_ON.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let own = step.env.iter().map(|(&name, value)| (name, OsString::from(value)));
        let of_text = |(name, value): (&'static str, String)| (name, OsString::from(value));
        let defaults = self.resources.defaults(step).into_iter().map(of_text).chain(passed_on);
        // These come last, since an executor's own choice of GPUs could be another task's.
        let gpus = self.view.gpu_variables.iter().cloned().map(of_text);
        let inherited: Vec<(&str, OsString)> = defaults.chain([("HOME", "/tmp".into())]).collect();
        for (name, value) in inherited.into_iter().chain(own).chain(gpus.collect::<Vec<_>>()) {
            options.add(&[&"--setenv", &name, &value]);
        }
        let status = memory_file()?;
        options.add(&[&"--json-status-fd", &self.pass_fd(&status)?]);
        self.status = Some(status);

        // The options go through a file. On a command line the variables would be public, and in
        // bubblewrap's own environment they would affect it outside the sandbox.
        let mut file = memory_file()?;
        file.write_all(&options.0)?;
        file.rewind()?;
        let mut command = self.tool.command();
        command.env_clear().args(["--args", &self.pass_fd(file)?, "--"]).args(step.command);
        Ok(command)
    }

    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32> {
        if status != 1 || self.status_field("exit-code").is_some() {
            return Ok(status);
        }
        match error_line(stderr) {
            // An attached job's standard error goes straight to its user, so it cannot be examined.
            _ if stderr.is_empty() => Ok(127),
            fault if !fault.starts_with("bwrap: execvp") => Err(io::Error::other(fault)),
            fault if fault.ends_with("No such file or directory") => Ok(127),
            _ => Ok(126),
        }
    }

    /// Waits for the sandbox's first process, which is killed when bubblewrap ends and is the last
    /// to exit.
    fn clear(&mut self, _: &TaskContext<'_>) -> io::Result<()> {
        self.inherited_fds.clear();
        let Some(first) = self.status_field("child-pid") else { return Ok(()) };
        self.status = None;
        let is_gone = || {
            let status = fs::read_to_string(format!("/proc/{first}/stat")).unwrap_or_default();
            !status.contains("(bwrap)") || status.contains("(bwrap) Z")
        };
        match wait_until(EXIT_TIMEOUT, is_gone) {
            true => Ok(()),
            false => Err(io::Error::other("its processes do not end")),
        }
    }
}
