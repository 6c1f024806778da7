//! The service's log, on standard error.

use std::io;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::{
    Registry,
    filter::{LevelFilter, Targets},
    fmt,
    fmt::format::DefaultFields,
    prelude::*,
};

#[derive(Debug, clap::Args)]
pub(super) struct LogOptions {
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// The least that is logged: error, warn, info, or debug, which adds every request
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    pub(super) fn is_json(&self) -> bool {
        self.log_format == Format::Json
    }

    pub(super) fn start(&self) {
        let lines = lines();
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(targets(self.log_level)).init();
    }
}

/// Logs only warnings and errors, for a command that runs a service and shows its own progress.
pub(super) fn start_warnings() {
    tracing_subscriber::registry().with(lines().without_time()).with(targets(Level::WARN)).init();
}

fn lines() -> fmt::Layer<Registry, DefaultFields, fmt::format::Format, fn() -> io::Stderr> {
    // The layer would panic while reporting that standard error is closed.
    fmt::layer().with_target(false).log_internal_errors(false).with_writer(io::stderr)
}

fn targets(level: Level) -> Targets {
    // Below a warning, libraries may log the headers that they sign.
    Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), level)
        // This crate logs every failed try, and the engine reports the first already.
        .with_target("kube_client", LevelFilter::OFF)
        .with_default(level.min(Level::WARN))
}
