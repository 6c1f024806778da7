//! Moments in delimited text.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use crate::{
    sheet::{Field, Problem, Row},
    units::excerpt,
};

/// Milliseconds since 1970. Most writers' dates have no zone, and only their differences matter.
/// A bare number counts units of `bare_millis`.
pub(super) fn instant(
    row: &Row<'_>,
    field: Field,
    bare_millis: u64,
) -> Result<Option<i64>, Problem> {
    let Some(cell) = row.value(field) else { return Ok(None) };
    // A time has colons, and `1.7E+12` has lost the digits that matter.
    let millis =
        if cell.contains([':', 'e', 'E']) { None } else { row.count(field).ok().flatten() };
    let instant = match millis {
        Some(millis) => Timestamp::from_millisecond(
            millis.saturating_mul(bare_millis).try_into().unwrap_or(i64::MAX),
        ),
        None => zoneless(cell).map_or_else(|| cell.parse(), |date| Offset::UTC.to_timestamp(date)),
    };
    instant.map(|instant| Some(instant.as_millisecond())).map_err(|_| {
        let message = format!(
            "`{}` is not a time like 2024-05-14 19:45:25.163, or a count since 1970; \
            use the file as it was written, since spreadsheets rewrite dates",
            excerpt(cell)
        );
        row.problem(field, message)
    })
}

/// Dates as spreadsheets respell them. `01/02/2024` has two meanings, and a time that has lost its
/// seconds would change the order of tasks, so neither is here.
const RESPELLED: [&str; 3] =
    ["%Y/%m/%d %H:%M:%S%.f", "%d.%m.%Y %H:%M:%S%.f", "%d %b %Y %H:%M:%S%.f"];

fn zoneless(cell: &str) -> Option<DateTime> {
    let iso = cell.parse().ok().filter(|_| !has_offset(cell));
    // `%Y` also takes a short year, which cannot be told from a day.
    let respelled = |format| DateTime::strptime(format, cell).ok().filter(|it| it.year() >= 1970);
    iso.or_else(|| RESPELLED.into_iter().find_map(respelled))
}

fn has_offset(date: &str) -> bool {
    date.get("yyyy-mm-dd".len()..).is_some_and(|time| time.contains(['+', '-']))
}
