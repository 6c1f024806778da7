//! Reading a request's body within the limits of size and time.

use std::time::Duration;

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    extract::{FromRequest, Request},
    http::{StatusCode, header},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use super::ApiError;
use crate::units::Bytes;

pub(super) const MAX_BODY: Bytes = Bytes::mib(16);
/// The limit for the routes whose bodies are a few settings or sizes.
const MAX_SMALL_BODY: Bytes = Bytes::mib(1);
const BODY_TIME: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read for.
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// Bodies past each size take turns, which bounds the memory that they take together.
const LARGE_BODY: Bytes = Bytes::new(256 << 10);
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);
static TURNS: [(Bytes, &Semaphore); 2] =
    [(Bytes::new(16 << 10), &MEDIUM_BODIES), (LARGE_BODY, &LARGE_BODIES)];
static MEDIUM_BODIES: Semaphore = Semaphore::const_new(256);
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_mins(5);

/// A whole body. It holds its turn, so keep it for as long as anything that was parsed from it.
pub(super) struct Received {
    bytes: Vec<u8>,
    turns: Vec<SemaphorePermit<'static>>,
}

impl Received {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A small JSON body, whatever its `Content-Type` says: `curl -d` calls it a form.
///
/// An error may quote the body, so this is not for bodies that hold secrets.
pub(crate) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = serde_json::from_slice(&read(request, MAX_SMALL_BODY).await?.bytes);
        let refuse = |error| ApiError::bad_request(format!("the body is not as expected: {error}"));
        body.map(Self).map_err(refuse)
    }
}

pub(super) async fn read(request: Request, limit: Bytes) -> Result<Received, ApiError> {
    read_within(BODY_TIME, request, limit).await
}

async fn read_within(time: Duration, request: Request, limit: Bytes) -> Result<Received, ApiError> {
    if request.body().size_hint().lower() > limit.get() {
        discard(request);
        return Err(too_large(limit));
    }
    collect(request.into_body(), limit, time).await
}

async fn collect(body: Body, limit: Bytes, time: Duration) -> Result<Received, ApiError> {
    let late = |_| {
        let message = format!("the body took over {time:?} to arrive; send it again");
        ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let (mut chunks, mut deadline) = (body.into_data_stream(), Instant::now() + time);
    let mut received = Received { bytes: Vec::new(), turns: Vec::new() };
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(late)? {
        let chunk =
            chunk.map_err(|_| ApiError::bad_request("the body broke off; send it again"))?;
        let size = Bytes::new((received.bytes.len() + chunk.len()) as u64);
        if size > limit {
            drain(chunks);
            return Err(too_large(limit));
        }
        while let Some((_, turns)) = TURNS.get(received.turns.len()).filter(|it| size > it.0) {
            let began = Instant::now();
            let turn = timeout(LONGEST_WAIT_FOR_TURN, turns.acquire()).await;
            let turn =
                turn.map_err(|_| ApiError::busy("other clients are sending large bodies"))?;
            received.turns.push(turn.map_err(ApiError::internal)?);
            // The wait for a turn does not count against the client's time.
            deadline += began.elapsed();
        }
        received.bytes.extend_from_slice(&chunk);
    }
    Ok(received)
}

fn too_large(limit: Bytes) -> ApiError {
    let cure = "put large content in storage and give its URL";
    let message = format!("the body is larger than the limit of {limit}; {cure}");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Reads and drops the body of a refused request. Most clients read no reply until they have sent
/// everything, and would otherwise see only a reset connection.
pub(super) fn discard(request: Request) {
    if !request.body().is_end_stream() && !request.headers().contains_key(header::EXPECT) {
        drain(request.into_body().into_data_stream());
    }
}

fn drain(mut chunks: BodyDataStream) {
    tokio::spawn(timeout(
        DISCARD_TIME,
        async move { while let Some(Ok(_)) = chunks.next().await {} },
    ));
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use futures_util::{future::join_all, stream};

    use super::*;

    #[test]
    fn large_bodies_that_stall_are_refused_and_cost_the_next_one_only_time() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let turns = LARGE_BODIES.available_permits();
        let beginning =
            || stream::iter([std::io::Result::Ok(vec![b' '; LARGE_BODY.get() as usize + 1])]);
        let read = |milliseconds, body| async move {
            let time = Duration::from_millis(milliseconds);
            let received = read_within(time, Request::new(body), MAX_BODY).await;
            received.map_or_else(|refusal| refusal.into_response().status(), |_| StatusCode::OK)
        };
        let stalled = || read(200, Body::from_stream(beginning().chain(stream::pending())));
        let whole = read(20, Body::from_stream(beginning()));
        let statuses = runtime.block_on(join_all([stalled(), stalled(), whole]));
        assert_eq!(statuses, [408, 408, 200]);
        assert_eq!(LARGE_BODIES.available_permits(), turns);
    }
}
