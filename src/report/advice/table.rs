//! The advice as a table.

use std::{fmt::Display, io, io::Write};

use super::AdviceReport;
use crate::{
    advise::{Change, KindAdvice, Sizing},
    report::{
        text,
        text::{
            Column, Width, counted, grouped, kind_label, or_blank, range, shortened, without_path,
        },
    },
    units::{Dollars, printable},
};

const LISTED_KINDS: usize = 30;
const NAMED_KINDS: usize = 3;
const LONGEST_KIND: usize = 28;
const UNKNOWN: &str = "-";

impl AdviceReport<'_> {
    pub(crate) fn write_text(&self, out: &mut impl Write, width: Width) -> io::Result<()> {
        if self.advice.kinds.is_empty() {
            return writeln!(out, "No task has run to an end, so there is nothing to advise on.");
        }
        let (listed, rest) = text::split_rows(&self.advice.kinds, LISTED_KINDS);
        write!(out, "{}", text::fitted_table(columns(listed, &self.advice.kinds), width))?;
        width.write_folded(out, |out| {
            if !rest.is_empty() {
                let cost: Dollars = rest.iter().map(|kind| kind.cost).sum();
                let kinds = counted(rest.len() as u64, "more kind");
                writeln!(out, "and {kinds}, which cost {cost}; --json and --format give them all")?;
            }
            writeln!(out)?;
            text::write_labelled(out, &self.summary())
        })
    }

    fn summary(&self) -> Vec<(&'static str, String)> {
        let (cost, advised) = (self.advice.cost(), self.advice.advised_cost());
        let share = |part: Dollars| (part.as_f64() / cost.as_f64() * 100.0).round();
        let outcome = match () {
            () if advised < cost => {
                format!(", which saves {} ({}%)", cost - advised, share(cost - advised))
            }
            () if advised > cost => format!(", which is {} more", advised - cost),
            () => String::new(),
        };
        let mut lines =
            vec![("Total", format!("{cost} as asked, and {advised} as advised{outcome}"))];
        lines.extend(self.remarks());
        let origin = self.catalog.origin();
        lines.push(("Method", self.method()));
        lines.push(("Prices", printable(&origin).into_owned()));
        lines
    }

    /// What the table's figures do not say by themselves.
    pub(crate) fn remarks(&self) -> Vec<(&'static str, String)> {
        let remark = |label, is_one: fn(&KindAdvice) -> bool, what: &str| {
            let kinds: Vec<_> = self.advice.kinds.iter().filter(|kind| is_one(kind)).collect();
            let name = |kind: &&KindAdvice| shortened(without_path(&kind.kind), LONGEST_KIND);
            let mut names: Vec<_> = kinds.iter().take(NAMED_KINDS).map(name).collect();
            let others = kinds.len() - names.len();
            names.extend((others > 0).then(|| format!("and {} more", grouped(others as u64))));
            (!kinds.is_empty()).then(|| (label, format!("{}: {what}", names.join(", "))))
        };
        let remarks = [
            remark("Killed", |it| it.killed_for_memory > 0, "a task ran out of memory"),
            remark(
                "Raised",
                |it| it.changes().contains(&Change::Raise) && it.killed_for_memory == 0,
                "a task used more than it asked for",
            ),
            remark(
                "Unchanged",
                |it| it.changes() == [Change::Unmeasured; 2],
                "no use was measured; Cromwell's metadata and very short tasks record none",
            ),
            remark(
                "Unchanged",
                |it| it.memory.change == Change::Unmeasured && it.cpus.change != Change::Unmeasured,
                "memory, of which no use was measured",
            ),
            remark(
                "Unchanged",
                |it| it.cpus.change == Change::Unmeasured && it.memory.change != Change::Unmeasured,
                "cpus, of which no use was measured",
            ),
            remark(
                "Unchanged",
                |it| it.memory.change == Change::Unknown,
                "memory, since the size at which a task was killed is not recorded",
            ),
            remark(
                "Unchanged",
                |it| it.changes().contains(&Change::Varies),
                "requests that differ by task, and cost less than one for all",
            ),
            remark(
                "Unknown",
                |it| it.cpus.asked.is_none() || it.memory.asked.is_none(),
                "a request is not recorded, so it is priced as advised; add `cpus` and `memory` \
                 to Nextflow's trace.fields, or give Snakemake --benchmark-extended",
            ),
            remark("Unpriced", |it| it.unpriced > 0, "no node type fits; `snugfit plan` says why"),
        ];
        remarks.into_iter().flatten().collect()
    }
}

fn columns(kinds: &[KindAdvice], all: &[KindAdvice]) -> Vec<Column> {
    let column =
        |heading, cell: fn(&KindAdvice) -> String| Column::right(heading, kinds.iter().map(cell));
    let cpus_used = |kind: &KindAdvice| {
        let mean = kind.mean_cpus.filter(|_| kind.cpus.measured > 0);
        or_unknown(mean.map(|mean| format!("{:.1}", mean.as_cpus())))
    };
    let name = |it: &KindAdvice| {
        shortened(kind_label(&it.kind, all.iter().map(|other| &*other.kind)), LONGEST_KIND)
    };
    vec![
        Column::left("KIND", kinds.iter().map(name)),
        column("TASKS", |kind| grouped(kind.tasks)).optional(0),
        column("COST", |kind| kind.cost.to_string()),
        column("CPUS", |kind| asked(&kind.cpus)).optional(4),
        column("USED", cpus_used).optional(1),
        column("ASK CPUS", |kind| advised(&kind.cpus)),
        column("MEMORY", |kind| asked(&kind.memory)).optional(5),
        column("PEAK", |kind| or_unknown(kind.memory.highest)).optional(2),
        column("ASK MEMORY", |kind| advised(&kind.memory)),
        column("SAVES", saving).optional(3),
    ]
}

fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

fn asked<T: Copy + Display + PartialEq>(sizing: &Sizing<T>) -> String {
    or_unknown(sizing.asked.map(|(least, most)| range(least, most)))
}

fn advised<T: Copy + Display>(sizing: &Sizing<T>) -> String {
    sizing.setting().map_or_else(|| "same".to_owned(), |amount| amount.to_string())
}

fn saving(&KindAdvice { cost, advised_cost, .. }: &KindAdvice) -> String {
    let more = (advised_cost > cost).then(|| format!("-{}", advised_cost - cost));
    more.unwrap_or_else(|| or_blank((cost > advised_cost).then(|| cost - advised_cost)))
}
