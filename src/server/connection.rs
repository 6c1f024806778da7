//! A client's connection, which is closed if the client reads too slowly.

use std::{
    io,
    io::IoSlice,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use super::replies::ReplyBudget;

/// How often a write that is blocked looks at the time and the budget.
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// The least rate at which a client must read, and how far it may fall behind that.
#[derive(Clone, Copy)]
pub(super) struct ReadRate {
    pub bytes_per_second: u32,
    pub lag: Duration,
}

impl ReadRate {
    pub(super) const USUAL: Self =
        Self { bytes_per_second: 16 << 10, lag: Duration::from_secs(30) };
    /// The rate that applies while other requests wait for the memory that replies hold.
    const CONTENDED: Self = Self { bytes_per_second: 1 << 20, lag: Duration::from_secs(3) };

    /// What is left of `lag` once the client has taken `bytes`.
    fn after_reading(self, lag: Duration, bytes: usize) -> Duration {
        lag.saturating_sub(Duration::from_secs(bytes as u64) / self.bytes_per_second)
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    budget: Arc<ReplyBudget>,
    usual_rate: ReadRate,
    /// The time for which writes have been blocked, less what the bytes that were read make up for.
    lag: Duration,
    /// Since when a write is blocked, and the timer that wakes it.
    blocked: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, budget: Arc<ReplyBudget>, usual_rate: ReadRate) -> Self {
        Self { stream, budget, usual_rate, lag: Duration::ZERO, blocked: None }
    }

    /// Passes on the result of a write, unless the client has fallen too far behind.
    fn check_lag(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let rate = if self.budget.is_exhausted() { ReadRate::CONTENDED } else { self.usual_rate };
        if let Some((since, _)) = self.blocked.take() {
            // Time for which the server itself was suspended must not count against the client.
            self.lag += since.elapsed().min(CHECK_EVERY * 4);
        }
        match written {
            Poll::Ready(Ok(bytes)) => self.lag = rate.after_reading(self.lag, bytes),
            Poll::Ready(Err(_)) => {}
            Poll::Pending if self.lag > rate.lag => {
                tracing::debug!("closed a connection whose client reads too slowly");
                // Otherwise the kernel keeps what is unsent, and goes on offering it.
                self.stream.set_zero_linger()?;
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            Poll::Pending => {
                let mut timer = Box::pin(sleep(CHECK_EVERY));
                if timer.as_mut().poll(context).is_ready() {
                    context.waker().wake_by_ref();
                }
                self.blocked = Some((Instant::now(), timer));
            }
        }
        written
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.check_lag(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
