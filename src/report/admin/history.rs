//! `snugfit history`.

use std::{io, io::Write};

use crate::{
    protocol::admin::{History, LearnedKind},
    report::text::{Column, GAP, Width, cpus_and_memory, grouped, or_blank, shortened, table},
    units::{Bytes, Elapsed},
};

const NARROWEST_KIND: usize = 24;
/// Without a terminal a kind is shown whole up to this, so that it can be given to `forget`.
const LONGEST_KIND: usize = 400;

fn asked(&LearnedKind { cpus, memory_bytes, .. }: &LearnedKind) -> String {
    cpus_and_memory(
        Some(cpus).filter(|&it| it > 0.0),
        Some(memory_bytes).filter(|&it| it > Bytes::ZERO),
    )
}

pub(crate) fn write_history(
    out: &mut impl Write,
    history: &History,
    width: Width,
) -> io::Result<()> {
    if history.kinds.is_empty() {
        return writeln!(
            out,
            "Nothing has been learned yet. `snugfit history import FILE` learns from an earlier run."
        );
    }
    let cells = |cell: fn(&LearnedKind) -> String| history.kinds.iter().map(cell);
    let mut columns = vec![
        Column::right("TASKS", cells(|it| grouped(it.tasks))).optional(3),
        Column::right("TIME", cells(|it| Elapsed(it.run_seconds.0).to_string())).optional(1),
        Column::right("ASKED", cells(asked)),
        Column::right("USED", cells(|it| cpus_and_memory(it.cpus_used, it.memory_used_bytes))),
        Column::right("HIGHEST", cells(|it| or_blank(it.highest_memory_bytes))).optional(2),
        Column::right(
            "RESERVES",
            cells(|it| cpus_and_memory(it.reserved_cpus, it.reserved_memory_bytes)),
        )
        .optional(4),
        Column::right("RAISED TO", cells(|it| or_blank(it.raised_memory_bytes))).optional(5),
    ];
    let dropped = width.drop_columns(&mut columns, NARROWEST_KIND + GAP);
    let room = match width {
        Width::Terminal(all) => all.saturating_sub(columns.iter().map(Column::width).sum()),
        Width::Unbounded => LONGEST_KIND,
    };
    let name = |learned: &LearnedKind| shortened(&learned.kind, room.max(NARROWEST_KIND));
    columns.insert(0, Column::left("KIND", history.kinds.iter().map(name)));
    write!(out, "{}{dropped}", table(columns))?;
    if !history.sizing {
        writeln!(out, "\nTasks reserve all that they ask for, because sizing is off.")?;
    }
    Ok(())
}
