//! Delimited text as people save or type it: the one reader for task tables, traces and catalogs.
//!
//! A format lists its [`Column`]s, [binds](Sheet::bind) them to the header, and then
//! [reads](Sheet::read_rows) typed values from each [`Row`]. Rows are streamed.

mod column;
mod header;
mod number;
mod problem;
mod records;
mod row;

pub(crate) use column::{Column, Measure, Unit};
pub(crate) use header::Field;
pub(crate) use problem::{Problem, Problems, Tally};
pub(crate) use row::Row;

use std::io::{BufRead, BufReader, Read};

use crate::units::excerpt;
use header::Header;
use number::Notation;
use records::{Record, Records};

/// The most rows that a sheet may have, blank ones included.
pub(crate) const MAX_ROWS: u64 = 5_000_000;
/// The header is looked for in this many bytes at the start.
const HEAD_BYTES: u64 = 256 << 10;
/// The decimal mark is looked for in this many rows.
const SAMPLE_ROWS: usize = 200;

/// The start of an input, from which its format is detected, and the rest of it.
pub(crate) struct Source<R> {
    head: Vec<u8>,
    rest: R,
}

impl<R: Read> Source<R> {
    pub(crate) fn new(mut input: R) -> Result<Self, Problem> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Problem::in_file)?;
        let byte_order_mark = "\u{feff}".as_bytes();
        if head.starts_with(byte_order_mark) {
            head.drain(..byte_order_mark.len());
        }
        Ok(Self { head, rest: input })
    }

    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn into_reader(self) -> impl BufRead {
        BufReader::with_capacity(64 << 10, std::io::Cursor::new(self.head).chain(self.rest))
    }
}

/// Delimited text whose header has been found.
pub(crate) struct Sheet<R> {
    source: Source<R>,
    layout: Layout,
}

/// What is known of a sheet before its rows are read.
struct Layout {
    header: Header,
    notation: Notation,
    /// The positions of the columns that the format reads.
    bound: Vec<usize>,
    /// The positions of a name and its tag, where these may hold unquoted separators.
    tagged_name: Option<(usize, Option<usize>)>,
    /// The position of a name to which all of a row's extra bars belong.
    barred_name: Option<usize>,
}

impl<R: Read> Sheet<R> {
    /// Finds the header: the row that names columns of the `known` formats.
    pub(crate) fn open(source: Source<R>, known: &[&[Column]]) -> Result<Self, Problem> {
        let header = Header::find(source.head(), known)?;
        let notation = Notation::separated_by(header.separator);
        let layout =
            Layout { header, notation, bound: Vec::new(), tagged_name: None, barred_name: None };
        Ok(Self { source, layout })
    }

    pub(crate) fn has(&self, column: &Column) -> bool {
        self.layout.header.has(column)
    }

    /// Finds `columns` in the header. Refuses duplicates, near misses and missing required ones.
    pub(crate) fn bind<const N: usize>(
        &mut self,
        columns: &[Column; N],
    ) -> Result<[Field; N], Problems> {
        let fields = self.layout.header.bind(columns)?;
        self.layout.bound = fields.iter().filter_map(|field| field.index).collect();
        let numeric = columns.iter().zip(&fields).filter(|(c, _)| c.measure != Measure::Text);
        self.learn_notation(&numeric.filter_map(|(_, field)| field.index).collect::<Vec<_>>());
        Ok(fields)
    }

    fn learn_notation(&mut self, numeric: &[usize]) {
        let Layout { header, notation, .. } = &mut self.layout;
        let mut records = Records::new(self.source.head(), header.separator);
        let mut record = Record::default();
        for _ in 0..SAMPLE_ROWS {
            let is_read = records.read(&mut record) == Ok(true);
            if is_read && record.line > header.line && !record.is_comment {
                for &index in numeric {
                    notation.learn(record.cell(index).trim_start_matches('$'));
                }
            }
        }
    }

    /// A notice that lists the columns which were not bound, if there are any.
    pub(crate) fn ignored_columns(&self) -> Option<String> {
        let ignored: Vec<_> = (self.layout.header.cells.iter().enumerate())
            .filter(|(index, cell)| !cell.is_empty() && !self.layout.bound.contains(index))
            .map(|(_, cell)| format!("`{}`", excerpt(cell)))
            .collect();
        let noun = if ignored.len() == 1 { "column" } else { "columns" };
        (!ignored.is_empty()).then(|| format!("ignored the {noun} {}", ignored.join(", ")))
    }

    /// Allows for a writer that quotes nothing, and whose names are `process (tag)`.
    pub(crate) fn allow_separators_in(&mut self, name: Field, tag: Field) {
        self.layout.tagged_name = name.index.map(|name| (name, tag.index));
    }

    /// Allows for a writer that quotes nothing and gives every row as many bars as the header.
    pub(crate) fn allow_bars_in(&mut self, name: Field) {
        self.layout.barred_name = name.index.filter(|_| self.layout.header.separator == b'|');
    }

    /// Calls `read_row` on each row of data. Returns notices of what was skipped or repaired.
    pub(crate) fn read_rows(
        self,
        mut read_row: impl FnMut(&Row<'_>) -> Result<(), Problem>,
    ) -> Result<Vec<String>, Problems> {
        let Layout { header, notation, .. } = &self.layout;
        let mut records = Records::new(self.source.into_reader(), header.separator);
        records.has_quoting = self.layout.barred_name.is_none();
        let mut record = Record::default();
        let mut problems = Problems::default();
        let mut remarks = Remarks::default();
        for rows in 0.. {
            let outcome = match records.read(&mut record) {
                Ok(false) => break,
                _ if rows > MAX_ROWS => Err(Problem::in_file(format!(
                    "more rows than the limit of {MAX_ROWS}; \
                    merge identical rows and give them a `count`, or split the file"
                ))),
                Ok(true) => match self.layout.prepare(&mut record, &mut remarks) {
                    Ok(true) => read_row(&Row { record: &record, header, notation: *notation }),
                    other => other.map(drop),
                },
                Err(problem) if record.line < header.line && !problem.is_fatal() => Ok(()),
                Err(problem) => Err(problem),
            };
            problems.note(outcome)?;
        }
        problems.into_result().map(|()| remarks.notices())
    }
}

impl Layout {
    /// Whether `record` is a row of data. If so, its cells are under their headings.
    fn prepare(&self, record: &mut Record, remarks: &mut Remarks) -> Result<bool, Problem> {
        let headings = &self.header.cells;
        if record.line == self.header.line || record.is_blank() {
            return Ok(false);
        }
        if record.line < self.header.line {
            if !record.is_comment && !record.cell(0).starts_with("sep=") {
                remarks.titles.add(record.line);
            }
            return Ok(false);
        }
        if record.is_comment {
            if record.len() > 1 && record.len() >= headings.len() {
                remarks.comments.add(record.line);
            }
            return Ok(false);
        }
        // Files that were joined end to end repeat their header.
        let cells = record.cells().map(|cell| cell.trim_start_matches('\u{feff}'));
        if cells.take(headings.len()).eq(headings) {
            return Ok(false);
        }
        if let Some(name) = self.barred_name
            && record.len() > self.header.width
        {
            record.join(name, record.len() - self.header.width);
        }
        if self.overflows(record) && self.rejoin_tag(record) {
            remarks.rejoined.add(record.line);
        }
        self.check_shape(record)?;
        let has_values = self.bound.iter().any(|&index| !record.cell(index).is_empty());
        if !has_values {
            remarks.notes.add(record.line);
        }
        Ok(has_values)
    }

    fn overflows(&self, record: &Record) -> bool {
        (self.header.cells.len()..record.len()).any(|index| !record.cell(index).is_empty())
    }

    /// Puts a tag that its separators have split back together, if that explains the extra cells.
    fn rejoin_tag(&self, record: &mut Record) -> bool {
        let Some((name, tag)) = self.tagged_name else { return false };
        let mut columns: Vec<_> = tag.into_iter().chain([name]).collect();
        columns.sort_unstable();
        let extra = record.len() - self.header.cells.len();
        let each = extra / columns.len();
        let start = if columns[0] == name { name } else { name + each };
        let is_explained = each * columns.len() == extra
            && record.cell(start).contains(" (")
            && record.cell(start + each).ends_with(')');
        if is_explained {
            columns.into_iter().for_each(|index| record.join(index, each));
        }
        is_explained
    }

    fn check_shape(&self, record: &Record) -> Result<(), Problem> {
        let (headings, cells) = (&self.header.cells, record.len());
        let separator = || char::from(self.header.separator);
        let cure = if self.overflows(record) {
            format!("put quotes round any cell that contains `{}`", separator())
        } else if self.bound.iter().any(|&index| index >= cells) {
            format!("add the missing ones, with a `{}` even for an empty cell", separator())
        } else {
            return self.check_unheaded(record);
        };
        let (noun, width) = (if cells == 1 { "cell" } else { "cells" }, headings.len());
        let message = format!("the row has {cells} {noun} but the header has {width}; {cure}");
        Err(Problem::on_line(record.line, message))
    }

    /// A value under no heading is probably in the wrong column. The first column may hold row
    /// numbers.
    fn check_unheaded(&self, record: &Record) -> Result<(), Problem> {
        let headings = &self.header.cells;
        let is_stray =
            |&index: &usize| headings[index].is_empty() && !record.cell(index).is_empty();
        let Some(index) = (1..headings.len()).find(is_stray) else { return Ok(()) };
        let message = format!(
            "`{}` is in a column with no heading; give it one, or line the cells up",
            excerpt(record.cell(index))
        );
        Err(Problem::at(format!("line {}, column {}", record.line, index + 1), message))
    }
}

/// Rows that were skipped or repaired.
#[derive(Default)]
struct Remarks {
    titles: Tally,
    comments: Tally,
    notes: Tally,
    rejoined: Tally,
}

impl Remarks {
    fn notices(&self) -> Vec<String> {
        [
            self.titles.notice("skipped as a title, being above the header"),
            self.comments.notice("skipped as a comment; quote a name that starts with `#`"),
            self.notes.notice("skipped, having values only in ignored columns"),
            self.rejoined.notice("the unquoted separators in the tag were read as part of it"),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
