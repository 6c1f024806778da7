//! A Slurm node's own part: declaring its size, lodging TES tasks, and showing jobs to the daemon.

mod declaration;
mod lodging;
mod steps;

pub(crate) use lodging::run_slurm_task;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Once},
    thread,
    time::Duration,
};

use self::lodging::Lodging;
use crate::{
    agent::mount_point,
    host::{Locked, at, file::read_json, machine, unless_gone, write_whole},
    model::Attempt,
    protocol::{
        Agent, AgentError, RunningTask, slurm,
        slurm::{NodeDeclaration, SlurmCommand, SlurmTaskStatus},
    },
};

/// For an agent that restarts.
const ENLISTMENT: &str = "slurm.json";
/// How long a new job can go unwatched.
const ROUND: Duration = Duration::from_millis(100);

pub(super) struct SlurmNode {
    agent: Arc<dyn Agent>,
    state: PathBuf,
    /// Where scratch is mounted.
    mounts: PathBuf,
    watching: Once,
    /// What the daemon has been told of.
    tasks: Mutex<BTreeMap<Attempt, RunningTask>>,
}

impl SlurmNode {
    /// It does nothing until its node is enlisted.
    pub(super) fn start(agent: Arc<dyn Agent>, state: &Path, mounts: PathBuf) -> Arc<Self> {
        let (state, watching, tasks) = (state.to_owned(), Once::new(), Mutex::default());
        let slurm_node = Arc::new(Self { agent, state, mounts, watching, tasks });
        if let Some(declared) = read_json(&slurm_node.state.join(ENLISTMENT)) {
            slurm_node.watch(declared);
        }
        slurm_node
    }

    pub(super) fn carry_out(
        self: &Arc<Self>,
        command: SlurmCommand,
    ) -> Result<Option<SlurmTaskStatus>, AgentError> {
        let attempt = match command {
            SlurmCommand::Declare(declared) => return Ok(self.enlist(declared).map(|()| None)?),
            SlurmCommand::Prepare { attempt, scratch, user, job } => {
                let mount = scratch.map(|id| (id, mount_point(&self.mounts, id)));
                Lodging::make(attempt, mount, user, &job)?;
                attempt
            }
            SlurmCommand::Status(attempt) => attempt,
            SlurmCommand::Finish(attempt) => {
                let mut tasks = self.tasks.locked();
                if let Some(lodging) = Lodging::of(attempt).filter(|it| it.final_usage().is_none())
                {
                    tasks.remove(&attempt);
                    lodging.keep_usage(&self.agent.leave(attempt)?)?;
                }
                drop(tasks);
                Lodging::of(attempt).as_ref().map(Lodging::clear_scratch).transpose()?;
                attempt
            }
            SlurmCommand::Discard(attempt) => return Ok(lodging::discard(attempt).map(|()| None)?),
        };
        let usage_now = || self.agent.usage(attempt).unwrap_or_default();
        Ok(Lodging::of(attempt).map(|lodging| lodging.task_status(usage_now)))
    }

    fn enlist(self: &Arc<Self>, declared: NodeDeclaration) -> io::Result<()> {
        let tmp = Path::new(slurm::TMP);
        if !tmp.exists() {
            unless_gone(fs::remove_file(tmp))?;
            match declared.scratch {
                Some(id) => symlink(mount_point(&self.mounts, id), tmp),
                None => fs::create_dir(tmp),
            }
            .map_err(at(tmp))?;
        }
        write_program(slurm::HOOK, include_str!("hook.sh"))?;
        write_program(slurm::SLURMD, &declaration::starter(&declared, &machine()?)?)?;
        write_whole(&self.state.join(ENLISTMENT), &serde_json::to_vec(&declared)?)?;
        self.watch(declared);
        Ok(())
    }

    fn watch(self: &Arc<Self>, declared: NodeDeclaration) {
        let slurm_node = Arc::clone(self);
        self.watching.call_once(|| {
            thread::spawn(move || {
                loop {
                    slurm_node.follow_steps(&declared);
                    thread::sleep(ROUND);
                }
            });
        });
    }

    /// Has the daemon watch over every step that Slurm runs here. What fails is tried again.
    fn follow_steps(&self, declared: &NodeDeclaration) {
        let mut tasks = self.tasks.locked();
        let present = steps::tasks(declared, &steps::running(), &Lodging::claims());
        // A TES task leaves when it is concluded, with what was seen of it.
        tasks.retain(|&attempt, _| {
            let has_gone =
                steps::is_direct(attempt) && present.iter().all(|it| it.attempt != attempt);
            !(has_gone && self.agent.leave(attempt).is_ok())
        });
        for task in present {
            if !tasks.contains_key(&task.attempt) && self.agent.enter(task.clone()).is_ok() {
                tasks.insert(task.attempt, task);
            }
        }
    }
}

/// The node's name in Slurm, once it has one.
pub(super) fn node_name(state: &Path) -> Option<String> {
    read_json(&state.join(ENLISTMENT)).map(|declared: NodeDeclaration| declared.name)
}

fn write_program(file: &str, text: &str) -> io::Result<()> {
    // Slurm may be running the one that is there, which is the same.
    if Path::new(file).exists() {
        return Ok(());
    }
    let (file, draft) = (Path::new(file), Path::new(file).with_extension("new"));
    fs::write(&draft, text)
        .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, file))
        .map_err(at(file))
}
