//! Slurm's client programs. Their plain formats are the same in every release, unlike their JSON.

use std::{
    env,
    ffi::OsStr,
    io,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{mpsc, mpsc::RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

use super::rows::{JobRow, NodeRow};
use crate::{
    host::tool,
    model::Attempt,
    protocol::slurm,
    task::Reservation,
    units::{Elapsed, Gpus},
};

/// All of the server's environment that a program, and so a job, gets to see.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"];

/// Slurm's own timeouts do not cover a hung `munged`, filesystem or plugin, or `sbatch`'s retries.
const LONGEST_CALL: Duration = Duration::from_mins(1);
const CANCELS_IN_A_CALL: usize = 200;
/// What `sbatch` says of a job that it will refuse until the configuration is changed.
const PERMANENT_REFUSALS: [&str; 6] = [
    "Invalid partition name",
    "Invalid account",
    "Invalid qos",
    "Invalid generic resource",
    "Requested time limit is invalid",
    "not permitted to use this partition",
];

pub(super) struct Submission<'a> {
    pub attempt: Attempt,
    pub name: &'a str,
    pub node: &'a str,
    pub partitions: &'a [String],
    /// What Slurm counts against the node.
    pub room: Reservation,
    pub gpus: Gpus,
}

/// The options of `sbatch` for a task's job, on a bought node or a fixed one.
pub(super) fn job_options(name: &str, folder: &Path, room: Reservation, gpus: Gpus) -> Vec<String> {
    let mut options = vec![
        format!("--job-name={name}"),
        format!("--cpus-per-task={}", room.cpus.get().div_ceil(1000).max(1)),
        format!("--mem={}M", room.memory.get().div_ceil(1 << 20).max(1)),
        format!("--chdir={}", folder.display()),
        format!("--output={}", slurm::ERRORS_FILE),
    ];
    options.extend(
        ["--nodes=1", "--ntasks=1", "--no-requeue", "--open-mode=append"].map(String::from),
    );
    let gpus = gpus.get().div_ceil(Gpus::whole(1).get());
    options.extend((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
    options
}

/// The commands of one cluster. By default it is the one that the environment leads to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Commands {
    conf: Option<PathBuf>,
}

impl Commands {
    pub(super) fn with_conf(conf: PathBuf) -> Self {
        Self { conf: Some(conf) }
    }

    /// Every job that the controller remembers, ended ones included.
    pub(super) fn jobs(&self) -> io::Result<Vec<JobRow>> {
        self.table("squeue", &["--states=all"], JobRow::FIELDS, JobRow::new)
    }

    /// The controller itself picks out one user's jobs, which costs it far less than listing all.
    pub(super) fn jobs_of(&self, user: u32) -> io::Result<Vec<JobRow>> {
        self.table(
            "squeue",
            &["--states=all", &format!("--user={user}")],
            JobRow::FIELDS,
            JobRow::new,
        )
    }

    /// A node appears once for each of its partitions.
    pub(super) fn nodes(&self) -> io::Result<Vec<NodeRow>> {
        self.table("sinfo", &["--Node"], NodeRow::FIELDS, NodeRow::new)
    }

    /// A line for each partition, hidden ones included.
    pub(super) fn partitions(&self) -> io::Result<String> {
        self.control(&["--all", "--oneliner", "show", "partition"])
    }

    /// Users choose names and comments, so each field ends with a mark that they cannot know.
    pub(super) fn table<Row, const N: usize>(
        &self,
        program: &str,
        options: &[&str],
        fields: [&str; N],
        row: fn([&str; N]) -> Row,
    ) -> io::Result<Vec<Row>> {
        let mark = format!("x{}", uuid::Uuid::new_v4().simple());
        let format = fields.map(|field| format!("{field}:{mark}")).join(",");
        let text = self.run(
            program,
            [&["--all", "--noheader", "--Format", &format], options].concat(),
            "",
        )?;
        let cells: Vec<&str> = text.split(&mark).map(str::trim).collect();
        Ok(cells.as_chunks().0.iter().copied().map(row).collect())
    }

    pub(super) fn submit(&self, submission: &Submission<'_>) -> io::Result<()> {
        let Submission { attempt, name, node, partitions, room, gpus } = *submission;
        let folder = slurm::attempt_folder(attempt);
        let mut options = job_options(name, &folder, room, gpus);
        options.push(format!("--nodelist={node}"));
        options.extend(
            (!partitions.is_empty()).then(|| format!("--partition={}", partitions.join(","))),
        );
        let script = format!(
            "#!/bin/sh\nexec {} {} {}\n",
            slurm::PROGRAM,
            slurm::SUBCOMMAND,
            folder.display()
        );
        self.sbatch(&options, &script)
    }

    pub(super) fn sbatch(&self, options: &[String], script: &str) -> io::Result<()> {
        self.run("sbatch", options, script).map(drop)
    }

    pub(super) fn cancel(&self, job: &str) -> io::Result<()> {
        self.run("scancel", [job], "").map(drop)
    }

    pub(super) fn cancel_all(&self, jobs: &[String]) -> io::Result<()> {
        jobs.chunks(CANCELS_IN_A_CALL).try_for_each(|some| self.run("scancel", some, "").map(drop))
    }

    pub(super) fn set_comment(&self, job: &str, comment: &str) -> io::Result<()> {
        self.control(&["update", &format!("JobId={job}"), &format!("Comment={comment}")]).map(drop)
    }

    /// `DRAIN` lets its jobs finish, and `DOWN` ends them.
    pub(super) fn set_node_state(&self, node: &str, state: &str) -> io::Result<()> {
        let (node, state) = (format!("NodeName={node}"), format!("State={state}"));
        self.control(&["update", &node, &state, "Reason=snugfit is removing it"]).map(drop)
    }

    /// Slurm deletes no node that has jobs, so such a node is set down for a later call to delete.
    pub(super) fn remove_node(&self, node: &str) -> io::Result<()> {
        let deleted = self.control(&["delete", &format!("NodeName={node}")]);
        deleted.map(drop).or_else(|_| self.set_node_state(node, "DOWN"))
    }

    pub(super) fn control(&self, arguments: &[&str]) -> io::Result<String> {
        self.run("scontrol", arguments, "")
    }

    fn run(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        input: &str,
    ) -> io::Result<String> {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let mut command = Command::new(tool::find(program)?);
        // Without `SLURM_BITSTR_LEN`, the indices of a large array are cut short.
        command.args(arguments).env_clear().envs(inherited).env("SLURM_BITSTR_LEN", "0");
        if let Some(conf) = &self.conf {
            command.env_remove("SLURM_CONF_SERVER").env("SLURM_CONF", conf);
        }
        run_within(LONGEST_CALL, program, &mut command, input)
    }
}

pub(super) fn is_permanent_refusal(error: &io::Error) -> bool {
    PERMANENT_REFUSALS.iter().any(|refusal| error.to_string().contains(refusal))
}

/// Kills the program, with all that it has started, if it takes longer than `limit`.
fn run_within(
    limit: Duration,
    program: &str,
    command: &mut Command,
    input: &str,
) -> io::Result<String> {
    let (to_timer, group) = mpsc::channel();
    // The timer is started first, so that no program runs without one.
    let timer = thread::Builder::new().spawn(move || {
        let Ok(pid) = group.recv() else { return false };
        group.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)
            && kill_process_group(pid, Signal::KILL).is_ok()
    })?;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let _ = to_timer.send(Pid::from_child(&child));
    // A program that does not read its input reports its own error.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    drop(to_timer);
    if timer.join().unwrap_or(false) {
        let message = format!("{program} did not answer within {}", Elapsed(limit));
        return Err(io::Error::new(io::ErrorKind::TimedOut, message));
    }
    tool::stdout_or_error(program, &output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_killed_with_its_children() {
        let mut hanging = Command::new("sh");
        hanging.args(["-c", "sleep 999 & wait"]);
        let error = run_within(Duration::from_millis(50), "squeue", &mut hanging, "").unwrap_err();
        assert!(error.to_string().starts_with("squeue did not answer within"), "{error}");
    }
}
