//! `snugfit history`.

use std::{collections::BTreeSet, io::Write, path::PathBuf};

use anyhow::{Context, anyhow};

use super::ClientOptions;
use crate::{
    catalog::{Catalog, Provider},
    cli::{model, output},
    client::Client,
    model::Observation,
    protocol::admin::{Forget, Forgotten, History, Import, Imported, PastTask},
    report::{admin::write_history, counted},
    units::{excerpt, printable},
    workload::TaskDefaults,
};

/// The most bytes of JSON that are sent at once. The server's limit on a body is 1 MiB.
const BATCH_BYTES: usize = 512 << 10;

/// Show what a server has learned of each kind of task, add to it, or forget a kind
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit history
  snugfit history import last-week.txt --measured-on m6a.4xlarge
  snugfit history forget align")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show each kind's use, and what its next task would reserve. This is the default
    Show,
    /// Learn from earlier runs. A file that is imported twice counts twice
    Import {
        /// Traces or task tables, as `simulate` reads them, the oldest first
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,

        /// Where the run times were measured: a node type of any cloud, or a speed [default: a speed
        /// of 1, as AWS's m5 has]
        #[arg(long, value_name = "TYPE")]
        measured_on: Option<String>,
    },
    /// Forget all that has been learned of a kind
    Forget {
        /// Its whole name, as `snugfit history` lists it
        kind: String,
    },
}

pub(super) fn main(Args { action, client: options }: Args) -> anyhow::Result<()> {
    let client = options.connect()?;
    match action.unwrap_or(Action::Show) {
        Action::Show => {
            let history: History = client.get(&["history"], &())?;
            options.show(&history, |out| write_history(out, &history, output::width()))
        }
        Action::Import { files, measured_on } => {
            let done = import(&client, &read(&files, measured_on.as_deref())?)?;
            let (tasks, kinds) = (counted(done.tasks, "task"), counted(done.kinds, "kind"));
            options.show(&done, |out| writeln!(out, "Learned from {tasks} of {kinds}."))
        }
        Action::Forget { kind } => {
            let done: Forgotten = client.post(&["history", "forget"], &Forget { kind })?;
            options.show(&done, |out| writeln!(out, "Forgot {}.", printable(&done.forgotten)))
        }
    }
}

/// Reads and checks every file before any task is sent, so that a fault leaves no part imported.
fn read(files: &[PathBuf], measured_on: Option<&str>) -> anyhow::Result<Vec<PastTask>> {
    let speed = model::speed_of(measured_on, &[&Catalog::built_in(Provider::Aws)])?;
    let mut tasks = Vec::new();
    for file in files {
        for observation in model::earlier_run(file, &TaskDefaults::default(), speed)? {
            let task = PastTask::from(observation);
            Observation::try_from(&task).map_err(|fault| {
                anyhow!("{}: a task of the kind `{}`: {fault}", file.display(), excerpt(&task.kind))
            })?;
            tasks.push(task);
        }
    }
    Ok(tasks)
}

fn import(client: &Client, tasks: &[PastTask]) -> anyhow::Result<Imported> {
    let mut sent = 0;
    while sent < tasks.len() {
        let batch = Import { tasks: first_batch(&tasks[sent..])?.to_vec() };
        let reply = client.post::<Imported>(&["history", "import"], &batch);
        match sent {
            0 => reply?,
            _ => reply.with_context(|| format!("after {sent} of {} tasks", tasks.len()))?,
        };
        sent += batch.tasks.len();
    }
    let kinds: BTreeSet<&str> = tasks.iter().map(|task| &*task.kind).collect();
    Ok(Imported { tasks: sent as u64, kinds: kinds.len() as u64 })
}

/// The tasks up to the one that fills a batch.
fn first_batch(tasks: &[PastTask]) -> serde_json::Result<&[PastTask]> {
    let mut bytes = 0;
    for (position, task) in tasks.iter().enumerate() {
        bytes += serde_json::to_vec(task)?.len() + 1;
        if bytes >= BATCH_BYTES {
            return Ok(&tasks[..=position]);
        }
    }
    Ok(tasks)
}
