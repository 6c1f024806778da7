//! `snugfit tasks`, `why`, `logs` and `cancel`.

use std::{io, io::Write};

use anyhow::bail;
use clap::ArgGroup;
use serde_json::json;

use super::ClientOptions;
use crate::{
    cli::output,
    client::Client,
    protocol::admin::{
        Cancel, Canceled, ListedTask, Logs, MAX_PAGE_SIZE, Story, TaskPage, TaskQuery, Waiting,
    },
    report::{
        admin::{label, shown_output, write_story, write_tasks, write_waiting},
        counted,
    },
    units::excerpt,
};

/// How many tasks a table has unless more are asked for. JSON has them all.
const LISTED: u32 = 50;
/// How many tasks `why` and `logs` show for a glob.
const DETAILED: u32 = 10;

/// List a server's tasks, with the reason for each that waits or failed
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit tasks
  snugfit tasks 'align*' --state failed
  snugfit tasks --workflow rnaseq --json")]
pub(in crate::cli) struct ListArgs {
    /// Only this task, or those whose name matches this glob
    #[arg(value_name = "ID")]
    name: Option<String>,

    /// Only these: waiting, running, active, complete, failed, canceled, or TES states
    #[arg(long, value_name = "A,B")]
    state: Vec<String>,

    /// Only the tasks of this workflow
    #[arg(long)]
    workflow: Option<String>,

    /// Only the tasks that were started on this node
    #[arg(long)]
    node: Option<String>,

    /// Only those with this text in their name or workflow
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,

    /// List the newest N [default: 50; all with --json]
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    /// List them all
    #[arg(long, short, conflicts_with = "limit")]
    all: bool,

    #[command(flatten)]
    client: ClientOptions,
}

/// Tell a task's story, or group all waiting tasks by reason
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit why
  snugfit why t7
  snugfit why 'align*'")]
pub(in crate::cli) struct WhyArgs {
    /// A task's id or name, or a glob on names
    id: Option<String>,

    #[command(flatten)]
    client: ClientOptions,
}

/// Show the end of what a task has written to its standard output and error
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct LogsArgs {
    /// A task's id or name, or a glob on names
    id: String,

    #[command(flatten)]
    client: ClientOptions,
}

/// Cancel tasks, whether they wait or run
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("which").required(true)))]
#[command(after_help = "\
Examples:
  snugfit cancel t7 t8
  snugfit cancel 'align*'
  snugfit cancel --workflow rnaseq")]
pub(in crate::cli) struct CancelArgs {
    /// Tasks' ids or names, or globs on names
    #[arg(group = "which")]
    id: Vec<String>,

    /// Cancel every task of this workflow
    #[arg(long, group = "which")]
    workflow: Option<String>,

    /// Cancel every task
    #[arg(long, group = "which")]
    all: bool,

    #[command(flatten)]
    client: ClientOptions,
}

pub(super) fn list(args: ListArgs) -> anyhow::Result<()> {
    let ListArgs { name, state, workflow, node, search, limit, all, client: options } = args;
    let is_filtered =
        !state.is_empty() || [&name, &workflow, &node, &search].iter().any(|it| it.is_some());
    let state = (!state.is_empty()).then(|| state.join(","));
    let query = TaskQuery { state, workflow, name, search, node, ..TaskQuery::default() };
    let limit = limit.unwrap_or(if all || options.json { u32::MAX } else { LISTED });
    let page = newest(&options.connect()?, query, limit)?;
    options.show(&page, |out| match page.count {
        0 if is_filtered => writeln!(out, "There are no such tasks."),
        0 => writeln!(out, "There are no tasks yet."),
        _ => write_tasks(out, &page, output::width()),
    })?;
    if page.next_page_token.is_some() {
        let (shown, count) = (page.tasks.len(), counted(page.count, "task"));
        output::notice(&format!("these are the newest {shown} of {count}; --all lists them all"));
    }
    Ok(())
}

/// The newest tasks that match, from as many pages as that takes.
fn newest(client: &Client, mut query: TaskQuery, limit: u32) -> anyhow::Result<TaskPage> {
    let mut fetch = |page_token, listed: usize| {
        query.page_size = Some((limit - listed as u32).min(MAX_PAGE_SIZE));
        query.page_token = page_token;
        client.get::<TaskPage>(&["tasks"], &query)
    };
    let mut all = fetch(None, 0)?;
    while all.next_page_token.is_some() && all.tasks.len() < limit as usize {
        let page = fetch(all.next_page_token.take(), all.tasks.len())?;
        all.tasks.extend(page.tasks);
        all.next_page_token = page.next_page_token;
    }
    Ok(all)
}

/// The newest `limit` tasks that `id` stands for, of which there is at least one.
pub(super) fn find(client: &Client, id: &str, limit: u32) -> anyhow::Result<TaskPage> {
    let page =
        newest(client, TaskQuery { name: Some(id.to_owned()), ..TaskQuery::default() }, limit)?;
    if page.tasks.is_empty() {
        bail!("no task has the id or name `{}`; `snugfit tasks` lists them", excerpt(id));
    }
    Ok(page)
}

/// Shows what `route` says of each task that `id` stands for. The shape of the JSON follows from
/// `id` alone: a list for a glob, and otherwise the newest task's own.
fn show_each<T: serde::Serialize + serde::de::DeserializeOwned>(
    options: &ClientOptions,
    id: &str,
    route: &str,
    write: impl Fn(&mut dyn Write, &[T]) -> io::Result<()>,
) -> anyhow::Result<()> {
    let (client, is_glob) = (options.connect()?, id.contains(['*', '?']));
    let TaskPage { count, tasks, .. } = find(&client, id, if is_glob { DETAILED } else { 1 })?;
    let ask = |listed: &ListedTask| client.get(&["tasks", &listed.task.id, route], &());
    let answers: Vec<T> = tasks.iter().rev().map(ask).collect::<Result<_, _>>()?;
    match is_glob {
        true => options
            .show_verbatim(&json!({"count": count, "tasks": answers}), |out| write(out, &answers)),
        false => options.show_verbatim(&answers[0], |out| write(out, &answers)),
    }?;
    if count > tasks.len() as u64 {
        let shown = if is_glob {
            format!("these are the newest {DETAILED}")
        } else {
            "this is the newest".into()
        };
        let count = counted(count, "task");
        output::notice(&format!("{shown} of {count} that match; `snugfit tasks` gives their ids"));
    }
    Ok(())
}

pub(super) fn why(WhyArgs { id, client: options }: &WhyArgs) -> anyhow::Result<()> {
    let Some(id) = id else {
        let waiting: Waiting = options.connect()?.get(&["waiting"], &())?;
        return options.show(&waiting, |out| write_waiting(out, &waiting));
    };
    show_each(options, id, "why", |mut out, stories: &[Story]| {
        stories.iter().enumerate().try_for_each(|(position, story)| {
            out.write_all(if position == 0 { b"" } else { b"\n" })?;
            output::width().write_folded(&mut out, |out| write_story(out, story))
        })
    })
}

pub(super) fn logs(LogsArgs { id, client: options }: &LogsArgs) -> anyhow::Result<()> {
    show_each(options, id, "logs", |out, all: &[Logs]| {
        all.iter().try_for_each(|logs| write_logs(out, logs, all.len() > 1))
    })
}

/// Each stream goes where the task sent it. Headings and notes join its standard error.
fn write_logs(
    out: &mut dyn Write,
    Logs { task, logs }: &Logs,
    is_among_others: bool,
) -> io::Result<()> {
    let label = label(&task.id, &task.name);
    let outputs = logs.iter().map(|attempt| attempt.executors.len()).sum::<usize>();
    for attempt in logs {
        for (output, position) in attempt.executors.iter().zip(1..) {
            if is_among_others || outputs > 1 {
                let number = attempt.number;
                writeln!(io::stderr(), "==> {label}, attempt {number}, executor {position} <==")?;
            }
            out.write_all(shown_output(&output.stdout).as_bytes())?;
            out.flush()?;
            io::stderr().write_all(shown_output(&output.stderr).as_bytes())?;
        }
        attempt.notes.iter().for_each(|note| output::notice(note));
    }
    let mut executors = logs.iter().flat_map(|attempt| &attempt.executors);
    if executors.all(|output| output.stdout.is_empty() && output.stderr.is_empty()) {
        let state = <&str>::from(task.state);
        output::notice(&format!("{label} is {state} and has no output; `snugfit why` says more"));
    }
    Ok(())
}

pub(super) fn cancel(args: CancelArgs) -> anyhow::Result<()> {
    let CancelArgs { id: tasks, workflow, all, client: options } = args;
    let done: Canceled = options.connect()?.post(&["cancel"], &Cancel { tasks, workflow, all })?;
    options.show(&done, |out| match done.canceled {
        0 => writeln!(out, "Canceled nothing: no such task is waiting or running."),
        count => writeln!(out, "Canceled {}.", counted(count, "task")),
    })
}
