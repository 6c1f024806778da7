//! Fitting text to a terminal.

use std::{cmp::Reverse, io, io::Write};

use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::column::{Column, GAP};

/// The width that names are shortened to fit where there is no terminal.
const DEFAULT_COLUMNS: usize = 120;
/// Text is not wrapped in a column narrower than this.
const NARROWEST_TEXT: usize = 20;
const BULLET: &str = "- ";

/// Where text is going.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Width {
    Terminal(usize),
    /// A file or a pipe, whose reader wants every column, and each sentence on one line.
    Unbounded,
}

impl Width {
    pub(in crate::report) fn columns(self) -> usize {
        match self {
            Self::Terminal(columns) => columns,
            Self::Unbounded => DEFAULT_COLUMNS,
        }
    }

    /// Drops optional columns until the rest leave `reserved` free, and returns a line that says so.
    pub(in crate::report) fn drop_columns(
        self,
        columns: &mut Vec<Column>,
        reserved: usize,
    ) -> String {
        let Self::Terminal(width) = self else { return String::new() };
        let mut by_worth: Vec<&Column> = columns.iter().collect();
        by_worth.sort_by_key(|column| Reverse(column.drop_rank.unwrap_or(u8::MAX)));
        let (mut taken, mut dropped) = (reserved, Vec::new());
        for column in by_worth.into_iter().filter(|column| column.width() > 0) {
            if column.drop_rank.is_some() && taken + column.width() > width + GAP {
                dropped.push(column.heading);
            } else {
                taken += column.width();
            }
        }
        columns.retain(|column| !dropped.contains(&column.heading));
        if dropped.is_empty() {
            String::new()
        } else {
            format!("(no room for {})\n", dropped.join(", "))
        }
    }

    /// Passes on what `write` writes, [folded](Self::fold).
    pub(crate) fn write_folded(
        self,
        out: &mut impl Write,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut text = Vec::new();
        write(&mut text)?;
        out.write_all(self.fold(&String::from_utf8_lossy(&text)).as_bytes())
    }

    /// `text` with its long lines broken between words.
    pub(crate) fn fold(self, text: &str) -> String {
        let Self::Terminal(width) = self else { return text.to_owned() };
        let paragraph = |paragraph: &str| {
            let lines: Vec<&str> = paragraph.split('\n').collect();
            let is_too_wide = lines.iter().any(|line| line.width() > width);
            let records = is_too_wide.then(|| as_records(&lines, width)).flatten();
            let folded = || lines.iter().map(|line| fold_line(line, width)).collect();
            records.unwrap_or_else(folded).join("\n")
        };
        let (body, line_ends) = text.split_at(text.trim_end_matches('\n').len());
        body.split("\n\n").map(paragraph).collect::<Vec<_>>().join("\n\n") + line_ends
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn cells(line: &str) -> Vec<&str> {
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

/// What follows a label, a bullet or the last gap of a row stays in its column.
fn fold_line(line: &str, width: usize) -> String {
    if line.width() <= width {
        return line.to_owned();
    }
    let indent = indent_of(line);
    let margin = indent + if line[indent..].starts_with(BULLET) { BULLET.len() } else { 0 };
    let last_cell = line.rfind("  ").map_or(0, |gap| gap + GAP).max(margin);
    let has_room = line[..last_cell].width() + NARROWEST_TEXT <= width;
    let (head, text) = line.split_at(if has_room { last_cell } else { margin });
    let hanging = " ".repeat(head.width());
    let options = Options::new(width).initial_indent(head).subsequent_indent(&hanging);
    // Words are never broken, because users copy options and paths.
    textwrap::fill(text, options.break_words(false).word_splitter(WordSplitter::NoHyphenation))
}

/// A table with labelled rows and an empty corner, as explanations have, with a line for each row.
/// A server sends an explanation as text, so its cells are found by the gaps between them.
fn as_records(lines: &[&str], width: usize) -> Option<Vec<String>> {
    let (header, rows) = lines.split_first()?;
    let (headings, indent) = (cells(header), indent_of(rows.first()?));
    if indent == 0 || indent >= indent_of(header) || lines.iter().any(|it| cells(it).len() < 3) {
        return None;
    }
    let record = |row: &&str| {
        let cells = cells(row);
        let mut lines = vec![format!("{:indent$}{}:", "", cells[0])];
        for (heading, cell) in headings.iter().zip(&cells[1..]) {
            let field = format!(" {heading} {cell},");
            match lines.last_mut().filter(|line| line.width() + field.width() <= width) {
                Some(line) => *line += &field,
                None => lines.push(format!("{:indent$} {field}", "")),
            }
        }
        lines.join("\n").trim_end_matches(',').to_owned()
    };
    Some(rows.iter().map(record).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folded_text_stays_under_its_label_or_bullet() {
        let text =
            "Bill  one two three four five six seven\n  - pass a longer --node-storage now\n";
        assert_eq!(
            Width::Terminal(28).fold(text),
            "Bill  one two three four\n      five six seven\n  - pass a longer\n    --node-storage now\n"
        );
        assert_eq!(Width::Unbounded.fold(text), text);
    }

    #[test]
    fn an_explanations_table_becomes_records_only_when_too_wide() {
        let table = "         cpus  scratch        price\n  asked  16    389 GiB\n  m4     16    2 GiB (short)  $0.80";
        assert_eq!(Width::Terminal(40).fold(table), table);
        assert_eq!(
            Width::Terminal(37).fold(&table.replace("price", "price/hour")),
            "  asked: cpus 16, scratch 389 GiB\n  m4: cpus 16, scratch 2 GiB (short),\n    price/hour $0.80"
        );
    }

    #[test]
    fn optional_columns_go_in_order_and_only_from_a_terminal() {
        let dropped = |width: Width| {
            let column = |heading| Column::left(heading, ["x".to_owned()].into_iter());
            let mut columns =
                vec![column("KEPT"), column("LATE").optional(2), column("SOON").optional(1)];
            width.drop_columns(&mut columns, 0)
        };
        assert_eq!(dropped(Width::Terminal(16)), "");
        assert_eq!(dropped(Width::Terminal(15)), "(no room for SOON)\n");
        assert_eq!(dropped(Width::Terminal(1)), "(no room for LATE, SOON)\n");
        assert_eq!(dropped(Width::Unbounded), "");
    }
}
