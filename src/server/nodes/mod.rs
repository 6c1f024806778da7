//! The private routes that nodes call. [`crate::protocol::node`] describes them.

mod caller;

use std::io;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::stream;
use tokio::{
    fs::File,
    io::AsyncReadExt,
    time::{Instant, timeout_at},
};

use self::caller::{Booting, Joined, Joining, NotJoined, bearer_token};
use super::{ApiError, App, JsonBody, body};
use crate::{
    protocol::{
        node,
        node::{Join, Message, Poll, PollResponse, Takeover},
        slurm::Membership,
    },
    units::{Arch, Bytes, printable},
};

const CHUNK: usize = 256 << 10;

/// These routes do not ask for the operator's token, so each checks the node's own.
pub(super) fn routes() -> Router<App> {
    Router::new()
        .route(&format!("{}/{{arch}}", node::BINARY), get(binary))
        .route(node::FAILURE, post(failure))
        .route(node::JOIN, post(join))
        .route(node::SLURM, post(slurm))
        .route(node::TAKEOVER, post(takeover))
        .route(node::COMMANDS, post(commands))
        .route(node::MESSAGES, post(messages))
}

async fn binary(
    NotJoined(caller): NotJoined,
    State(app): State<App>,
    Path(arch): Path<String>,
) -> Result<Response, ApiError> {
    caller.link.count(1)?;
    let arch: Arch = arch.parse().map_err(ApiError::bad_request)?;
    let settings = app.blocking(|service| Ok(service.settings())).await?;
    let missing = || ApiError::not_found(format!("node.binaries has no snugfit for {arch}"));
    let path = settings.node.binary(arch).ok_or_else(missing)?;
    let unreadable = |error| ApiError::internal(format!("{}: {error}", path.display()));
    let file = File::open(path).await.map_err(unreadable)?;
    let length = file.metadata().await.map_err(unreadable)?.len();
    let chunks = stream::try_unfold(file, |mut file| async {
        let mut chunk = Vec::with_capacity(CHUNK);
        let length = file.read_buf(&mut chunk).await?;
        io::Result::Ok((length > 0).then_some((chunk, file)))
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        // With a length, a download that breaks off is an error and not a truncated program.
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

async fn failure(Booting(caller): Booting, request: Request) -> Result<StatusCode, ApiError> {
    caller.link.count(1)?;
    let line = body::read(request, Bytes::new(node::LONGEST_TEXT as u64)).await?;
    tracing::error!(
        node = %caller.link.node(),
        "the boot script gave up: {}; the node's own logs have its output",
        printable(&String::from_utf8_lossy(line.bytes()))
    );
    Ok(StatusCode::NO_CONTENT)
}

async fn join(
    Joining(caller): Joining,
    State(app): State<App>,
    JsonBody(Join { token_hash }): JsonBody<Join>,
) -> Result<StatusCode, ApiError> {
    caller.link.count(1)?;
    app.blocking(move |_| Ok(caller.registry.join(&caller.link, &token_hash)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The join token will not do here, since it can be read from user data.
async fn slurm(
    Joined(caller): Joined,
    State(app): State<App>,
) -> Result<Json<Membership>, ApiError> {
    caller.link.count(1)?;
    let membership =
        app.blocking(|it| Ok(it.controller().map(|it| it.membership().clone()))).await?;
    membership
        .map(Json)
        .ok_or_else(|| ApiError::bad_request("this server runs no Slurm of its own"))
}

async fn takeover(State(app): State<App>, headers: HeaderMap) -> Result<Json<Takeover>, ApiError> {
    let credential = bearer_token(&headers)?;
    app.reviewing(move |service| Ok(Json(service.reissue_token(&credential)?))).await
}

/// Answers once there is something to deliver, or else after the longest poll.
async fn commands(
    Joined(caller): Joined,
    JsonBody(poll): JsonBody<Poll>,
) -> Result<Json<PollResponse>, ApiError> {
    caller.link.count(1)?;
    let deadline = Instant::now() + node::LONGEST_POLL;
    let mut changes = caller.link.subscribe();
    loop {
        let (response, has_changes) = caller.registry.deliver(&caller.link, &poll)?;
        if has_changes || !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
            return Ok(Json(response));
        }
    }
}

async fn messages(
    Joined(caller): Joined,
    State(app): State<App>,
    JsonBody(messages): JsonBody<Vec<Message>>,
) -> Result<StatusCode, ApiError> {
    app.blocking(move |_| Ok(caller.registry.receive(&caller.link, messages)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
