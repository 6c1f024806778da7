//! What a user needs to know once the server is up.

use std::{io, io::Write, path::Path};

use super::files::Token;
use crate::{
    cli::logging::LogOptions,
    config::{CloudKind, Settings},
    model::Buying,
    report::printable_lines,
    server::TES_PREFIX,
    service::Service,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) struct Banner {
    url: String,
    is_dry_run: bool,
    token: String,
    authority: Option<String>,
    state: String,
    nodes: String,
    slurm: Option<String>,
    limits: String,
    runtime: String,
    folders: String,
}

impl Banner {
    pub(super) fn new(
        url: &str,
        token: Option<&Token>,
        authority: Option<String>,
        state_dir: &Path,
        runtime: String,
        service: &Service,
    ) -> anyhow::Result<Self> {
        let settings = service.settings();
        let mut nodes = nodes(&settings);
        if let Some(url) =
            settings.node.server_url.as_ref().filter(|_| service.registry().is_some())
        {
            nodes += &format!("; they call {}", url.as_str().trim_end_matches('/'));
        }
        if service.store().settings().buying()? != Buying::On {
            nodes += "; buying is PAUSED until `snugfit resume`";
        }
        Ok(Self {
            url: url.to_owned(),
            is_dry_run: service.is_dry_run(),
            token: match token {
                Some(token) => format!("in {}", token.place),
                None => "none: every user of this machine can run tasks".to_owned(),
            },
            authority,
            state: state_dir.display().to_string(),
            nodes,
            slurm: service.controller().map(|controller| controller.describe()),
            limits: limits(&settings),
            runtime,
            folders: folders(&settings),
        })
    }

    pub(super) fn show(&self, log: &LogOptions) {
        let Self {
            url,
            is_dry_run,
            token,
            authority,
            state,
            nodes,
            slurm,
            limits,
            runtime,
            folders,
        } = self;
        if log.is_json() {
            let (version, dry_run) = (VERSION, is_dry_run);
            tracing::info!(
                version,
                url,
                dry_run,
                token,
                authority,
                state,
                nodes,
                slurm,
                limits,
                runtime,
                folders,
                "listening"
            );
            return;
        }
        let manner = if *is_dry_run { ", as a dry run" } else { "" };
        let trust = authority.iter().map(|file| format!("\n  TLS      clients must trust {file}"));
        let slurm = slurm.iter().map(|slurm| format!("\n  Slurm    {slurm}"));
        let (trust, slurm): (String, String) = (trust.collect(), slurm.collect());
        let text = format!(
            "snugfit {VERSION} is listening on {url}{manner}
  TES      {url}{TES_PREFIX}
  Token    {token}{trust}
  State    {state}
  Nodes    {nodes}{slurm}
  Limits   {limits}
  Runtime  {runtime}
  Folders  {folders}"
        );
        // With standard error closed the banner has no reader.
        let _ = writeln!(io::stderr(), "{}", printable_lines(&text));
    }
}

fn nodes(settings: &Settings) -> String {
    match settings.cloud {
        _ if settings.has_only_fixed_nodes() => {
            format!("the cluster's own, through {}", settings.policy.engine.capabilities().title)
        }
        CloudKind::Local if settings.local_cloud.launcher.is_some() => {
            format!("started by the launcher, from {}", settings.catalog.origin())
        }
        CloudKind::Local if settings.catalog.is_this_machine() => "this machine".to_owned(),
        CloudKind::Local => format!("slices of this machine, from {}", settings.catalog.origin()),
        CloudKind::Paid(provider) => {
            let (engine, prices) = (settings.policy.engine, settings.catalog.origin());
            format!("on {provider}, with the engine {engine} and {prices}")
        }
    }
}

fn limits(settings: &Settings) -> String {
    let cost = match (settings.policy.max_hourly_cost, settings.cloud) {
        (Some(cost), _) => format!("{cost} an hour (--max-hourly-cost)"),
        (None, CloudKind::Local) => "none on cost, since nothing is paid for".to_owned(),
        (None, CloudKind::Paid(_)) => "NONE on cost (--max-hourly-cost)".to_owned(),
    };
    match settings.policy.max_nodes.filter(|_| !settings.catalog.is_this_machine()) {
        Some(nodes) => format!("{cost}; a fleet of {nodes} (--max-nodes)"),
        None => cost,
    }
}

fn folders(settings: &Settings) -> String {
    let paths = settings.runner.allowed_paths.iter().map(|path| path.display().to_string());
    match paths.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "none for inputs and outputs; add one with --allow-path".into(),
        paths => paths,
    }
}
