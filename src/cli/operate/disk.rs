//! `snugfit disk grow` and `snugfit disk attach`.

use std::io::Write;

use anyhow::bail;

use super::{ClientOptions, tasks};
use crate::{
    client::Client,
    protocol::admin::{Attach, Grow, Scratch, Size, Task, TaskPage, TaskQuery},
    report::{admin::label, counted},
    units::excerpt,
};

/// How many tasks a refusal names.
const NAMED: u32 = 5;

/// Give a running task more scratch
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit disk grow t7 --by 100GiB
  snugfit disk attach 'assemble*' 1TiB")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    operation: Operation,

    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Debug, clap::Subcommand)]
enum Operation {
    /// Enlarge a volume under a running task's scratch, where the cloud can
    Grow {
        /// A task's id or name, or a glob that matches one running task
        id: String,
        /// How much to add; a bare number is GiB
        #[arg(long, value_name = "SIZE", value_parser = size, allow_negative_numbers = true)]
        by: Size,
    },
    /// Attach a new volume to a running task's scratch
    Attach {
        /// A task's id or name, or a glob that matches one running task
        id: String,
        /// How much to add; a bare number is GiB
        #[arg(value_parser = size, allow_negative_numbers = true)]
        size: Size,
    },
}

fn size(text: &str) -> Result<Size, String> {
    let size = Size::Text(text.to_owned());
    size.bytes().map(|_| size)
}

pub(super) fn main(Args { operation, client: options }: Args) -> anyhow::Result<()> {
    let client = options.connect()?;
    let (Operation::Grow { id, .. } | Operation::Attach { id, .. }) = &operation;
    let Task { id, name, .. } = the_running_task(&client, id)?;
    let scratch: Scratch = match operation {
        Operation::Grow { by, .. } => {
            client.post(&["tasks", &id, "disk", "grow"], &Grow { delta: by })
        }
        Operation::Attach { size, .. } => {
            client.post(&["tasks", &id, "disk", "attach"], &Attach { size })
        }
    }?;
    let shared = if scratch.shared { ", which other tasks on its node may share" } else { "" };
    options.show(&scratch, |out| {
        writeln!(out, "{} now has {} of scratch{shared}.", label(&id, &name), scratch.scratch_bytes)
    })
}

/// Disks cost money, so a glob never stands for several.
fn the_running_task(client: &Client, id: &str) -> anyhow::Result<Task> {
    let (name, state) = (Some(id.to_owned()), Some("running".to_owned()));
    let query = TaskQuery { name, state, page_size: Some(NAMED), ..TaskQuery::default() };
    let TaskPage { count, mut tasks, .. } = client.get(&["tasks"], &query)?;
    if count > 1 {
        let labels: Vec<_> = tasks.iter().map(|it| label(&it.task.id, &it.task.name)).collect();
        let (id, count) = (excerpt(id), counted(count, "running task"));
        bail!("`{id}` matches {count}; give the id of one, such as:\n  {}", labels.join("\n  "));
    }
    let Some(listed) = tasks.pop() else {
        let Task { id, name, state, .. } = &tasks::find(client, id, 1)?.tasks[0].task;
        let (task, state) = (label(id, name), <&str>::from(state));
        bail!("{task} is {state}, and only a task that is running has a scratch to enlarge");
    };
    Ok(listed.task)
}
