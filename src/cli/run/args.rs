//! The arguments of `snugfit run`.

use std::{net::SocketAddr, path::PathBuf};

use clap::builder::NonEmptyStringValueParser;

use crate::{
    cli::{fleet::FleetOptions, runtime::RuntimeOptions, serve},
    units::{Bytes, Millicores},
};

/// Run a file's tasks, or one command, on this machine or in a cloud
///
/// Here, each task runs in the current folder, with TMPDIR set to its scratch. As root, it is held to its
/// cpus and memory, and its scratch is a filesystem that grows. A task with an image runs in a
/// container. In a cloud every task has an image, and the price is put to you first. Everything
/// is removed at the end.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "snugfit run [OPTIONS] FILE\n       snugfit run [OPTIONS] -- CMD...",
    after_help = "\
Examples:
  snugfit run tasks.csv
  snugfit run tasks.csv --catalog nodes.csv --html report.html
  snugfit run --cpus 2 --memory 4GiB --disk 10GiB -- sort -o sorted.txt big.txt
  snugfit run --image ubuntu:24.04 -- sort -o sorted.txt big.txt
  snugfit run tasks.json --config batch.toml --yes"
)]
pub(in crate::cli) struct Args {
    /// A task table (CSV or TSV) with a `command` column, or TES JSON; `-` reads standard input
    pub file: Option<PathBuf>,

    /// Caught only to say that a command goes after `--`
    #[arg(hide = true)]
    pub stray: Vec<String>,

    /// One program and its arguments. It reads standard input, and its status is returned
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,

    /// CMD's cpus [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub cpus: Option<Millicores>,

    /// CMD's memory [default: 2GiB, or all that a smaller machine has]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Bytes>,

    /// CMD's scratch, before it grows [default: 20GiB]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Bytes>,

    /// Run CMD in a container of this image, with the current folder mounted if it runs here
    /// [default: none; debian:13 on another machine]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub image: Option<String>,

    #[command(flatten)]
    pub runtime: RuntimeOptions,

    /// Print one JSON document; tasks' output then goes to standard error
    #[arg(long)]
    pub json: bool,

    /// Also write a self-contained report with a timeline
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    #[command(flatten)]
    pub fleet: FleetOptions,

    #[command(flatten)]
    pub remote: RemoteOptions,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "On other machines")]
pub(in crate::cli) struct RemoteOptions {
    /// Agree to a paid cloud's price without being asked
    #[arg(long, short)]
    pub yes: bool,

    /// The address and port that nodes call [default: this machine's own, and any free port]
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    pub listen: Option<SocketAddr>,

    #[command(flatten)]
    pub tls: serve::TlsOptions,
}
