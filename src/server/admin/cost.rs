//! What was spent.

use std::time::Duration;

use axum::{
    Json,
    extract::{Query, State},
};
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use rustc_hash::FxHashSet;

use super::{Reply, TAG, attribution::attribute, dates, lookup::given};
use crate::{
    protocol::admin::{Cost, CostQuery, Grouping},
    server::{ApiError, App},
    service::Service,
    units::{excerpt, parse_duration},
};

/// Divides the bill among workflows, kinds or the values of a tag
#[utoipa::path(get, path = "/api/v1/cost", tag = TAG, params(CostQuery),
    responses((status = OK, body = Cost)))]
pub(super) async fn cost(State(app): State<App>, Query(query): Query<CostQuery>) -> Reply<Cost> {
    app.heavy(move |service| compute(service, &query)).await.map(Json)
}

fn compute(service: &Service, query: &CostQuery) -> Result<Cost, ApiError> {
    let by = given(&query.by).map_or(Ok(Grouping::Workflow), str::parse);
    let by = by.map_err(|fault| ApiError::bad_request(format!("by: {fault}")))?;
    let (mut bills, now) = service.inspect(|state, now| (state.open_bills(now), now));
    let time_of = |date| service.store().time_of(date);
    let since = given(&query.since).map(|text| moment(text, now, time_of)).transpose();
    let since = since.map_err(|fault| ApiError::bad_request(format!("since: {fault}")))?;
    let (store, start) = (service.store(), since.unwrap_or_default());
    // A node may have moved to the store since its bill was read, and must not count twice.
    let open: FxHashSet<_> = bills.iter().map(|bill| bill.id).collect();
    bills.extend(
        store.bills().settled(start, None)?.into_iter().filter(|it| !open.contains(&it.id)),
    );
    let rows = attribute(&bills, &store.bills().attempts(&by, start)?, &(start..now));
    Ok(Cost {
        by: by.to_string(),
        since: since.map(|at| dates::of_open(at, store)),
        until: dates::of_open(now, store),
        free: service.settings().catalog.is_this_machine(),
        dry_run: service.is_dry_run(),
        spend: rows.iter().map(|row| row.spend).sum(),
        rows,
    })
}

/// A date, a time, or a while before `now`.
fn moment(
    text: &str,
    now: Duration,
    time_of: impl Fn(Duration) -> Duration,
) -> Result<Duration, String> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let Some(stated) = text.parse::<Timestamp>().ok().or_else(in_utc) else {
        let cure =
            "a while such as 24h, a date such as 2026-07-01, or a time such as 2026-07-01T09:00Z";
        let ago =
            parse_duration(text, None).map_err(|_| format!("`{}` is not {cure}", excerpt(text)));
        return Ok(now.saturating_sub(ago?));
    };
    match time_of(Duration::from_millis(stated.as_millisecond().try_into().unwrap_or_default())) {
        stated if stated > now => Err(format!("`{}` is still to come", excerpt(text))),
        stated => Ok(stated),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_starts_at_a_date_a_time_or_a_while_ago() {
        let hours = |text| {
            moment(text, Duration::from_hours(72), |date| date).map(|at| at.as_secs() / 3600)
        };
        for text in ["2d", "48h", "1970-01-02", "1970-01-02 00:00", "1970-01-02T02:00+02:00"] {
            assert_eq!(hours(text), Ok(24), "{text}");
        }
        assert_eq!([hours("9 years"), hours("1900-01-01")], [Ok(0), Ok(0)]);
        for text in ["24", "lately", "1970-13-01", "1970-01-05"] {
            assert!(hours(text).unwrap_err().contains(text));
        }
    }
}
