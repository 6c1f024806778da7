//! The operator's routes, under `/api/v1`. `protocol::admin` lists them with their types.

mod attribution;
mod commands;
mod cost;
mod dates;
mod events;
mod fleet;
mod lookup;
mod story;
mod tasks;
mod why;

pub(super) use fleet::{fleet, survey};

use axum::Json;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{ApiError, App};

/// Under which the OpenAPI document lists them.
const TAG: &str = "Operating";

type Reply<T> = Result<Json<T>, ApiError>;

/// They are behind the operator's token, and are described in the OpenAPI document.
pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(fleet::overview))
        .routes(routes!(fleet::nodes))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::waiting))
        .routes(routes!(why::why))
        .routes(routes!(why::logs))
        .routes(routes!(events::events))
        .routes(routes!(cost::cost))
        .routes(routes!(commands::preferences))
        .routes(routes!(commands::change_preferences))
        .routes(routes!(commands::grow))
        .routes(routes!(commands::attach))
        .routes(routes!(commands::cancel))
        .routes(routes!(commands::pause))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::down))
}
