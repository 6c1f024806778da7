//! `snugfit nodes`, `cost`, `pause` and `resume`.

use std::io::Write;

use super::ClientOptions;
use crate::{
    cli::output,
    protocol::admin::{Cost, CostQuery, Fleet, Overview},
    report::admin::{buying_notice, holdings, write_cost, write_nodes},
};

/// List a server's nodes, with their load and cost
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct NodesArgs {
    #[command(flatten)]
    client: ClientOptions,
}

/// Show what was spent, split into compute, disk and idle
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Compute is the part of the machines that running tasks had reserved, and idle is the rest.

Examples:
  snugfit cost --since 24h
  snugfit cost --by tag:grant --since 2026-07-01 --json")]
pub(in crate::cli) struct CostArgs {
    /// What a row stands for [default: workflow]
    #[arg(long, value_name = "workflow|kind|tag:KEY")]
    by: Option<String>,

    /// Count only the last 24h or 7d, or from a date or time: 2026-07-01, 2026-07-01T09:00+02:00.
    /// With no offset it is UTC
    #[arg(long, value_name = "T")]
    since: Option<String>,

    #[command(flatten)]
    client: ClientOptions,
}

/// Stop buying nodes, also after a restart. Those that are there carry on
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct PauseArgs {
    #[command(flatten)]
    client: ClientOptions,
}

/// Start buying nodes again, after `pause` or `down`
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct ResumeArgs {
    #[command(flatten)]
    client: ClientOptions,
}

pub(super) fn nodes(NodesArgs { client: options }: &NodesArgs) -> anyhow::Result<()> {
    let fleet: Fleet = options.connect()?.get(&["nodes"], &())?;
    options.show(&fleet, |out| write_nodes(out, &fleet, output::width()))?;
    buying_notice(fleet.buying).inspect(|notice| output::notice(notice));
    note_dry_run(fleet.dry_run);
    Ok(())
}

pub(super) fn cost(CostArgs { by, since, client: options }: CostArgs) -> anyhow::Result<()> {
    let cost: Cost = options.connect()?.get(&["cost"], &CostQuery { by, since })?;
    options.show(&cost, |out| write_cost(out, &cost, output::width()))?;
    note_dry_run(cost.dry_run);
    Ok(())
}

fn note_dry_run(is_dry_run: bool) {
    if is_dry_run {
        output::notice("this is a dry run, so its nodes and bills are imagined");
    }
}

pub(super) fn pause(PauseArgs { client: options }: &PauseArgs) -> anyhow::Result<()> {
    let overview: Overview = options.connect()?.post_query(&["pause"], &())?;
    options.show(&overview, |out| {
        writeln!(out, "No node will be bought until `snugfit resume`.")?;
        let Overview { nodes, volumes, hourly_cost, free, .. } = overview;
        if nodes + volumes > 0 {
            let price =
                if free { String::new() } else { format!(", at {} an hour", hourly_cost.0) };
            let left = holdings(nodes, volumes);
            writeln!(out, "The fleet still has {left}{price}; `snugfit down` removes them.")?;
        }
        Ok(())
    })
}

pub(super) fn resume(ResumeArgs { client: options }: &ResumeArgs) -> anyhow::Result<()> {
    let overview: Overview = options.connect()?.post_query(&["resume"], &())?;
    options.show(&overview, |out| writeln!(out, "Nodes are bought again as tasks need them."))
}
