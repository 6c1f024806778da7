//! The options that `serve` shares with `doctor` and `run`, besides those of the fleet.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs},
    path,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{
    cli::{fleet::FleetOptions, runtime::RuntimeOptions},
    config::{Purpose, RawSettings},
    protocol::{RunnerSettings, state_folder},
    server::Identity,
};

/// Where `serve` listens without `--listen`.
pub(in crate::cli) const USUAL_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8000));

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct TaskOptions {
    /// Where tasks, nodes and the token are kept [default: ~/.local/state/snugfit]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    pub runtime: RuntimeOptions,
}

impl TaskOptions {
    pub(in crate::cli) fn state_dir(&self) -> anyhow::Result<PathBuf> {
        absolute_state_dir(self.state_dir.clone())
    }

    pub(in crate::cli) fn raw_settings(&self, fleet: &FleetOptions) -> anyhow::Result<RawSettings> {
        Ok(self.runtime.added_to(fleet.raw_settings(Purpose::Serve)?))
    }
}

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct TlsOptions {
    /// Serve HTTPS with this PEM certificate chain [default: beyond loopback, the server's own]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Do without TLS although the address is not loopback, as behind a proxy that does TLS
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key"])]
    plain_http: bool,
}

impl TlsOptions {
    /// Whether the user has said how TLS is done. If not, the server makes its own certificate.
    pub(super) fn is_given(&self) -> bool {
        self.plain_http || self.tls_cert.is_some()
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        Some(Identity { certificate: self.tls_cert.clone()?, key: self.tls_key.clone()? })
    }

    pub(in crate::cli) fn key(&self) -> Option<&Path> {
        self.tls_key.as_deref()
    }
}

/// The folder that `--state-dir` gives, or the usual one.
pub(in crate::cli) fn absolute_state_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let folder = given.or_else(state_folder::default_path);
    let folder = folder.context("there is no home folder for the state; give --state-dir")?;
    path::absolute(folder).context("--state-dir")
}

pub(in crate::cli) fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub(in crate::cli) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let mut found: Vec<_> = text.to_socket_addrs().into_iter().flatten().collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    found.first().copied().ok_or("give an address and a port, such as 127.0.0.1:8000 or [::]:8000")
}

/// Puts the server's own secrets out of tasks' reach, even inside an allowed folder.
pub(in crate::cli) fn hiding(
    secrets: [Option<&Path>; 3],
    runner: &RunnerSettings,
) -> io::Result<RunnerSettings> {
    let mut runner = runner.clone();
    for secret in secrets.into_iter().flatten() {
        runner.hidden_paths.push(path::absolute(secret)?);
    }
    Ok(runner)
}
