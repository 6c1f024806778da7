//! `snugfit connect`.

use std::{fs, io::Write, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::{net::TcpListener, runtime};

use super::target::{AccountOptions, TargetOptions};
use crate::{
    cli::{
        output,
        serve::{Token, address, is_loopback},
        signals,
    },
    client::{Connection, Tunnel},
    protocol::state_folder::TOKEN_VARIABLE,
    report::admin::write_json,
};

/// Offer an installation's server on this machine, until Ctrl-C
///
/// Workflow engines, the dashboard and the other commands then use it as they would a local server,
/// with its token.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit connect
  snugfit connect --cloud aws --region eu-west-1 --name lab
  snugfit connect --address 203.0.113.9:8000 --ca-cert ca.pem")]
pub(in crate::cli) struct Args {
    /// The loopback address and port to offer it on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000", value_parser = address)]
    listen: SocketAddr,

    /// The server's host and port, instead of asking a cloud. Its token is SNUGFIT_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = address, requires = "ca_cert")]
    #[arg(conflicts_with_all = ["cloud", "region", "name"])]
    address: Option<SocketAddr>,

    /// The PEM file of that server's own authority
    #[arg(long, value_name = "FILE", requires = "address")]
    ca_cert: Option<PathBuf>,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    account: AccountOptions,
}

pub(in crate::cli) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(
        is_loopback(args.listen),
        "--listen {} is not loopback, so the token would cross the network unencrypted",
        args.listen
    );
    let (tunnel, token) = args.tunnel()?;
    let runtime = runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(tunnel.check())?;
    let listener = runtime.block_on(TcpListener::bind(args.listen)).with_context(|| {
        format!("cannot listen on {}; stop what is there, or give another --listen", args.listen)
    })?;
    let url = format!("http://{}", listener.local_addr()?);
    let mut signals = signals::requests_to_end()?;
    let state_dir = args.target.state_dir()?;
    let connection = Connection::open(&state_dir, &url, &token)?.with_context(|| {
        let folder = state_dir.display();
        format!("a server or a connection is using {folder}; stop it, or give another --state-dir")
    })?;
    runtime.spawn(Arc::new(tunnel).serve(listener, output::notice));

    let token_file = connection.token_file().display().to_string();
    output::print(|out| {
        if args.target.json {
            return write_json(out, &json!({"url": url, "token_file": token_file}));
        }
        let quoted = shlex::try_quote(&token_file).unwrap_or_default();
        writeln!(
            out,
            "The server and its dashboard are at {url} until Ctrl-C. Tasks carry on without this.\n\
             snugfit's commands find it. For a workflow engine, run:\n  \
             export {TOKEN_VARIABLE}=$(cat {quoted})"
        )
    })?;
    signals.forever().next();
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Also returns the server's token.
    fn tunnel(&self) -> anyhow::Result<(Tunnel, String)> {
        if let Some((address, file)) = self.address.zip(self.ca_cert.as_ref()) {
            let token = Token::from_environment()?;
            let token = token.with_context(|| format!("set {TOKEN_VARIABLE} to the server's"))?;
            let place = || format!("--ca-cert {}", file.display());
            let authority = fs::read_to_string(file).with_context(place)?;
            let tunnel = Tunnel::new(address, &authority, Box::new(|| None)).with_context(place)?;
            return Ok((tunnel, token.secret));
        }
        let target = self.target.resolve(self.account.raw_settings()?)?;
        let aws = target.aws("only AWS can be asked for a server; give --address and --ca-cert")?;
        cfg_select! {
            feature = "clouds" => super::aws::tunnel(&target, aws),
            _ => unreachable!("{aws:?} needs the feature `clouds`"),
        }
    }
}
