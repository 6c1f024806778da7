//! A column of a text table.

use comfy_table::CellAlignment;
use unicode_width::UnicodeWidthStr;

/// The space between two columns.
pub(in crate::report) const GAP: usize = 2;

/// One column of a table.
pub(in crate::report) struct Column {
    pub heading: &'static str,
    pub alignment: CellAlignment,
    pub cells: Vec<String>,
    /// For an optional column, its rank in the order in which a narrow terminal drops columns.
    pub(super) drop_rank: Option<u8>,
}

impl Column {
    pub(in crate::report) fn left(
        heading: &'static str,
        cells: impl Iterator<Item = String>,
    ) -> Self {
        Self { heading, alignment: CellAlignment::Left, cells: cells.collect(), drop_rank: None }
    }

    pub(in crate::report) fn right(
        heading: &'static str,
        cells: impl Iterator<Item = String>,
    ) -> Self {
        Self { alignment: CellAlignment::Right, ..Self::left(heading, cells) }
    }

    pub(in crate::report) fn optional(self, drop_rank: u8) -> Self {
        Self { drop_rank: Some(drop_rank), ..self }
    }

    /// The column's width, with the gap after it. A column with nothing in it is left out.
    pub(in crate::report) fn width(&self) -> usize {
        match self.cells.iter().map(|cell| cell.width()).max() {
            None | Some(0) => 0,
            Some(widest) => widest.max(self.heading.width()) + GAP,
        }
    }
}
