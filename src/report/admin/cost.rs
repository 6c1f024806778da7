//! `snugfit cost`.

use std::{io, io::Write};

use crate::{
    protocol::admin::{Cost, CostRow, Spend},
    report::text::{Column, GAP, LONGEST_NAME, Width, grouped, shortened, table},
    units::{Dollars, Elapsed, printable},
};

/// From this total up, cents are precise enough.
const CENTS_FROM: Dollars = Dollars::new(10_000_000);
const NO_TASK: &str = "(nodes that ran no task)";

pub(crate) fn write_cost(out: &mut impl Write, cost: &Cost, width: Width) -> io::Result<()> {
    let period = cost.since.map_or("so far".to_owned(), |since| {
        format!("in the last {}", Elapsed(cost.until.since(since)))
    });
    if cost.free {
        return writeln!(out, "Nothing was spent {period}: this machine is free.");
    }
    if cost.rows.is_empty() {
        return writeln!(out, "Nothing was spent {period}.");
    }
    let decimals = if cost.spend.total.0 < CENTS_FROM { 4 } else { 2 };
    let figures = rounded(cost.rows.iter().map(|row| row.spend), 10_u64.pow(6 - decimals));
    let money = |heading, part: fn(&Spend) -> Dollars| {
        let cell = |it| format!("${:.*}", decimals as usize, part(it).as_f64());
        Column::right(heading, figures.iter().map(cell))
    };
    let heading = match cost.by.as_str() {
        "workflow" => "WORKFLOW",
        "kind" => "KIND",
        _ => "TAG",
    };
    let tasks = cost.rows.iter().map(|row| row.tasks);
    let mut columns = vec![
        Column::right("TASKS", tasks.clone().chain([tasks.sum()]).map(grouped)).optional(1),
        money("COMPUTE", |spend| spend.compute.0),
        money("DISK", |spend| spend.disk.0),
        money("IDLE", |spend| spend.idle.0),
        money("TOTAL", |spend| spend.total.0),
    ];
    let dropped = width.drop_columns(&mut columns, NO_TASK.len() + GAP);
    let room = width.columns().saturating_sub(columns.iter().map(Column::width).sum());
    let name = |row: &CostRow| match (&row.name, row.tasks) {
        (Some(name), _) if !name.is_empty() => {
            shortened(name, room.clamp(NO_TASK.len(), LONGEST_NAME))
        }
        (None, 0) => NO_TASK.to_owned(),
        _ => format!("(no {})", printable(&cost.by)),
    };
    let names = cost.rows.iter().map(name).chain([format!("Total {period}")]);
    columns.insert(0, Column::left(heading, names));
    write!(out, "{}{dropped}", table(columns))
}

/// The rows and then their sum, in whole `step`s of micro-dollars. The running sum is rounded, one
/// column after another, so that the table adds up both ways and its total is the true one.
fn rounded(rows: impl Iterator<Item = Spend>, step: u64) -> Vec<Spend> {
    let round = |sum: Dollars| Dollars::new(sum.get().saturating_add(step / 2) / step * step);
    let mut cells: Vec<[Dollars; 3]> = rows.map(Spend::parts).collect();
    let mut sum = Dollars::ZERO;
    for column in 0..3 {
        for row in &mut cells {
            let before = round(sum);
            sum += row[column];
            row[column] = round(sum) - before;
        }
    }
    let rows = cells.iter().map(|&[compute, disk, idle]| Spend::new(compute, disk, idle));
    rows.clone().chain([rows.sum()]).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::admin::Seconds;

    #[test]
    fn the_table_adds_up_as_written() {
        let row = |name: Option<&str>, tasks| CostRow {
            name: name.map(From::from),
            tasks,
            spend: Spend::new(Dollars::new(4_004_000), Dollars::new(4_000), Dollars::ZERO),
        };
        let rows = vec![row(Some("a\x1b"), 1200), row(None, 1), row(None, 0)];
        let spend = rows.iter().map(|row| row.spend).sum();
        let (since, until) = (Some(Seconds::default()), Seconds(Duration::from_secs(7200)));
        let cost =
            Cost { by: "workflow".into(), since, until, free: false, dry_run: false, spend, rows };
        let mut text = Vec::new();
        write_cost(&mut text, &cost, Width::Unbounded).unwrap();
        assert_eq!(
            String::from_utf8(text).unwrap().lines().collect::<Vec<_>>(),
            [
                r"WORKFLOW                  TASKS  COMPUTE   DISK   IDLE   TOTAL",
                r"a\u{1b}                   1,200    $4.00  $0.01  $0.00   $4.01",
                r"(no workflow)                 1    $4.01  $0.00  $0.00   $4.01",
                r"(nodes that ran no task)      0    $4.00  $0.00  $0.00   $4.00",
                r"Total in the last 2h      1,201   $12.01  $0.01  $0.00  $12.02",
            ]
        );
    }
}
