//! A live trial with no server, as a run of one command.

use std::thread;

use rustix::process::{Signal, getpid, kill_process};

use super::{
    DISK, LiveOptions, MEMORY, TIME_LIMIT,
    evidence::{CleanUp, Evidence},
};
use crate::{
    cli::{fleet::FleetOptions, output, run, run::RemoteOptions, runtime::RuntimeOptions},
    config::Assignment,
    model::TaskState,
    report::Finding,
    units::{Elapsed, Millicores},
};

pub(in crate::cli::doctor) fn in_own_run(
    options: &LiveOptions,
    runtime: RuntimeOptions,
    fleet: FleetOptions,
    remote: RemoteOptions,
    slurm_port: Option<u16>,
) -> anyhow::Result<Vec<Finding>> {
    thread::Builder::new().spawn(|| {
        thread::sleep(TIME_LIMIT);
        output::notice(&format!("giving up after {}", Elapsed(TIME_LIMIT)));
        // A run that is told to end deletes its nodes first.
        let _ = kill_process(getpid(), Signal::TERM);
    })?;
    let args = run::Args {
        file: None,
        stray: Vec::new(),
        command: options.command(),
        cpus: Some(Millicores::cpus(1)),
        memory: Some(MEMORY),
        disk: Some(DISK),
        image: Some(options.image.clone()),
        runtime,
        // The task's output then goes to standard error.
        json: true,
        html: None,
        fleet,
        remote,
    };
    let port = slurm_port.map(|port| Assignment::parse(&format!("engine.slurm.port={port}")));
    let outcome = run::remotely(&args, port.transpose()?)?;
    let (task, nodes) = (outcome.summary.tasks.first(), &outcome.summary.nodes);
    let reason = task.and_then(|it| it.reason.as_deref()).unwrap_or("it was stopped");
    let evidence = Evidence {
        node: task.and_then(|it| it.attempts.last()).map(|it| it.node.to_string()),
        outcome: match task.map(|it| it.state) {
            Some(TaskState::Complete) => Ok(options.written()),
            _ => Err(reason.to_owned()),
        },
        clean_up: if outcome.is_fleet_left { CleanUp::Unfinished } else { CleanUp::Done },
        cost: Some(nodes.iter().map(|it| it.machine_cost + it.disk_cost).sum()),
        events: outcome.events.into_iter().map(|it| (it.kind, it.message)).collect(),
    };
    Ok(evidence.findings())
}
