//! The operator's routes, under `/api/v1`. `protocol::admin` lists them with their types.

mod attribution;
mod commands;
mod cost;
mod dates;
mod events;
mod explanation;
mod fleet;
mod lookup;
mod reply;
mod task_costs;
mod tasks;
mod why;

pub(super) use fleet::{fleet, read_overview};

use utoipa_axum::{router::OpenApiRouter, routes};

use self::reply::{Reply, TAG};
use super::App;

/// These routes are behind the operator's token, and are described in the OpenAPI document.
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
