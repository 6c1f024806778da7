//! What all of the operator's routes have in common.

use axum::Json;

use crate::server::ApiError;

/// The heading under which the OpenAPI document lists the routes.
pub(super) const TAG: &str = "Operating";

pub(super) type Reply<T> = Result<Json<T>, ApiError>;
