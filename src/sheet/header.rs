//! Finding the header row and the separator, and matching headings to columns.

use super::{
    Column, Problem, Problems, Unit,
    column::Heading,
    records::{Record, Records},
};
use crate::units::excerpt;

const SEPARATORS: [u8; 4] = *b",\t;|";
/// How many rows may stand above the header, blank ones and comments aside.
const MAX_TITLE_ROWS: usize = 30;
const MAX_COLUMNS: usize = 1000;
/// A row that names this many columns is not a title.
const CONVINCING: usize = 3;

/// Where one column is in a sheet, if it is there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub(super) index: Option<usize>,
    pub(super) unit: Unit,
}

impl Field {
    const ABSENT: Self = Self { index: None, unit: Unit::Unstated };

    pub(crate) fn is_present(self) -> bool {
        self.index.is_some()
    }

    /// The same field, with the format's own unit where the heading gives none.
    pub(crate) fn or_unit(self, unit: Unit) -> Self {
        if self.unit == Unit::Unstated { Self { unit, ..self } } else { self }
    }
}

#[derive(Debug)]
pub(super) struct Header {
    pub line: u64,
    pub separator: u8,
    /// The headings as written, without the empty ones at the end.
    pub cells: Vec<String>,
    /// The number of cells, the empty ones included.
    pub width: usize,
}

impl Header {
    /// Finds the row near the start of the text that names the most `known` columns.
    pub(super) fn find(head: &[u8], known: &[&[Column]]) -> Result<Self, Problem> {
        let mut best: Option<(Rank, Self)> = None;
        let mut record = Record::default();
        let mut unreadable = None;
        for separator in SEPARATORS {
            let mut records = Records::new(head, separator);
            let (mut rows, mut comments) = (0, 0);
            while rows <= MAX_TITLE_ROWS {
                match records.read(&mut record) {
                    Ok(false) => break,
                    Ok(true) if record.is_blank() => continue,
                    Ok(true) if record.is_comment && comments > MAX_TITLE_ROWS => continue,
                    Ok(true) => {}
                    Err(problem) => {
                        if unreadable.insert(problem).is_fatal() {
                            break;
                        }
                        continue;
                    }
                }
                *(if record.is_comment { &mut comments } else { &mut rows }) += 1;
                let rank = Rank::of(&record, known, rows == 1);
                if rank.is_plain && rank.known >= CONVINCING {
                    return Self::of(&record, separator);
                }
                if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                    best = Some((rank, Self::of(&record, separator)?));
                }
            }
        }
        match (best, unreadable) {
            (Some((rank, header)), _) if rank.known > 0 => Ok(header),
            (_, Some(problem)) if problem.is_fatal() => Err(problem),
            (Some((_, header)), _) => Ok(header),
            (None, problem) => Err(problem.unwrap_or(Problem::in_file("the file is empty"))),
        }
    }

    fn of(record: &Record, separator: u8) -> Result<Self, Problem> {
        let width = (0..record.len()).rfind(|&at| !record.cell(at).is_empty()).unwrap_or(0) + 1;
        if width > MAX_COLUMNS {
            let message = format!("more columns than the limit of {MAX_COLUMNS}");
            return Err(Problem::on_line(record.line, message));
        }
        let cells = record.cells().take(width).map(str::to_owned).collect();
        Ok(Self { line: record.line, separator, cells, width: record.len() })
    }

    pub(super) fn has(&self, column: &Column) -> bool {
        self.cells.iter().any(|cell| column.headed_by(&Heading::new(cell)).is_some())
    }

    /// Finds each of `columns`, and refuses a header that is likely to be misread.
    pub(super) fn bind<const N: usize>(
        &self,
        columns: &[Column; N],
    ) -> Result<[Field; N], Problems> {
        let headings: Vec<_> = self.cells.iter().map(|cell| Heading::new(cell)).collect();
        let mut problems = Problems::default();
        let mut fields = [Field::ABSENT; N];
        for (column, field) in columns.iter().zip(&mut fields) {
            problems.note(self.locate(column, &headings).map(|found| *field = found))?;
        }
        let is_unknown = |heading| columns.iter().all(|c| c.headed_by(heading).is_none());
        let unknown: Vec<_> =
            headings.iter().zip(&self.cells).filter(|h| is_unknown(h.0)).collect();
        let mut missing = Vec::new();
        for column in columns.iter().filter(|column| !self.has(column)) {
            if let Some((_, cell)) = unknown.iter().find(|(heading, _)| column.is_near(heading)) {
                let (cell, name) = (excerpt(cell), column.name);
                let message = format!(
                    "unknown column `{cell}`; did you mean `{name}`? If not, rename or remove it"
                );
                problems.note(Err(Problem::on_line(self.line, message)))?;
            } else if column.required {
                missing.push(format!("`{}`", column.name));
            }
        }
        if unknown.len() == headings.len() {
            problems.note(Err(self.unrecognised(columns)))?;
        } else if !missing.is_empty() {
            let message = format!("the header lacks {}; add what is missing", missing.join(", "));
            problems.note(Err(Problem::on_line(self.line, message)))?;
        }
        problems.into_result().map(|()| fields)
    }

    fn locate(&self, column: &Column, headings: &[Heading]) -> Result<Field, Problem> {
        let mut found: Vec<_> = (headings.iter().enumerate())
            .filter_map(|(index, heading)| Some((index, column.headed_by(heading)?)))
            .collect();
        // If a column is headed `name`, another one headed `job` holds something else.
        if found.iter().any(|&(index, _)| column.is_named_by(&headings[index])) {
            found.retain(|&(index, _)| column.is_named_by(&headings[index]));
        }
        match found[..] {
            [] => Ok(Field::ABSENT),
            [(index, unit)] => Ok(Field { index: Some(index), unit }),
            [(first, _), (second, _), ..] => {
                let (first, second, name) = (&self.cells[first], &self.cells[second], column.name);
                let message = format!(
                    "duplicate columns: `{first}` and `{second}` both give `{name}`; keep one"
                );
                Err(Problem::on_line(self.line, message))
            }
        }
    }

    fn unrecognised(&self, columns: &[Column]) -> Problem {
        let names: Vec<_> = columns.iter().map(|column| column.name).collect();
        let message = format!(
            "`{}` is not a header that names a known column; start with a row of names, \
            separated by commas, semicolons or tabs, from: {}",
            excerpt(&self.cells.join(&char::from(self.separator).to_string())),
            names.join(", "),
        );
        Problem::on_line(self.line, message)
    }
}

/// How much a row looks like the header. Earlier fields count for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Several known columns outside a comment; a commented header is the last resort.
    is_plain: bool,
    known: usize,
    /// With no known column anywhere, the first row is the one to complain about.
    width_if_first: usize,
}

impl Rank {
    fn of(record: &Record, known: &[&[Column]], is_first: bool) -> Self {
        let is_number = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit());
        let is_known = |cell: &&str| {
            let heading = Heading::new(cell);
            known.iter().copied().flatten().any(|column| column.headed_by(&heading).is_some())
        };
        let words = record.cells().take(MAX_COLUMNS).filter(|c| !c.is_empty() && !is_number(c));
        let known = match words.filter(is_known).count() {
            // A task may be called `job`, and a comment may say `tasks`.
            ..CONVINCING if record.cells().any(is_number) => 0,
            1 if record.is_comment => 0,
            known => known,
        };
        let is_unknown_first = known == 0 && is_first && !record.is_comment;
        Self {
            is_plain: known > 1 && !record.is_comment,
            known,
            width_if_first: if is_unknown_first { record.len() } else { 0 },
        }
    }
}
