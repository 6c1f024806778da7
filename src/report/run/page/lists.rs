//! Tables, and the note under a list that was cut short.

use comfy_table::CellAlignment;
use maud::{Markup, html};

use crate::report::text::{Column, counted};

pub(super) fn left_out(all: usize, listed: usize, noun: &str) -> Markup {
    html! {
        @if all > listed { p.quiet { "And " (counted((all - listed) as u64, noun)) "; --json gives them all." } }
    }
}

pub(super) fn table(columns: &[Column]) -> Markup {
    table_with_colours(columns, |_| None)
}

/// `colour` gives the colour of a kind with which a row is marked.
pub(super) fn table_with_colours(columns: &[Column], colour: fn(usize) -> Option<usize>) -> Markup {
    let is_number = |column: &Column| column.alignment == CellAlignment::Right;
    html! {
        div.scroll { table {
            thead { tr { @for column in columns { th.number[is_number(column)] { (column.heading) } } } }
            tbody {
                @for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
                    tr { @for (position, column) in columns.iter().enumerate() {
                        td class=[is_number(column).then_some("number")] {
                            @if let (0, Some(colour)) = (position, colour(row)) { i class={ "k" (colour) } {} }
                            (column.cells[row])
                        }
                    } }
                }
            }
        } }
    }
}
