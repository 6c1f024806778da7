//! Splitting text into records and cells.
//!
//! `csv_core` undoes the quoting. It is fed a line at a time, because it accepts every misplaced
//! quote, and such a quote can merge the rows that follow it into one cell.

use std::{io::BufRead, ops::Range};

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::Problem;
use crate::units::Bytes;

const MAX_RECORD_SIZE: Bytes = Bytes::mib(1);

/// One row of text, which spans several lines if a quoted cell does.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// The line on which the record starts, counting from 1.
    pub line: u64,
    /// Whether the record starts with `#`. Quotes in a comment mean nothing.
    pub is_comment: bool,
    /// The cells without their quotes, still with a separator between them.
    text: String,
    /// Where each cell is in `text`, without its padding.
    cells: Vec<Range<usize>>,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// A cell without its padding; empty past the end of the record.
    #[inline]
    pub(super) fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", |range| &self.text[range.clone()])
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.cell(index))
    }

    /// Whether the record holds nothing, or only the characters of a rule, a code fence or a row of
    /// units.
    pub(super) fn is_blank(&self) -> bool {
        let is_stroke = |c| matches!(c, '-' | '–' | '—' | '=' | '_' | '+' | '`' | '%' | '$' | ' ');
        self.cells().all(|cell| cell.chars().all(is_stroke))
    }

    /// Makes one cell of the cell at `index` and the `extra` after it, separators included.
    pub(super) fn join(&mut self, index: usize, extra: usize) {
        self.cells[index].end = self.cells[index + extra].end;
        self.cells.drain(index + 1..=index + extra);
    }

    fn drop_padding(&mut self) {
        for range in &mut self.cells {
            if let [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] =
                self.text.as_bytes()[range.clone()]
            {
                continue;
            }
            let cell = self.text[range.clone()].trim_start();
            range.start = range.end - cell.len();
            range.end = range.start + cell.trim_end().len();
        }
    }
}

pub(super) struct Records<R> {
    input: R,
    separator: u8,
    parser: csv_core::Reader,
    /// False for a writer that quotes nothing, in whose cells a quote is text.
    pub has_quoting: bool,
    lines_read: u64,
    after_carriage_return: bool,
    /// The current record as written, each line ending in `\n`.
    raw: Vec<u8>,
}

impl<R: BufRead> Records<R> {
    pub(super) fn new(input: R, separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        let raw = Vec::new();
        Self {
            input,
            separator,
            parser,
            has_quoting: true,
            lines_read: 0,
            after_carriage_return: false,
            raw,
        }
    }

    /// Reads the next record into `record`. False at the end of the input.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool, Problem> {
        self.raw.clear();
        record.cells.clear();
        record.line = self.lines_read + 1;
        if !self.read_line(record.line)? {
            return Ok(false);
        }
        record.is_comment = self.raw.trim_ascii_start().starts_with(b"#");
        let mut text = std::mem::take(&mut record.text).into_bytes();
        text.clear();
        if record.is_comment || !self.has_quoting || memchr::memchr(b'"', &self.raw).is_none() {
            self.split_plain_line(&mut record.cells);
            std::mem::swap(&mut text, &mut self.raw);
        } else {
            self.unquote_cells(&mut text, record)?;
        }
        record.text = String::from_utf8(text).map_err(|_| not_text(record.line))?;
        record.drop_padding();
        Ok(true)
    }

    fn split_plain_line(&self, cells: &mut Vec<Range<usize>>) {
        let mut start = 0;
        for (end, &byte) in self.raw.iter().enumerate() {
            if byte == self.separator {
                cells.push(std::mem::replace(&mut start, end + 1)..end);
            }
        }
        cells.push(start..self.raw.len() - 1);
    }

    fn unquote_cells(&mut self, text: &mut Vec<u8>, record: &mut Record) -> Result<(), Problem> {
        let mut position = 0;
        while position < self.raw.len() {
            let start = text.len();
            position = self.read_cell(position, text, record.line)?;
            record.cells.push(start..text.len());
            text.push(self.separator);
        }
        Ok(())
    }

    /// Appends the cell at `start` to `text`, and returns where the next one starts.
    fn read_cell(&mut self, start: usize, text: &mut Vec<u8>, line: u64) -> Result<usize, Problem> {
        let rest = &self.raw[start..];
        let padding = rest.iter().take_while(|&&byte| byte == b' ').count();
        if rest.get(padding) == Some(&b'"') {
            return self.read_quoted_cell(start + padding, text, line);
        }
        let length = rest.iter().take_while(|&&b| b != self.separator && b != b'\n').count();
        text.extend_from_slice(&rest[..length]);
        Ok(start + length + 1)
    }

    fn read_quoted_cell(
        &mut self,
        start: usize,
        text: &mut Vec<u8>,
        line: u64,
    ) -> Result<usize, Problem> {
        let (mut position, text_start) = (start, text.len());
        let mut chunk = [0; 256];
        self.parser.reset();
        loop {
            if position == self.raw.len() && !self.read_line(line)? {
                let message = "a quote is opened and never closed; close it or remove it";
                return Err(Problem::on_line(line, message).fatal());
            }
            let (result, read, written) = self.parser.read_field(&self.raw[position..], &mut chunk);
            position += read;
            text.extend_from_slice(&chunk[..written]);
            if matches!(result, ReadFieldResult::Field { .. }) {
                break;
            }
        }
        // A well-quoted cell loses its outer quotes and one of each inner pair, and nothing else.
        let written = &self.raw[start..position - 1];
        let quotes = written.iter().filter(|&&byte| byte == b'"').count();
        let lost = written.len() - (text.len() - text_start);
        if written.trim_ascii_end().ends_with(b"\"") && quotes + 2 == lost * 2 {
            return Ok(position);
        }
        let message = "a cell starts with a quote that does not close at its end; \
            put the whole cell in quotes, and double the quotes inside it";
        Err(Problem::on_line(line, message))
    }

    /// Appends a line to `raw`, whichever way it ends. False at the end of the input.
    fn read_line(&mut self, record_line: u64) -> Result<bool, Problem> {
        let start = self.raw.len();
        loop {
            let buffer = self.input.fill_buf().map_err(Problem::in_file)?;
            if std::mem::take(&mut self.after_carriage_return) && buffer.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            if buffer.is_empty() && self.raw.len() == start {
                return Ok(false);
            }
            let length = memchr::memchr3(b'\n', b'\r', 0, buffer).unwrap_or(buffer.len());
            let end = if buffer.is_empty() { Some(b'\n') } else { buffer.get(length).copied() };
            let consumed = buffer.len().min(length + 1);
            self.raw.extend_from_slice(&buffer[..length]);
            self.input.consume(consumed);
            match end {
                Some(0) => return Err(not_text(self.lines_read + 1)),
                _ if self.raw.len() as u64 > MAX_RECORD_SIZE.get() => {
                    return Err(too_long(record_line));
                }
                Some(end) => {
                    self.after_carriage_return = end == b'\r';
                    self.raw.push(b'\n');
                    self.lines_read += 1;
                    return Ok(true);
                }
                None => {}
            }
        }
    }
}

fn not_text(line: u64) -> Problem {
    let message = "this is not UTF-8 text; save the file as \"CSV UTF-8\", uncompressed \
        (workbooks, UTF-16 and other encodings cannot be read)";
    Problem::on_line(line, message).fatal()
}

fn too_long(line: u64) -> Problem {
    let message = format!(
        "the row is longer than the limit of {MAX_RECORD_SIZE}; \
        look for a quote that is never closed, or move a long command into a script"
    );
    Problem::on_line(line, message).fatal()
}
