//! Decimal commas and thousands separators.

use std::borrow::Cow;

use crate::units::excerpt;

/// What a sheet shows of how it writes numbers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Notation {
    has_decimal_points: bool,
    has_decimal_commas: bool,
    /// Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    has_semicolons: bool,
}

impl Notation {
    pub(super) fn separated_by(separator: u8) -> Self {
        Self { has_semicolons: separator == b';', ..Self::default() }
    }

    /// Takes note of the decimal mark in `cell`, if it cannot be anything else.
    pub(super) fn learn(&mut self, cell: &str) {
        if let Marks::Decimal(mark) = Marks::of(split(cell).0) {
            self.has_decimal_points |= mark == '.';
            self.has_decimal_commas |= mark == ',';
        }
    }

    /// Rewrites the number that `cell` starts with to have a decimal point and no other mark.
    /// `is_whole` says that a fraction would be absurd. What is no number is left as it is.
    pub(super) fn plain<'a>(
        self,
        cell: &'a str,
        is_whole: impl FnOnce() -> bool,
    ) -> Result<Cow<'a, str>, String> {
        if is_plain(cell) { Ok(cell.into()) } else { self.rewrite(cell, is_whole) }
    }

    fn rewrite(self, cell: &str, is_whole: impl FnOnce() -> bool) -> Result<Cow<'_, str>, String> {
        let (number, unit) = split(cell);
        let decimal_mark = match Marks::of(number) {
            Marks::Decimal('.') if !number.contains(|c| c == ',' || is_gap(c)) => {
                return Ok(cell.into());
            }
            Marks::Decimal(mark) => Some(mark),
            Marks::Thousands => None,
            Marks::Either(mark) => match self.is_decimal(mark, is_whole()) {
                Some(is_decimal) => is_decimal.then_some(mark),
                None => return Err(ambiguous(number, mark)),
            },
            Marks::Meaningless => return Ok(cell.into()),
        };
        let keep = |c: char| match c {
            '0'..='9' => Some(c),
            _ => (Some(c) == decimal_mark).then_some('.'),
        };
        Ok(number.chars().filter_map(keep).chain(unit.chars()).collect())
    }

    /// Whether the mark in `1,234` or `1.234` is a decimal one, where that can be told.
    fn is_decimal(self, mark: char, is_whole: bool) -> Option<bool> {
        let known_mark = match (self.has_decimal_points, self.has_decimal_commas) {
            (true, false) => Some('.'),
            (false, true) => Some(','),
            _ => None,
        };
        match known_mark {
            Some(known) if known != mark => Some(false),
            Some(_) => (!is_whole).then_some(true),
            None if self.has_semicolons || self.has_decimal_commas => None,
            None if mark == ',' => is_whole.then_some(false),
            None => (!is_whole).then_some(true),
        }
    }
}

/// Whether `cell` has no mark, or only a point that cannot separate thousands. Most cells are so.
fn is_plain(cell: &str) -> bool {
    let Some(mark) = cell.bytes().position(|byte| !byte.is_ascii_alphanumeric()) else {
        return true;
    };
    let [b'.', rest @ ..] = &cell.as_bytes()[mark..] else { return false };
    rest.iter().all(u8::is_ascii_alphanumeric)
        && rest.iter().take_while(|byte| byte.is_ascii_digit()).count() != 3
}

fn ambiguous(number: &str, mark: char) -> String {
    let whole = number.replace(mark, "");
    let fraction = format!("{}0", number.replace(mark, "."));
    format!(
        "`{}` is ambiguous: `{mark}` may be a thousands separator or a decimal mark; \
        write {whole} or {fraction}",
        excerpt(number)
    )
}

/// Spaces of any width and apostrophes only ever separate thousands.
fn is_gap(c: char) -> bool {
    matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’')
}

/// The digits and marks at the start of `cell`, and the rest.
fn split(cell: &str) -> (&str, &str) {
    let rest = cell.trim_start_matches(|c: char| matches!(c, '0'..='9' | '.' | ',') || is_gap(c));
    let number = cell[..cell.len() - rest.len()].trim_end_matches(|c: char| !c.is_ascii_digit());
    cell.split_at(number.len())
}

/// What the marks between a number's digits can mean.
enum Marks {
    /// The last is a decimal mark, and any others separate thousands.
    Decimal(char),
    Thousands,
    Either(char),
    /// There are none, or they make no sense.
    Meaningless,
}

impl Marks {
    fn of(number: &str) -> Self {
        let Some((whole, fraction)) = number.rsplit_once(['.', ',']) else {
            return if is_grouped(number) { Self::Thousands } else { Self::Meaningless };
        };
        let mark = char::from(number.as_bytes()[whole.len()]);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        match (is_grouped(number), is_digits(whole)) {
            (true, true) => Self::Either(mark),
            (true, false) => Self::Thousands,
            _ if !is_digits(fraction) || whole.contains(mark) => Self::Meaningless,
            (false, true) => Self::Decimal(mark),
            (false, false) if is_grouped(whole) => Self::Decimal(mark),
            (false, false) => Self::Meaningless,
        }
    }
}

/// Whether one kind of mark cuts the digits into threes from the right.
fn is_grouped(number: &str) -> bool {
    let Some(mark) = number.chars().find(|c| !c.is_ascii_digit()) else { return false };
    let mut groups = number.split(mark);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_cell_is_one_that_no_notation_would_rewrite() {
        let mut cells = vec![String::new()];
        for _ in 0..6 {
            let longer =
                |cell: &String| ["", "0", "1", ".", ",", "G"].map(|end| cell.clone() + end);
            cells = cells.iter().flat_map(longer).collect();
        }
        let with_commas = Notation { has_decimal_commas: true, ..Notation::separated_by(b';') };
        for cell in cells.iter().filter(|cell| is_plain(cell)) {
            for notation in [Notation::default(), with_commas] {
                assert_eq!(notation.rewrite(cell, || true), Ok(cell.into()));
            }
        }
        assert!(is_plain("1.5GiB") && !is_plain("1.500GiB"));
    }
}
