//! How a task is shown, which depends on the view and on the client.

use axum::http::{HeaderMap, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    tes,
    tes::{Client, Status},
};

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = tesTaskView)]
pub(super) enum Shown {
    Minimal(Status),
    Whole(Box<tes::Task>),
}

pub(super) fn client(headers: &HeaderMap) -> Client {
    Client::of(headers.get(header::USER_AGENT).and_then(|name| name.to_str().ok()).unwrap_or(""))
}
