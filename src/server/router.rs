//! All routes together, and the layers round them.

use std::sync::Arc;

use axum::{
    Router,
    middleware::{from_fn_with_state, map_request, map_response},
    response::IntoResponse,
};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Access, ApiError, App, admin, dashboard, error, error::no_method, guard, head, metrics,
    metrics::Metrics, nodes, openapi, replies, replies::ReplyBudget, tes,
};

pub(super) struct Routers {
    pub all: Router,
    /// Only what nodes call, for an address that the user has not opened to clients.
    pub for_nodes: Router,
}

pub(super) fn routers(app: &App, access: Access, budget: &Arc<ReplyBudget>) -> Routers {
    let metrics = Metrics::new();
    let (for_operator, mut description) = OpenApiRouter::with_openapi(openapi::frame())
        .merge(tes::routes())
        .merge(admin::routes())
        .merge(metrics::routes(metrics.clone()))
        .split_for_parts();
    let (for_anyone, health) = OpenApiRouter::new().routes(routes!(health)).split_for_parts();
    description.merge(health);
    let for_operator = for_operator
        .route(openapi::PATH, openapi::route(description))
        .merge(dashboard::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(from_fn_with_state(access, guard::admit));
    let for_nodes = for_anyone.merge(nodes::routes()).method_not_allowed_fallback(no_method);
    let finish = |routes: Router<App>| {
        routes
            .layer(from_fn_with_state(Arc::clone(budget), replies::limit_memory))
            .layer(map_request(head::refuse_if_long))
            .layer(CatchPanicLayer::custom(|_| ApiError::internal("a panic").into_response()))
            .layer(map_response(error::as_json))
            .layer(map_response(guard::add_security_headers))
            .layer(from_fn_with_state(metrics.clone(), metrics::observe))
            .with_state(app.clone())
    };
    Routers {
        all: finish(for_nodes.clone().merge(for_operator)),
        for_nodes: finish(for_nodes.fallback(only_for_nodes)),
    }
}

/// Says that the server is up, and has finished recovering
#[utoipa::path(get, path = "/healthz", tag = "Server", security(()),
    responses((status = OK, body = String, content_type = "text/plain")))]
async fn health() -> &'static str {
    "ok\n"
}

async fn only_for_nodes() -> ApiError {
    ApiError::not_found(
        "this address is for nodes only; give the server --listen to open it to clients",
    )
}

async fn no_route() -> ApiError {
    let cure =
        format!("TES is under {} and /v1, and {} lists the rest", tes::PREFIX, openapi::PATH);
    ApiError::not_found(format!("there is no such route; {cure}"))
}
