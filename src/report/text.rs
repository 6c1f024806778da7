//! The pieces that text reports share.

mod column;
mod width;

use std::{cmp::Reverse, io, io::Write};

use comfy_table::{Table, presets};
use indexmap::IndexMap;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::units::{Bytes, Dollars, printable};
pub(super) use column::{Column, GAP};
pub(crate) use width::Width;

/// How many tasks are named beside a reason.
const NAMED_TASKS: usize = 3;
pub(super) const LONGEST_NAME: usize = 48;
/// A name up to this long is shown whole.
const SHORT_PATH: usize = 20;
/// How many reasons are explained in full, and how many are listed at all.
const EXPLAINED_REASONS: usize = 4;
const LISTED_REASONS: usize = 12;

/// Like [`printable`], for a message that has several lines.
pub(crate) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// `text`, printable and at most `width` columns wide. Names differ at both ends, so the middle goes.
pub(super) fn shortened(text: &str, width: usize) -> String {
    fn take(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits = |character: &char| {
            let left = room.checked_sub(character.width().unwrap_or(0).max(1));
            left.inspect(|&left| room = left).is_some()
        };
        characters.take_while(fits).collect()
    }
    let text = printable(text);
    if text.width() <= width {
        return text.into_owned();
    }
    let room = width.saturating_sub(1);
    let (head, tail) = (take(text.chars(), room / 2), take(text.chars().rev(), room - room / 2));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// A long name without Nextflow's path: `NFCORE_SAREK:SAREK:ALIGN:BWA_MEM (s1)` is `BWA_MEM (s1)`.
pub(super) fn without_path(name: &str) -> &str {
    let process = name.split(' ').next().unwrap_or(name);
    // WfFormat has dots for the colons. Only capitals tell such a path from a file's name.
    let separator =
        if process.contains(char::is_lowercase) || process.contains(':') { ':' } else { '.' };
    match process.rsplit_once(separator) {
        Some((path, last))
            if process.len() > SHORT_PATH && last.starts_with(char::is_alphabetic) =>
        {
            &name[path.len() + 1..]
        }
        _ => name,
    }
}

/// A kind without its path. If another of `all` has the same last part, it keeps its path from the
/// word at which they first differ.
pub(super) fn kind_label<'a, 'b>(kind: &'a str, all: impl Iterator<Item = &'b str>) -> &'a str {
    let short = without_path(kind);
    let others = all.filter(|&it| it.ends_with(short) && it != kind && without_path(it) == short);
    let shared = |other: &str| kind.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let Some(shared) = others.map(shared).max() else { return short };
    let word = kind.as_bytes()[..shared].iter().rposition(|byte| b":._".contains(byte));
    &kind[word.map_or(0, |at| at + 1)..]
}

/// The parts of a sum, to its decimals, and rounded so that they add up to it as written.
pub(crate) fn parts_of_sum<const N: usize>(parts: [Dollars; N]) -> [String; N] {
    let total = parts.into_iter().sum::<Dollars>().to_string();
    let decimals = total.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let written_sum = |count: usize| -> f64 {
        let sum: Dollars = parts[..count].iter().copied().sum();
        format!("{:.decimals$}", sum.as_f64()).parse().unwrap_or_default()
    };
    std::array::from_fn(|part| format!("${:.decimals$}", written_sum(part + 1) - written_sum(part)))
}

/// A cell for something that may not be known.
pub(super) fn or_blank(value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `2 cpus, 4 GiB`, without what is not known.
pub(super) fn cpus_and_memory(cpus: Option<f64>, memory: Option<Bytes>) -> String {
    let cpus = cpus.map(|cpus| (cpus * 100.0).round() / 100.0);
    let noun = if cpus == Some(1.0) { "cpu" } else { "cpus" };
    match (cpus, memory) {
        (Some(cpus), Some(memory)) => format!("{cpus} {noun}, {memory}"),
        (Some(cpus), None) => format!("{cpus} {noun}"),
        (None, memory) => or_blank(memory),
    }
}

/// `12,345`.
pub(super) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 task`, `4,500 tasks`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// The first `limit` of `rows`, and the rest to sum up in a line. A single extra row is shown,
/// since it is as short as that line.
pub(super) fn split_rows<T>(rows: &[T], limit: usize) -> (&[T], &[T]) {
    rows.split_at(if rows.len() > limit + 1 { limit } else { rows.len() })
}

/// One value, or `low–high`.
pub(super) fn range<T: PartialEq + std::fmt::Display>(low: T, high: T) -> String {
    let (low, high) = (low.to_string(), high.to_string());
    match (low.split_once(' '), high.split_once(' ')) {
        _ if low == high => low,
        (Some((number, unit)), Some((_, high_unit))) if unit == high_unit => {
            format!("{number}–{high}")
        }
        _ => format!("{low}–{high}"),
    }
}

/// Tasks that share a reason: how many, and the first few names.
#[derive(Clone, Debug, Default)]
pub(super) struct Affected {
    pub count: u64,
    names: Vec<String>,
    has_more_names: bool,
}

impl Affected {
    pub(super) fn add(&mut self, name: &str, count: u64) {
        self.count = self.count.saturating_add(count);
        if self.has_more_names || self.names.iter().any(|known| known == name) {
            return;
        }
        match self.names.len() {
            NAMED_TASKS => self.has_more_names = true,
            _ => self.names.push(name.to_owned()),
        }
    }

    /// `align (1), align (2), align (3), …`
    pub(super) fn names(&self) -> String {
        let names = self.names.iter().map(|name| shortened(without_path(name), LONGEST_NAME));
        names.chain(self.has_more_names.then(|| "…".to_owned())).collect::<Vec<_>>().join(", ")
    }
}

/// Writes each reason once, the commonest first. `explain` gives a reason's full text from its
/// headline and whatever was kept with it; `verbs` say what one task does, and what several do.
pub(super) fn write_reasons<Kept>(
    out: &mut impl Write,
    mut reasons: IndexMap<String, (Kept, Affected)>,
    explain: impl Fn(&Kept) -> String,
    verbs: [&str; 2],
) -> io::Result<()> {
    reasons.sort_by_key(|_, (_, affected)| Reverse(affected.count));
    let subject = |count| format!("{} {}", counted(count, "task"), verbs[usize::from(count != 1)]);
    for (rank, (headline, (kept, affected))) in reasons.iter().take(LISTED_REASONS).enumerate() {
        writeln!(out, "\n{}: {}", subject(affected.count), affected.names())?;
        let text = if rank < EXPLAINED_REASONS { explain(kept) } else { headline.clone() };
        write_indented(out, &text)?;
    }
    if reasons.len() > LISTED_REASONS {
        let rest = reasons.values().skip(LISTED_REASONS).map(|(_, affected)| affected.count);
        let rest = subject(rest.fold(0, u64::saturating_add));
        let others = counted((reasons.len() - LISTED_REASONS) as u64, "other reason");
        writeln!(out, "\n{rest} for {others}; --json gives them all.")?;
    }
    Ok(())
}

/// Writes each line after its label, and aligns the lines.
pub(super) fn write_labelled(out: &mut impl Write, lines: &[(&str, String)]) -> io::Result<()> {
    let indent = lines.iter().map(|(label, _)| label.len() + GAP).max().unwrap_or(0);
    lines.iter().try_for_each(|(label, line)| writeln!(out, "{label:<indent$}{line}"))
}

pub(super) fn write_indented(out: &mut impl Write, text: &str) -> io::Result<()> {
    let mut lines = text.lines().map(printable);
    lines.try_for_each(|line| writeln!(out, "{}", format!("  {line}").trim_end()))
}

/// The lines of a table, each with its line end; nothing if it has no rows.
pub(super) fn table(mut columns: Vec<Column>) -> String {
    columns.retain(|column| column.width() > 0);
    let Some(rows) = columns.first().map(|column| column.cells.len()) else { return String::new() };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| column.heading));
    table.add_rows((0..rows).map(|row| columns.iter().map(move |column| &column.cells[row])));
    for (column, layout) in columns.iter().zip(table.column_iter_mut()) {
        layout.set_padding((0, GAP as u16)).set_cell_alignment(column.alignment);
    }
    table.trim_fmt() + "\n"
}

/// Like [`table`], without the optional columns that do not fit.
pub(super) fn fitted_table(mut columns: Vec<Column>, width: Width) -> String {
    let note = width.drop_columns(&mut columns, 0);
    table(columns) + &note
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_as_escapes() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn long_names_lose_their_middle() {
        assert_eq!(shortened("haplotypecaller_17", 9), "hapl…r_17");
        assert_eq!(shortened("比对比对比对", 6), "比…对");
        assert_eq!(shortened("short", 5), "short");
    }

    #[test]
    fn only_a_long_process_name_loses_its_path() {
        assert_eq!(without_path("NFCORE_SAREK:SAREK:ALIGN:BWA_MEM (chr1:a)"), "BWA_MEM (chr1:a)");
        assert_eq!(without_path("NFCORE_RNASEQ.RNASEQ.MULTIQC_7"), "MULTIQC_7");
        for whole in [
            "align:left",
            "haplotypecaller.sample_one.bam",
            "haplotypecaller_chr1:1000-2000",
            "plain",
        ] {
            assert_eq!(without_path(whole), whole);
        }
    }

    #[test]
    fn the_parts_of_a_sum_add_up_as_written() {
        let third = Dollars::new(1_004_000);
        assert_eq!((third * 3).to_string(), "$3.01");
        assert_eq!(parts_of_sum([third; 3]), ["$1.00", "$1.01", "$1.00"]);
    }

    #[test]
    fn numbers_and_ranges_read_naturally() {
        assert_eq!(counted(1_000_050, "task"), "1,000,050 tasks");
        assert_eq!(counted(1, "node"), "1 node");
        assert_eq!(range("20 GiB", "40 GiB"), "20–40 GiB");
        assert_eq!(range("20 GiB", "4 TiB"), "20 GiB–4 TiB");
    }
}
