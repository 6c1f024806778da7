//! What has happened lately.

use axum::{
    Json,
    extract::{Query, State},
};
use strum::VariantNames;

use super::{Reply, TAG, dates, lookup};
use crate::{
    model::EventKind,
    protocol::admin::{Event, EventPage, EventQuery, Seconds, TaskName},
    server::{ApiError, App},
    store::{EventSelection, PastEvent, Store},
    units::excerpt,
};

/// Lists what has happened to nodes, tasks and scratch
#[utoipa::path(get, path = "/api/v1/events", tag = TAG, params(EventQuery),
    responses((status = OK, body = EventPage)))]
pub(super) async fn events(
    State(app): State<App>,
    Query(query): Query<EventQuery>,
) -> Reply<EventPage> {
    app.heavy(move |service| page(service.store(), &query)).await.map(Json)
}

fn page(store: &Store, query: &EventQuery) -> Result<EventPage, ApiError> {
    let selection = EventSelection {
        kinds: lookup::entries(&query.kind).map(kind).collect::<Result<_, _>>()?,
        node: lookup::node(&query.node)?,
        before: lookup::page_token(&query.page_token)?,
        ..EventSelection::default()
    };
    let size = lookup::page_size(query.page_size)?;
    let mut rows = store.history().events(&selection, size + 1)?;
    let next_page_token = lookup::end_of_page(&mut rows, size).map(|last| last.number.to_string());
    Ok(EventPage {
        events: rows.into_iter().map(|row| dates::of_event(describe(store, row), store)).collect(),
        next_page_token,
    })
}

fn kind(name: &str) -> Result<EventKind, ApiError> {
    name.parse().map_err(|_| {
        let (name, known) = (excerpt(name), EventKind::VARIANTS.join(", "));
        ApiError::bad_request(format!("kind: `{name}` is not one of {known}"))
    })
}

pub(super) fn describe(store: &Store, row: PastEvent) -> Event {
    Event {
        at: Seconds(row.at),
        kind: row.kind,
        node: row.node.map(|node| node.to_string()),
        task: row.task.map(|(task, name)| TaskName { id: store.tes_id(task), name }),
        message: row.message,
    }
}
