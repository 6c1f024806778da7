//! The time by which a call must be over, and the ways to wait within it.

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

const FIRST_POLL_PAUSE: Duration = Duration::from_millis(100);
const MAX_POLL_PAUSE: Duration = Duration::from_secs(4);

/// The runtime's worker thread runs between calls too, since credential crates refresh tokens in
/// the background.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("credentials").enable_all();
    builder.build().expect("a thread for credentials")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    pub(crate) fn after(time: Duration) -> Self {
        Self(Instant::now() + time)
    }

    pub(crate) fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Sleeps for `time` and returns true. Returns false at once if that would pass the deadline.
    pub(crate) fn pause(self, time: Duration) -> bool {
        let fits = time < self.left();
        if fits {
            thread::sleep(time);
        }
        fits
    }

    /// Calls `check` at growing intervals until it returns a value or an error. `None` if time runs
    /// out.
    pub(crate) fn poll<T, E>(
        self,
        mut check: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        let mut pause = FIRST_POLL_PAUSE;
        loop {
            let found = check()?;
            if found.is_some() || !self.pause(jittered(pause)) {
                return Ok(found);
            }
            pause = MAX_POLL_PAUSE.min(pause * 2);
        }
    }

    /// Runs an async crate's work. `None` if time runs out. Not to be called from async code.
    pub(crate) fn block_on<T>(self, work: impl Future<Output = T>) -> Option<T> {
        RUNTIME.block_on(async { tokio::time::timeout(self.left(), work).await.ok() })
    }
}

/// A random duration between half of `time` and all of it, so that calls that failed together do
/// not retry together.
pub(super) fn jittered(time: Duration) -> Duration {
    time.mul_f64(0.5 + fastrand::f64() / 2.0)
}
