//! Prometheus metrics, and the log of requests.

mod fleet;

use std::time::Instant;

use axum::{
    Extension,
    extract::{MatchedPath, Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, histogram::Histogram},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use self::fleet::Labels;
use super::{ApiError, App};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECONDS: [f64; 9] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];
/// Labels must be few, and a client can make up methods and paths.
const METHODS: [&str; 6] = ["GET", "POST", "PATCH", "PUT", "DELETE", "HEAD"];
const OTHER: &str = "other";

/// The metrics that are counted as requests pass. The others are read at each scrape.
#[derive(Clone)]
pub(super) struct Metrics {
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        Self { requests: Family::default(), durations: Family::new_with_constructor(histogram) }
    }
}

pub(super) fn routes(metrics: Metrics) -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(scrape)).route_layer(Extension(metrics))
}

pub(super) async fn observe(
    State(metrics): State<Metrics>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get().map_or(OTHER, MatchedPath::as_str).to_owned();
    let method = METHODS.into_iter().find(|&name| request.method() == name).unwrap_or(OTHER);
    let began = Instant::now();
    let response = next.run(request).await;
    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
    tracing::debug!(method, route, status, seconds, "request");
    let labels = [("method", method.to_owned()), ("route", route)];
    metrics.durations.get_or_create(&labels).observe(seconds);
    let [method, route] = labels;
    metrics.requests.get_or_create(&[method, route, ("status", status.to_string())]).inc();
    response
}

/// Gives Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "Server",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
async fn scrape(
    State(app): State<App>,
    Extension(metrics): Extension<Metrics>,
) -> Result<Response, ApiError> {
    let mut registry = app.heavy(fleet::read).await?;
    registry.register("http_requests", "Requests answered", metrics.requests);
    registry.register("http_request_duration_seconds", "Time to answer", metrics.durations);
    let mut text = String::new();
    encode(&mut text, &registry).map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}
