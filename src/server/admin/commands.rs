//! What the operator can change: preferences, scratch, which tasks run, and whether to buy.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    Json,
    extract::{Path, Query, State},
};

use super::{Reply, TAG, fleet::read_overview, lookup};
use crate::{
    config::read_preference,
    control::Resize,
    model::{Buying, TaskId},
    protocol::admin::{
        Attach, Cancel, Canceled, DownQuery, Grow, Overview, PreferenceQuery, Preferences, Scratch,
        Size,
    },
    server::{ApiError, App, JsonBody},
    service::Service,
    store::{Selection, Store},
    units::{Bytes, excerpt},
};

/// Each name may cost a search through every task.
const MOST_NAMES: usize = 1000;

/// Gives the settings that can change while the server runs
#[utoipa::path(get, path = "/api/v1/preferences", tag = TAG, params(PreferenceQuery),
    responses((status = OK, body = Preferences)))]
pub(super) async fn preferences(
    State(app): State<App>,
    Query(query): Query<PreferenceQuery>,
) -> Reply<Preferences> {
    let read = move |service: &Service| match query.changed {
        Some(true) => as_json(service.store().settings().preferences()?),
        _ => as_json(service.preferences()?),
    };
    app.blocking(read).await.map(Json)
}

/// Changes preferences, all together or not at all
///
/// Null takes one back to what the server was started with. The reply holds them all.
#[utoipa::path(patch, path = "/api/v1/preferences", tag = TAG, request_body = Preferences,
    responses((status = OK, body = Preferences)))]
pub(super) async fn change_preferences(
    State(app): State<App>,
    JsonBody(Preferences(given)): JsonBody<Preferences>,
) -> Reply<Preferences> {
    let read = |(key, value): (String, _)| read_preference(&key, value).map(|value| (key, value));
    let changes: BTreeMap<_, _> =
        given.into_iter().map(read).collect::<Result<_, _>>().map_err(ApiError::bad_request)?;
    let change = move |service: &Service| {
        service.set_preferences(changes.clone())?;
        for (key, value) in changes {
            let value = value.map_or("unset".to_owned(), |value| value.to_string());
            tracing::info!(key, value, "a preference was changed");
        }
        as_json(service.preferences()?)
    };
    app.blocking(change).await.map(Json)
}

fn as_json(values: BTreeMap<String, toml::Value>) -> Result<Preferences, ApiError> {
    serde_json::to_value(values).and_then(serde_json::from_value).map_err(ApiError::internal)
}

/// Enlarges a running task's scratch, and replies once the space is usable
#[utoipa::path(post, path = "/api/v1/tasks/{id}/disk/grow", tag = TAG, request_body = Grow,
    params(("id" = String, Path, description = "Its TES id")),
    responses(
        (status = OK, body = Scratch),
        (status = CONFLICT, body = ApiError, description = "It is not running, or a bound forbids it"),
        (status = NOT_IMPLEMENTED, body = ApiError, description = "Operation not supported"),
    ))]
pub(super) async fn grow(
    State(app): State<App>,
    Path(id): Path<String>,
    JsonBody(Grow { delta }): JsonBody<Grow>,
) -> Reply<Scratch> {
    resize(&app, id, Resize::Grow(bytes("delta", &delta)?)).await
}

/// Attaches a new volume to a running task's scratch, and replies once the space is usable
#[utoipa::path(post, path = "/api/v1/tasks/{id}/disk/attach", tag = TAG, request_body = Attach,
    params(("id" = String, Path, description = "Its TES id")),
    responses(
        (status = OK, body = Scratch),
        (status = CONFLICT, body = ApiError, description = "It is not running, or a bound forbids it"),
        (status = NOT_IMPLEMENTED, body = ApiError, description = "Operation not supported"),
    ))]
pub(super) async fn attach(
    State(app): State<App>,
    Path(id): Path<String>,
    JsonBody(Attach { size }): JsonBody<Attach>,
) -> Reply<Scratch> {
    resize(&app, id, Resize::Attach(bytes("size", &size)?)).await
}

fn bytes(field: &str, size: &Size) -> Result<Bytes, ApiError> {
    size.bytes().map_err(|fault| ApiError::bad_request(format!("{field}: {fault}")))
}

async fn resize(app: &App, id: String, change: Resize) -> Reply<Scratch> {
    let wait = move |service: &Service| {
        let resized = service.resize(lookup::task_by_id(service.store(), &id)?.id, change)?;
        Ok(Scratch { scratch_bytes: resized.scratch, shared: resized.is_shared })
    };
    app.resizing(wait).await.map(Json)
}

/// Cancels tasks by id, name or workflow, or all of them
#[utoipa::path(post, path = "/api/v1/cancel", operation_id = "cancel_tasks", tag = TAG,
    request_body = Cancel, responses((status = OK, body = Canceled)))]
pub(super) async fn cancel(
    State(app): State<App>,
    JsonBody(which): JsonBody<Cancel>,
) -> Reply<Canceled> {
    let tasks = app.heavy(move |service| to_cancel(service.store(), &which)).await?;
    let canceled = tasks.len() as u64;
    app.blocking(move |service| Ok(service.cancel(tasks)?)).await?;
    tracing::info!(tasks = canceled, "canceled");
    Ok(Json(Canceled { canceled }))
}

fn to_cancel(store: &Store, which: &Cancel) -> Result<Vec<TaskId>, ApiError> {
    let active = |selection| {
        store.tasks().ids(&Selection { states: Selection::active().states, ..selection }, None)
    };
    // A name that no task ever had is likely mistyped.
    let known = |selection: Selection, what: &str, text: &str| {
        if store.tasks().ids(&selection, Some(1))?.is_empty() {
            let fault =
                format!("no task has the {what} `{}`, so nothing was canceled", excerpt(text));
            return Err(ApiError::not_found(format!("{fault}; `snugfit tasks` lists them")));
        }
        Ok(active(selection)?)
    };
    match (which.tasks.len(), &which.workflow, which.all) {
        (0, None, true) => Ok(active(Selection::default())?),
        (0, Some(name), false) => known(
            Selection { workflow: Some(name.clone()), ..Selection::default() },
            "workflow",
            name,
        ),
        (1..=MOST_NAMES, None, false) => {
            let mut tasks = BTreeSet::new();
            for text in &which.tasks {
                tasks.extend(known(lookup::named(store, text)?, "id or name", text)?);
            }
            Ok(tasks.into_iter().collect())
        }
        _ => Err(ApiError::bad_request(format!(
            "give one of `tasks`, with up to {MOST_NAMES} ids or globs, `workflow` and `all`"
        ))),
    }
}

/// Stops buying nodes, also after a restart
#[utoipa::path(post, path = "/api/v1/pause", tag = TAG, responses((status = OK, body = Overview)))]
pub(super) async fn pause(State(app): State<App>) -> Reply<Overview> {
    set_buying(&app, Buying::Paused).await
}

/// Starts buying nodes again
#[utoipa::path(post, path = "/api/v1/resume", tag = TAG, responses((status = OK, body = Overview)))]
pub(super) async fn resume(State(app): State<App>) -> Reply<Overview> {
    set_buying(&app, Buying::On).await
}

async fn set_buying(app: &App, buying: Buying) -> Reply<Overview> {
    let set = move |service: &Service| {
        service.set_buying(buying)?;
        tracing::info!("buying is {}", <&str>::from(buying));
        read_overview(service)
    };
    app.blocking(set).await.map(Json)
}

/// Stops buying and starting tasks, and deletes each node once it is empty
///
/// It replies at once. The fleet is down when the overview counts no node and no volume.
#[utoipa::path(post, path = "/api/v1/down", tag = TAG, params(DownQuery),
    responses((status = OK, body = Overview)))]
pub(super) async fn down(
    State(app): State<App>,
    Query(query): Query<DownQuery>,
) -> Reply<Overview> {
    let now = query.now.unwrap_or_default();
    let begin = move |service: &Service| {
        service.go_down(now)?;
        tracing::info!(now, "the fleet is going down");
        read_overview(service)
    };
    app.blocking(begin).await.map(Json)
}
