//! A run as text: its nodes, its kinds, its figures, and why any task did not complete.

use std::{cmp::Reverse, collections::BTreeMap, io, io::Write, time::Duration};

use indexmap::IndexMap;

use super::{
    RunReport, Simulation,
    costs::{Costs, EmptyNodes},
    figures::{Figures, NodeUse, compared},
    kind_table, repeats,
    repeats::Repeats,
    usage,
    usage::{Amounts, Usage},
    word,
};
use crate::{
    model::{AttemptSummary, EventKind, Market, Site, TaskState},
    report::{
        text,
        text::{
            Affected, Column, LONGEST_NAME, Width, counted, grouped, or_blank, range, shortened,
            without_path,
        },
    },
    units::{Dollars, Elapsed, listed, printable},
};

/// A real run of up to this many tasks lists each of them, and each node.
const LISTED_TASKS: usize = 24;
/// The cheapest types and kinds beyond these are summed up in one line.
const LISTED_TYPES: usize = 12;
const LISTED_KINDS: usize = 12;
const NAMED_TASKS: usize = 3;
const SHORTEST_NAME: usize = 12;

/// Nodes of one type in one market, which make one row of a table.
pub(super) struct NodeRow<'a>(Vec<&'a NodeUse<'a>>);

/// The tasks in one state, by the first line of their reason, with the whole of that reason.
pub(super) type Reasons<'a> = IndexMap<String, (&'a str, Affected)>;

/// The states that need explaining, with what one task in it did, and what several did.
pub(super) const INCOMPLETE_STATES: [(TaskState, [&str; 2]); 4] = [
    (TaskState::Failed, ["failed"; 2]),
    (TaskState::Unfit, ["can never fit"; 2]),
    (TaskState::Waiting, ["was still waiting", "were still waiting"]),
    (TaskState::Canceled, ["was canceled", "were canceled"]),
];

impl<'a> NodeRow<'a> {
    /// One row for each type and market, most expensive first.
    pub(super) fn by_type(nodes: &'a [NodeUse<'a>]) -> Vec<Self> {
        let mut rows = IndexMap::<_, Vec<_>>::new();
        for used in nodes {
            rows.entry((&used.node.node_type, used.node.market)).or_default().push(used);
        }
        let mut rows: Vec<Self> = rows.into_values().map(Self).collect();
        rows.sort_by_cached_key(|row| Reverse(row.cost()));
        rows
    }

    fn cost(&self) -> Dollars {
        self.0.iter().map(|node| node.cost()).sum()
    }

    fn node_type(&self) -> String {
        let node = self.0[0].node;
        let name = shortened(&node.node_type, LONGEST_NAME);
        if node.market == Market::Spot { format!("{name} spot") } else { name }
    }

    fn range_of<T: Ord + Default + std::fmt::Display>(&self, of: fn(&NodeUse<'a>) -> T) -> String {
        let values = || self.0.iter().map(|node| of(node));
        range(values().min().unwrap_or_default(), values().max().unwrap_or_default())
    }

    fn life(&self) -> Duration {
        self.0.iter().map(|node| node.life()).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// The columns of a table with one line for each of `rows`.
    pub(super) fn columns(rows: &[Self], is_priced: bool) -> Vec<Column> {
        let cells = |cell: fn(&Self) -> String| rows.iter().map(cell);
        let tasks = |row: &Self| grouped(row.0.iter().map(|node| node.spans.len() as u64).sum());
        let mut columns = vec![
            Column::right("NODES", cells(|row| grouped(row.0.len() as u64))),
            Column::left("TYPE", cells(Self::node_type)),
            Column::right("CPUS", cells(|row| row.range_of(|used| used.node.usable.cpus)))
                .optional(3),
            Column::right("MEMORY", cells(|row| row.range_of(|used| used.node.usable.memory)))
                .optional(1),
            Column::right("SCRATCH", cells(|row| row.range_of(NodeUse::scratch))).optional(2),
            Column::right("TASKS", cells(tasks)),
            Column::right("TIME", cells(|row| Elapsed(row.life()).to_string())),
        ];
        columns
            .extend(is_priced.then(|| Column::right("COST", cells(|row| row.cost().to_string()))));
        columns
    }
}

impl RunReport<'_> {
    pub(crate) fn write_text(&self, out: &mut impl Write, width: Width) -> io::Result<()> {
        width.write_folded(out, |out| self.write_run(out, width))
    }

    fn write_run(&self, out: &mut impl Write, width: Width) -> io::Result<()> {
        let figures = Figures::of(self.summary, self.catalog);
        let is_small = self.simulation.is_none() && self.summary.tasks.len() <= LISTED_TASKS;
        let (costs, bill) = (Costs::of(&self.summary.tasks, &figures.nodes), figures.bill.total());
        let has_nodes = !figures.nodes.is_empty();
        let mut attempts = self.summary.tasks.iter().flat_map(|task| &task.attempts);
        let used_cluster = attempts.any(|attempt| attempt.node == Site::Cluster);
        if has_nodes || (used_cluster && is_small) {
            if is_small {
                if has_nodes {
                    writeln!(out, "{}", each_node(&figures, width))?;
                }
                writeln!(out, "{}", self.each_task(&costs, bill > Dollars::ZERO, width))?;
            } else {
                write_types(out, &figures, width)?;
            }
            if !is_small || (bill > Dollars::ZERO && costs.kinds.len() > 1) {
                write_kinds(out, &costs, bill, width)?;
            }
        }
        let (outcome, took) = (figures.outcome(), Elapsed(figures.makespan));
        match figures.nodes.len() as u64 {
            0 if used_cluster => writeln!(out, "{outcome}, in {took} on the cluster."),
            nodes if used_cluster => {
                writeln!(out, "{outcome}, in {took} on the cluster and {}.", counted(nodes, "node"))
            }
            0 => writeln!(out, "{outcome}; no node was launched."),
            nodes => writeln!(out, "{outcome}, in {took} on {}.", counted(nodes, "node")),
        }?;
        text::write_labelled(out, &self.lines(&figures, &costs, is_small))?;
        for (state, verbs) in INCOMPLETE_STATES {
            text::write_reasons(out, self.reasons(state), |&reason| reason.to_owned(), verbs)?;
        }
        Ok(())
    }

    fn lines(
        &self,
        figures: &Figures<'_>,
        costs: &Costs<'_>,
        is_small: bool,
    ) -> Vec<(&'static str, String)> {
        let Figures { bill, waits, .. } = figures;
        let mut lines = Vec::new();
        if bill.total() > Dollars::ZERO {
            let [compute, disk, idle] = bill.parts();
            let total = bill.total();
            lines
                .push(("Bill", format!("{total} = compute {compute} + disk {disk} + idle {idle}")));
            if let Some(Simulation { node_per_task, fixed_disk, .. }) = self.simulation {
                let change = compared(total, node_per_task);
                lines.push((
                    "",
                    format!("a node per task would cost {node_per_task}; this is {change}"),
                ));
                lines.extend(fixed_disk.map(|fixed| {
                    let (size, cost) = (fixed.size, fixed.disk_cost);
                    let change = compared(bill.disk, cost);
                    ("", format!("a fixed disk of {size} on each node would cost {cost}; this disk is {change}"))
                }));
            }
            lines.extend(empty_nodes(costs.empty_nodes).map(|line| ("", line)));
            if !is_small {
                lines.extend(self.dearest_tasks(costs).map(|line| ("Tasks", line)));
            }
            lines.push(("Catalog", printable(&self.catalog.origin()).into_owned()));
        }
        if let Some(waits) = waits.filter(|_| !is_small) {
            let [median, p95, longest] = [waits.median, waits.p95, waits.longest].map(Elapsed);
            lines.push((
                "Waits",
                format!("median {median}, 95th percentile {p95}, longest {longest}"),
            ));
        }
        if waits.is_some()
            && !figures.nodes.is_empty()
            && (!is_small || bill.total() > Dollars::ZERO)
        {
            let Usage { cpus, memory } = Usage::of_fleet(&figures.nodes);
            lines.push(("Utilisation", format!("of the nodes' cpus, {}", utilisation(cpus))));
            lines.push(("", format!("of their memory, {}", utilisation(memory))));
        }
        lines.extend(Repeats::of(&self.summary.tasks).describe().map(|line| ("Run again", line)));
        lines.extend(self.event_counts(adds_information).map(|events| ("Events", events)));
        lines.extend(self.simulation.iter().flat_map(|it| it.lines(figures.run_time())));
        lines
    }

    fn dearest_tasks(&self, costs: &Costs<'_>) -> Option<String> {
        let (tasks, mut order) = (&self.summary.tasks, costs.dearest_tasks());
        order.retain(|&position| !tasks[position].attempts.is_empty());
        let median = costs.tasks[*order.get(order.len() / 2)?];
        let named = order.iter().take(NAMED_TASKS).map(|&position| {
            let name = (self.task_name)(tasks[position].id);
            format!("{} {}", shortened(without_path(&name), LONGEST_NAME), costs.tasks[position])
        });
        Some(format!("median {median}; dearest {}", listed(named, "and")))
    }

    /// `3 disk-grown, 1 task-held`, if there are any events of the `wanted` kinds.
    pub(super) fn event_counts(&self, wanted: fn(EventKind) -> bool) -> Option<String> {
        let mut counts = BTreeMap::<_, u64>::new();
        for event in self.events.iter().filter(|event| wanted(event.kind)) {
            *counts.entry(event.kind).or_default() += 1;
        }
        let counts =
            counts.iter().map(|(kind, &count)| format!("{} {}", grouped(count), word(kind)));
        Some(counts.collect::<Vec<_>>().join(", ")).filter(|counts| !counts.is_empty())
    }

    pub(super) fn reasons(&self, state: TaskState) -> Reasons<'_> {
        let mut reasons = Reasons::new();
        for task in self.summary.tasks.iter().filter(|task| task.state == state) {
            let reason = task.reason.as_deref().unwrap_or_default();
            let headline = reason.lines().next().unwrap_or_default().to_owned();
            let (_, affected) = reasons.entry(headline).or_insert((reason, Affected::default()));
            affected.add(&(self.task_name)(task.id), 1);
        }
        reasons
    }

    fn each_task(&self, costs: &Costs<'_>, is_priced: bool, width: Width) -> String {
        let tasks = &self.summary.tasks;
        let of_last = |cell: fn(&AttemptSummary) -> Option<String>| {
            tasks.iter().map(move |task| task.attempts.last().and_then(cell).unwrap_or_default())
        };
        let time = |last: &AttemptSummary| {
            Some(Elapsed(last.ended_at?.saturating_sub(last.started_at)).to_string())
        };
        let scratch = |last: &AttemptSummary| match last.peak_scratch {
            Some(peak) => Some(format!("{peak} of {}", last.request.disk)),
            None => Some(last.request.disk.to_string()),
        };
        let usages: Vec<_> = tasks.iter().map(|task| task.attempts.last().map(Usage::of)).collect();
        let [asked, reserved, used] = usage::columns(&usages);
        let mut columns = vec![
            Column::left("NODE", of_last(|last| Some(last.node.to_string()))).optional(3),
            asked.optional(2),
            reserved.optional(1),
            used.optional(4),
            Column::right("SCRATCH", of_last(scratch)).optional(5),
            Column::right("TIME", of_last(time)),
            Column::right("COST", costs.tasks.iter().map(|it| or_blank(is_priced.then_some(it)))),
            Column::left("RESULT", tasks.iter().map(repeats::result)),
        ];
        let dropped = width.drop_columns(&mut columns, SHORTEST_NAME + text::GAP);
        let room = width.columns().saturating_sub(columns.iter().map(Column::width).sum());
        let room = room.clamp(SHORTEST_NAME, LONGEST_NAME);
        let names =
            tasks.iter().map(|task| shortened(without_path(&(self.task_name)(task.id)), room));
        columns.insert(0, Column::left("TASK", names));
        text::table(columns) + &dropped
    }
}

/// `41% used, 55% reserved, 120% asked for`.
fn utilisation(shares: Amounts) -> String {
    let parts = shares.percentages().into_iter().map(|(share, word)| format!("{share} {word}"));
    let unknown = if shares.used.is_none() { "; use is not known" } else { "" };
    parts.collect::<Vec<_>>().join(", ") + unknown
}

pub(super) fn empty_nodes(EmptyNodes { count, cost }: EmptyNodes) -> Option<String> {
    let nodes = counted(count, "node");
    (count > 0).then(|| format!("{cost} went on {nodes} that ran no task, and all tasks share it"))
}

/// Whether such events tell something that the tables and the reasons do not.
fn adds_information(kind: EventKind) -> bool {
    use EventKind::{TaskFailed, TaskUnfit, TaskWaiting};
    !kind.is_routine() && !matches!(kind, TaskWaiting | TaskUnfit | TaskFailed)
}

fn each_node(figures: &Figures<'_>, width: Width) -> String {
    let rows: Vec<NodeRow<'_>> = figures.nodes.iter().map(|node| NodeRow(vec![node])).collect();
    let mut columns = NodeRow::columns(&rows, figures.bill.total() > Dollars::ZERO);
    columns[0] = Column::left("NODE", figures.nodes.iter().map(|used| used.node.id.to_string()));
    text::fitted_table(columns, width)
}

fn write_types(out: &mut impl Write, figures: &Figures<'_>, width: Width) -> io::Result<()> {
    let rows = NodeRow::by_type(&figures.nodes);
    let (shown, rest) = text::split_rows(&rows, LISTED_TYPES);
    let columns = NodeRow::columns(shown, figures.bill.total() > Dollars::ZERO);
    write!(out, "{}", text::fitted_table(columns, width))?;
    if !rest.is_empty() {
        let nodes = counted(rest.iter().map(|row| row.0.len() as u64).sum(), "more node");
        let cost: Dollars = rest.iter().map(NodeRow::cost).sum();
        writeln!(out, "and {nodes} of {}, for {cost}", counted(rest.len() as u64, "type"))?;
    }
    writeln!(out)
}

fn write_kinds(
    out: &mut impl Write,
    costs: &Costs<'_>,
    bill: Dollars,
    width: Width,
) -> io::Result<()> {
    let kinds: Vec<_> = costs.kinds.values().collect();
    let (shown, rest) = text::split_rows(&kinds, LISTED_KINDS);
    write!(out, "{}", text::fitted_table(kind_table::columns(costs, shown.len(), bill), width))?;
    if !rest.is_empty() {
        let tasks = counted(rest.iter().map(|kind| kind.tasks).sum(), "more task");
        let cost: Dollars = rest.iter().map(|kind| kind.cost).sum();
        let cost = or_blank((bill > Dollars::ZERO).then(|| format!(", for {cost}")));
        writeln!(out, "and {tasks} of {}{cost}", counted(rest.len() as u64, "kind"))?;
    }
    writeln!(out)
}
