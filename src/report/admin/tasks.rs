//! `snugfit tasks`, `why` and `logs`.

use std::{io, io::Write};

use crate::{
    protocol::admin::{Story, Task, TaskPage, Waiting},
    report::text::{
        Column, GAP, LONGEST_NAME, Width, counted, shortened, split_rows, table, without_path,
        write_indented,
    },
    units::{Elapsed, printable},
};

/// A UUID, as Cromwell names workflows, is shown whole so that it can be given to `--workflow`.
const LONGEST_WORKFLOW: usize = 36;
/// A name is not cut shorter than this, however narrow the terminal.
const NARROWEST: usize = 16;
/// A reason cut shorter than this says little, so other columns are dropped first.
const USEFUL_REASON: usize = 24;
const LISTED_REASONS: usize = 12;

/// `t7-k3j9x2 align (7)`.
pub(crate) fn label(id: &str, name: &str) -> String {
    let label = format!("{} {}", printable(id), shortened(without_path(name), LONGEST_NAME));
    label.trim_end().to_owned()
}

pub(crate) fn write_tasks(out: &mut impl Write, page: &TaskPage, width: Width) -> io::Result<()> {
    let tasks = || page.tasks.iter().rev().map(|listed| &listed.task);
    let text = |text: &Option<String>, width| shortened(text.as_deref().unwrap_or_default(), width);
    let ran = |task: &Task| {
        let until = task.ended_at.unwrap_or(page.now);
        task.started_at.map(|start| Elapsed(until.since(start)).to_string()).unwrap_or_default()
    };
    let gpus = |task: &Task| Some(task.request.gpus).filter(|&gpus| gpus > 0.0);
    let mut columns = vec![
        Column::left("ID", tasks().map(|task| printable(&task.id).into_owned())),
        Column::left("WORKFLOW", tasks().map(|task| text(&task.workflow, LONGEST_WORKFLOW)))
            .optional(1),
        Column::left("STATE", tasks().map(|task| <&str>::from(task.state).to_owned())),
        Column::right("CPUS", tasks().map(|task| task.request.cpus.to_string())).optional(4),
        Column::right("MEMORY", tasks().map(|task| task.request.memory_bytes.to_string()))
            .optional(5),
        Column::right("DISK", tasks().map(|task| task.request.disk_bytes.to_string())).optional(3),
        Column::right(
            "GPUS",
            tasks().map(|it| gpus(it).map(|n| n.to_string()).unwrap_or_default()),
        )
        .optional(2),
        Column::left("NODE", tasks().map(|task| text(&task.node, LONGEST_NAME))).optional(7),
        Column::right(
            "AGE",
            tasks().map(|it| Elapsed(page.now.since(it.submitted_at)).to_string()),
        )
        .optional(8),
        Column::right("RAN", tasks().map(ran)).optional(6),
    ];
    let has_reasons = tasks().any(|task| task.reason.is_some());
    let kept_for_reason = if has_reasons { USEFUL_REASON + GAP } else { 0 };
    let dropped = width.drop_columns(&mut columns, NARROWEST + GAP + kept_for_reason);
    let room = |columns: &[Column]| {
        width.columns().saturating_sub(columns.iter().map(Column::width).sum())
    };
    let for_name = room(&columns).saturating_sub(kept_for_reason);
    let name =
        |task: &Task| shortened(without_path(&task.name), for_name.clamp(NARROWEST, LONGEST_NAME));
    columns.insert(1, Column::left("NAME", tasks().map(name)));
    let for_reason = match width {
        Width::Terminal(_) => room(&columns).max("REASON".len()),
        Width::Unbounded => room(&columns).max(USEFUL_REASON),
    };
    let reason = |task: &Task| beginning(task.reason.as_deref().unwrap_or_default(), for_reason);
    columns.push(Column::left("REASON", tasks().map(reason)));
    write!(out, "{}{dropped}", table(columns))
}

/// A reason starts with what is wrong and ends with the cure, which `snugfit why` has room for.
fn beginning(reason: &str, width: usize) -> String {
    let reason = printable(reason);
    match reason.chars().count() > width {
        true => reason.chars().take(width - 1).chain(['…']).collect(),
        false => reason.into_owned(),
    }
}

pub(crate) fn write_story(out: &mut impl Write, story: &Story) -> io::Result<()> {
    let Task { id, name, state, .. } = &story.task;
    writeln!(out, "{}: {}", label(id, name), <&str>::from(state))?;
    write_indented(out, &story.lines.join("\n"))
}

pub(crate) fn write_waiting(out: &mut impl Write, waiting: &Waiting) -> io::Result<()> {
    if waiting.waiting.is_empty() {
        return writeln!(out, "No task is waiting.");
    }
    let (listed, rest) = split_rows(&waiting.waiting, LISTED_REASONS);
    for (rank, group) in listed.iter().enumerate() {
        let (gap, age) =
            (if rank == 0 { "" } else { "\n" }, Elapsed(waiting.now.since(group.since)));
        let verb = if group.count == 1 { "has waited for" } else { "have waited for up to" };
        writeln!(out, "{gap}{} {verb} {age}:", counted(group.count, "task"))?;
        write_indented(out, &group.reason)?;
        let labels: Vec<_> = group.tasks.iter().map(|task| label(&task.id, &task.name)).collect();
        let more = if group.count > labels.len() as u64 { ", …" } else { "" };
        writeln!(out, "  ({}{more})", labels.join(", "))?;
    }
    if !rest.is_empty() {
        let tasks = counted(rest.iter().map(|group| group.count).sum(), "task");
        let reasons = counted(rest.len() as u64, "other reason");
        writeln!(out, "\n{tasks} wait for {reasons}; --json gives them all.")?;
    }
    Ok(())
}

/// What a task wrote, with its lines and tabs, and escapes for all else that a terminal acts on.
pub(crate) fn shown_output(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
    text.lines().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_keeps_its_layout_and_loses_its_escapes() {
        assert_eq!(shown_output("a\tb\r\n\n\x1b[2Jc\rd"), "a\tb\n\n\\u{1b}[2Jc\\rd\n");
    }
}
