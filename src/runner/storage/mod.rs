//! Streaming files to and from object stores and the web. No error from here holds a secret.

#[cfg(feature = "clouds")]
mod aws_chain;
mod backoff;
mod buckets;
mod connector;
mod download;
mod error;
mod objects;
mod upload;
mod web;

pub(super) use objects::{Fetched, Object};
pub(super) use upload::{UploadTracker, is_marked};

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeSet,
    io,
    time::{Duration, Instant, SystemTime},
};

use tokio::{runtime, sync::Mutex, time};

use self::{
    backoff::Backoff,
    buckets::Buckets,
    error::{Kind, RequestError, TransientError},
};
use super::report::SharedReporter;
use crate::units::Elapsed;

/// A report holds a limited number of notes, so transfers add only this many.
const MAX_NOTES: usize = 10;

pub(super) struct Storage<'a> {
    runtime: runtime::Runtime,
    reporter: &'a SharedReporter,
    buckets: Buckets,
    /// Held during a multipart upload, so that only one upload has parts in memory.
    multipart_lock: Mutex<()>,
    web: OnceCell<reqwest::Client>,
    /// The modification time for every download whose source gives none, so that none looks staler
    /// than another.
    began: SystemTime,
    /// Servers whose retries have timed out. Each later request to one gets a single try.
    given_up: RefCell<BTreeSet<String>>,
    notes: RefCell<BTreeSet<String>>,
}

/// One try at a transfer.
struct Try {
    stall_timeout: Duration,
    /// Whether this try got further than any earlier one.
    has_advanced: Cell<bool>,
}

impl Try {
    async fn with_timeout<T>(
        &self,
        answer: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        self.with_extra_timeout(Duration::ZERO, answer).await
    }

    async fn with_extra_timeout<T>(
        &self,
        extra: Duration,
        answer: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        let result = time::timeout(self.stall_timeout + extra, answer).await;
        result.map_err(|_| RequestError::transient(Kind::Stalled, "the server has gone silent"))?
    }
}

impl<'a> Storage<'a> {
    pub(super) fn new(reporter: &'a SharedReporter) -> Result<Self, String> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot start transfers: {error}"))?;
        let (buckets, multipart_lock, web, given_up, notes) = Default::default();
        let began = SystemTime::now();
        Ok(Self { runtime, reporter, buckets, multipart_lock, web, began, given_up, notes })
    }

    pub(super) fn wait<T>(&self, transfers: impl Future<Output = T>) -> T {
        self.runtime.block_on(transfers)
    }

    /// Repeats `work` until it succeeds, fails permanently, or has made no progress for too long.
    /// The last case gives a `TimedOut` error. To cancel, drop the future.
    async fn retry<T>(
        &self,
        server: &str,
        mut work: impl AsyncFnMut(&Try) -> Result<T, RequestError>,
    ) -> io::Result<T> {
        let mut backoff = Backoff::default();
        loop {
            let this_try =
                Try { stall_timeout: backoff.stall_timeout(), has_advanced: Cell::new(false) };
            let began = Instant::now();
            let TransientError { cause, kind } = match work(&this_try).await {
                Ok(done) => {
                    self.given_up.borrow_mut().remove(server);
                    return Ok(done);
                }
                Err(RequestError::Permanent(error)) => return Err(error),
                Err(RequestError::Transient(transient)) => transient,
            };
            if this_try.has_advanced.get() {
                backoff = Backoff::default();
            }
            let limit = Elapsed(backoff::limit(kind));
            let pause = backoff.pause_after(kind, began.elapsed());
            let Some(pause) = pause.filter(|_| !self.given_up.borrow().contains(server)) else {
                self.given_up.borrow_mut().insert(server.to_owned());
                let fault = format!("{cause}, and that did not pass in {limit}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, fault));
            };
            self.note(format!("waiting for {server}: {cause}; trying again for up to {limit}"));
            // Add jitter, so that tasks that were refused together do not retry together.
            time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 10.0)).await;
        }
    }

    fn note(&self, note: String) {
        let mut notes = self.notes.borrow_mut();
        if notes.len() < MAX_NOTES && notes.insert(note.clone()) {
            let mut reporter = self.reporter.borrow_mut();
            reporter.note(note);
            reporter.publish();
        }
    }
}
