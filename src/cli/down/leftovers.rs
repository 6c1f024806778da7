//! What a paid cloud still holds for the cluster, whether or not any state folder knows of it.

use std::time::Duration;

use anyhow::{Context, bail};

use super::Outcome;
use crate::{
    cli::output,
    cloud,
    cloud::{Owned, Ownership, Swept},
    config::Settings,
    engine::azure_batch,
    report::{admin::holdings, counted},
};

const LISTING_PAUSE: Duration = Duration::from_secs(2);

/// Adds what it deletes to `so_far`, and fails if anything is left.
pub(super) fn delete(settings: &Settings, so_far: Outcome) -> anyhow::Result<Outcome> {
    let Some(account) = &settings.account else { return Ok(so_far) };
    let (provider, region) = (account.provider(), settings.region.as_deref());
    let place = region.map_or(provider.to_string(), |region| format!("{provider} {region}"));
    let tag = format!("{}={}", Ownership::CLUSTER_TAG, settings.cluster);
    output::notice(&format!("looking in {place} for whatever is tagged {tag}"));
    if let Some(setup) = settings.batch_setup() {
        let announce = |pool: &str, nodes| {
            output::notice(&format!(
                "deleting the pool {pool}, with {}",
                counted(nodes as u64, "node")
            ));
        };
        let nodes = azure_batch::delete_all(&setup, announce)
            .context("pools may be left in Azure Batch; mend this, and run `snugfit down` again")?;
        return Ok(Outcome { deleted_nodes: so_far.deleted_nodes + nodes as u64, ..so_far });
    }
    let announce = |found: &[Owned]| {
        let (nodes, volumes) = count(found);
        output::notice(&format!("deleting {}", holdings(nodes, volumes)));
    };
    let Swept { deleted, left, foreign } =
        cloud::open_without_boot_script(account, &settings.catalog, settings.ownership(""))
            .and_then(|account| cloud::sweep(account.as_ref(), LISTING_PAUSE, announce))
            .with_context(|| format!("cannot tell what is left in {place}"))?;
    if foreign > 0 {
        output::notice(&format!(
            "{foreign} machines and disks in other regions have that tag too, and are left alone; \
             name their --region to delete them"
        ));
    }
    let (nodes, volumes) = count(&deleted);
    let (deleted_nodes, deleted_volumes) =
        (so_far.deleted_nodes + nodes, so_far.deleted_volumes + volumes);
    if !left.is_empty() {
        let lines: Vec<String> = left.iter().map(|(it, why)| format!("\n  {it}: {why}")).collect();
        let deleted = holdings(deleted_nodes, deleted_volumes);
        bail!(
            "deleted {deleted}, but these still bill; mend the cause, and run `snugfit down` \
             again:{}",
            lines.concat()
        );
    }
    Ok(Outcome { deleted_nodes, deleted_volumes, ..so_far })
}

/// The numbers of nodes and of volumes.
fn count<'a>(things: impl IntoIterator<Item = &'a Owned>) -> (u64, u64) {
    things.into_iter().fold((0, 0), |(nodes, volumes), it| match it {
        Owned::Node(_) => (nodes + 1, volumes),
        Owned::Volume(_) => (nodes, volumes + 1),
    })
}
