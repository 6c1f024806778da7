//! Listing tasks, a page at a time.

use axum::{Json, extract::State, http::HeaderMap};
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    Shown, client,
    query::{Query, States, refuse},
    record,
};
use crate::{
    server::{ApiError, App},
    store::{Store, TesFilter},
    tes,
    tes::{Client, Status, View},
    units::Bytes,
};

/// A page of whole tasks ends early once it is this large.
const FULL_PAGE: Bytes = Bytes::mib(4);

#[skip_serializing_none]
#[derive(Default, Serialize, ToSchema)]
#[schema(as = tesListTasksResponse)]
pub(super) struct Page {
    tasks: Vec<Shown>,
    /// Absent from the last page.
    next_page_token: Option<String>,
}

/// Lists tasks, newest first
#[utoipa::path(get, path = "/ga4gh/tes/v1/tasks", tag = "TES", operation_id = "ListTasks",
    params(
        ("name_prefix" = Option<String>, Query),
        ("state" = Option<tes::State>, Query),
        ("tag_key" = Option<Vec<String>>, Query, description = "A task must have every one"),
        ("tag_value" = Option<Vec<String>>, Query, description = "By position; empty matches any"),
        ("page_size" = Option<u32>, Query, maximum = 2047, description = "Default: 256"),
        ("page_token" = Option<String>, Query, description = "The last page's next_page_token"),
        ("view" = Option<View>, Query, description = "Default: MINIMAL"),
    ),
    responses((status = OK, body = Page)))]
pub(super) async fn list(
    State(app): State<App>,
    headers: HeaderMap,
    query: Query,
) -> Result<Json<Page>, ApiError> {
    let read_token = |token: &str| {
        let task = app.service.store().task_id(token);
        task.ok_or_else(|| refuse("page_token", token, "the next_page_token of the page before"))
    };
    let mut filter = TesFilter {
        name_prefix: query.one("name_prefix")?.map(str::to_owned),
        state: None,
        tags: query.tags()?,
        before: query.one("page_token")?.map(read_token).transpose()?,
    };
    let (size, view, client) = (query.page_size()?, query.view()?, client(&headers));
    match query.states()? {
        States::All => {}
        States::Only(state) => filter.state = Some(state),
        States::None => return Ok(Json(Page::default())),
    }
    app.heavy(move |service| page(service.store(), &filter, size, view, client).map(Json)).await
}

fn page(
    store: &Store,
    filter: &TesFilter,
    size: u32,
    view: View,
    client: Client,
) -> Result<Page, ApiError> {
    // One extra row shows whether there is another page.
    let found = store.tes().list(filter, size + 1)?;
    let (mut tasks, mut bytes, mut last) = (Vec::new(), 0, None);
    for (count, (task, state)) in (0..).zip(found) {
        if count == size || bytes >= FULL_PAGE.get() {
            return Ok(Page { tasks, next_page_token: last.map(|last| store.tes_id(last)) });
        }
        last = Some(task);
        let id = store.tes_id(task);
        if view == View::Minimal {
            tasks.push(Shown::Minimal(Status { id, state }));
        } else if let Some(stored) = store.tes().task(task)? {
            bytes += u64::from(stored.size);
            // The task's state may have changed since it was listed.
            if filter.state.is_none_or(|wanted| wanted == stored.state) {
                tasks.push(Shown::Whole(record::of(stored, store).show(id, view, client).into()));
            }
        }
    }
    Ok(Page { tasks, next_page_token: None })
}
