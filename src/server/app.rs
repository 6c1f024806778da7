//! What the handlers share.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

use super::ApiError;
use crate::{protocol::RunnerSettings, service::Service};

/// How many calls that take much memory, or hold a read connection for long, may run at once.
const HEAVY_CALLS: usize = 2;
/// How many calls may wait for the disk at once. The limit leaves threads for status reads.
const WRITES: usize = 256;
/// How many calls may wait for a cloud's volume at once, and how many may review an unknown token.
const OUTSIDE_CALLS: usize = 32;
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct App {
    pub service: Service,
    pub runner: Arc<RunnerSettings>,
    /// Where this machine reaches the server.
    pub url: Arc<str>,
    heavy_calls: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    resizes: Arc<Semaphore>,
    reviews: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new(service: Service, runner: RunnerSettings, url: &str) -> Self {
        Self {
            service,
            runner: Arc::new(runner),
            url: url.into(),
            heavy_calls: Arc::new(Semaphore::new(HEAVY_CALLS)),
            writes: Arc::new(Semaphore::new(WRITES)),
            resizes: Arc::new(Semaphore::new(OUTSIDE_CALLS)),
            reviews: Arc::new(Semaphore::new(OUTSIDE_CALLS)),
        }
    }

    /// Runs `call` on a thread that may block, as every call of the service and the store does.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let service = self.service.clone();
        tokio::task::spawn_blocking(move || call(&service)).await.map_err(ApiError::internal)?
    }

    /// Like [`Self::blocking`], for scans and large documents, which take turns.
    pub(crate) async fn heavy<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.in_turn(&self.heavy_calls, call).await
    }

    /// Like [`Self::blocking`], for the writes that clients send by the thousand.
    pub(super) async fn writing<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.in_turn(&self.writes, call).await
    }

    /// Like [`Self::blocking`], for a call that waits minutes for a volume.
    pub(super) async fn resizing<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.in_turn(&self.resizes, call).await
    }

    /// Like [`Self::blocking`], for asking the engine about a credential, which anyone can cause.
    pub(super) async fn reviewing<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.in_turn(&self.reviews, call).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        call: impl FnOnce(&Service) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = timeout(LONGEST_WAIT_FOR_TURN, Arc::clone(turns).acquire_owned()).await;
        let turn =
            turn.map_err(|_| ApiError::busy("too many requests like this one are waiting"))?;
        let turn = turn.map_err(ApiError::internal)?;
        // The call goes on if its client hangs up, so it is the call that holds the turn. The turn
        // comes back with the result, so that results cannot pile up before they are sent.
        let (result, _turn) = self.blocking(move |service| Ok((call(service), turn))).await?;
        result
    }
}
