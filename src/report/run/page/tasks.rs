//! The list of tasks. The page holds them all as lines of text, and its script shows those that are
//! searched for, because a browser cannot lay out a table of 100,000 rows.

use std::array;

use maud::{Markup, html};

use super::lists::left_out;
use crate::{
    report::{
        run::{RunReport, costs::Costs, repeats, usage::Usage},
        text::{counted, or_blank, shortened},
    },
    units::{Dollars, Elapsed},
};

pub(super) const SCRIPT: &str = include_str!("tasks.js");
/// Beyond this many the page would be too large to open.
const LISTED_TASKS: usize = 250_000;
/// The rows that are there without the script, and that it adds at a time.
const SHOWN_TASKS: usize = 25;
const LONGEST_TEXT: usize = 400;
/// The first two are searched.
const HEADINGS: [&str; 10] =
    ["TASK", "KIND", "COST", "ASKED", "RESERVED", "USED", "STARTED", "TIME", "NODE", "RESULT"];
const COST: usize = 2;
const UNKNOWN: &str = "–";

type Row = [String; HEADINGS.len()];

pub(super) struct TaskList<'a> {
    report: &'a RunReport<'a>,
    costs: &'a Costs<'a>,
    /// The positions of the tasks in the summary, the dearest first.
    order: Vec<usize>,
    /// The inverse of `order`.
    rows: Vec<usize>,
}

impl<'a> TaskList<'a> {
    pub(super) fn of(report: &'a RunReport<'a>, costs: &'a Costs<'a>) -> Self {
        let order = costs.dearest_tasks();
        let mut rows = vec![0; order.len()];
        order.iter().enumerate().for_each(|(row, &position)| rows[position] = row);
        Self { report, costs, order, rows }
    }

    /// The row of the task at this position in the summary.
    pub(super) fn row_of(&self, position: usize) -> usize {
        self.rows[position]
    }

    pub(super) fn cost_of(&self, position: usize) -> Dollars {
        self.costs.tasks[position]
    }

    pub(super) fn section(&self, is_priced: bool) -> Markup {
        let rows = |count| self.order.iter().take(count).map(|&it| self.row(it, is_priced));
        let columns = || (0..HEADINGS.len()).filter(|&column| is_priced || column != COST);
        let class = |column| match column {
            0 | 1 => Some("name"),
            2..=7 => Some("number"),
            _ => None,
        };
        html! {
            section #tasks data-step=(SHOWN_TASKS) {
                div.heading {
                    h2 { @if is_priced { "Cost by task" } @else { "Tasks" } }
                    input type="search" placeholder="Find a task by name or kind" aria-label="Find a task" hidden;
                }
                p.quiet role="status" {
                    (counted(self.order.len() as u64, "task")) @if is_priced { ", the dearest first" } "."
                }
                div.scroll { table {
                    thead { tr { @for column in columns() {
                        th class=[class(column)] data-column=(column) { (HEADINGS[column]) }
                    } } }
                    tbody { @for row in rows(SHOWN_TASKS) {
                        tr { @for column in columns() { td class=[class(column)] { (row[column]) } } }
                    } }
                } }
                button type="button" hidden { "Show more" }
                noscript { p.quiet { "Finding the other tasks needs JavaScript; --json gives them all." } }
                (left_out(self.order.len(), LISTED_TASKS, "cheaper task"))
                template { (lines(rows(LISTED_TASKS))) }
            }
        }
    }

    /// No cell is empty, and none has a tab or a line end.
    fn row(&self, position: usize, is_priced: bool) -> Row {
        let task = &self.report.summary.tasks[position];
        let last = task.attempts.last();
        let [asked, reserved, used] = last.map(|it| Usage::of(it).cells()).unwrap_or_default();
        let time = last.and_then(|it| Some(Elapsed(it.ended_at?.saturating_sub(it.started_at))));
        let cells = [
            shortened(&(self.report.task_name)(task.id), LONGEST_TEXT),
            shortened(&task.kind, LONGEST_TEXT),
            or_blank(is_priced.then(|| self.cost_of(position))),
            asked,
            reserved,
            used,
            or_blank(last.map(|last| Elapsed(last.started_at))),
            or_blank(time),
            or_blank(last.map(|last| last.node)),
            repeats::result(task),
        ];
        cells.map(|cell| if cell.is_empty() { UNKNOWN.to_owned() } else { cell })
    }
}

/// A line for each row, with tabs between its cells. A cell that repeats the one above is left empty.
fn lines(rows: impl Iterator<Item = Row>) -> String {
    let (mut text, mut above): (String, Row) = (String::new(), array::from_fn(|_| String::new()));
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            text.push_str(if *cell == above[column] { "" } else { cell });
            text.push(if column + 1 == row.len() { '\n' } else { '\t' });
        }
        above = row;
    }
    text
}
