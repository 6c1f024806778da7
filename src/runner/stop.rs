//! Whether this process has received a stop signal. Long operations check between their steps.

use std::{
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::future::{Either, select};
use signal_hook::consts::{SIGINT, SIGTERM};

const POLL: Duration = Duration::from_millis(50);

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub(super) fn listen() -> io::Result<()> {
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
    }
    Ok(())
}

/// The status to exit with, once a stop signal has come.
pub(super) fn status() -> Option<u8> {
    let signal = SIGNAL.load(Ordering::Relaxed);
    (signal != 0).then(|| 128 + signal as u8)
}

pub(super) fn check() -> io::Result<()> {
    status().map_or(Ok(()), |_| Err(io::Error::other("the task was stopped")))
}

/// Runs `work`, and cancels it when a stop signal comes.
pub(super) async fn or_stopped<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    check()?;
    or_stopped_after(Duration::ZERO, work).await
}

/// Runs `work`, and cancels it if it has not ended within `grace` of a stop signal.
pub(super) async fn or_stopped_after<T>(
    grace: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let stopped = async {
        loop {
            if let Err(error) = check() {
                tokio::time::sleep(grace).await;
                return Err(error);
            }
            tokio::time::sleep(POLL).await;
        }
    };
    match select(Box::pin(stopped), Box::pin(work)).await {
        Either::Left((outcome, _)) | Either::Right((outcome, _)) => outcome,
    }
}
