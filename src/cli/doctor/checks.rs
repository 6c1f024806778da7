//! Trying all that a run or a server will need, before anything is bought.

use std::{collections::BTreeSet, path::Path};

use super::{engine, machine, own_slurm, paid};
use crate::{
    config::{CloudKind, Settings},
    control::State,
    model::Market,
    plan::{Planner, PolicyError},
    report::{
        Finding,
        Health::{Failed, Ok as Fine, Warning},
    },
    service::check_built,
};

/// Fails only for settings with which there is nothing to try.
pub(crate) fn examine(settings: &Settings, state_dir: &Path) -> Result<Vec<Finding>, PolicyError> {
    State::check(&settings.catalog, &settings.policy)?;
    let planner = Planner::new(&settings.catalog, &settings.policy)?;
    let mut findings = vec![summary(settings, &planner)];
    findings.extend(settings.notices.iter().map(|it| Finding::new(Warning, "settings", it)));
    findings.extend(spot(settings, &planner));
    if let Err(refusal) = check_built(settings) {
        findings.push(Finding::new(Failed, "build", refusal));
        return Ok(findings);
    }
    findings.extend(match settings.own_slurm {
        Some(own) => own_slurm::examine(own, settings, state_dir),
        None => engine::examine(settings, &planner),
    });
    findings.push(machine::state_folder(state_dir));
    findings.extend(match &settings.account {
        Some(account) => paid::examine(account, settings, &planner),
        None if settings.local_cloud.launcher.is_some() => paid::booting(settings, &planner),
        None if settings.has_only_fixed_nodes() => Vec::new(),
        None => machine::examine(settings),
    });
    Ok(findings)
}

fn summary(settings: &Settings, planner: &Planner) -> Finding {
    if settings.has_only_fixed_nodes() {
        let engine = settings.policy.engine;
        return Finding::new(
            Fine,
            "settings",
            format!("no cloud, engine {engine} on its own nodes"),
        );
    }
    let open = planner.offers().iter().filter(|offer| offer.barrier.is_none());
    let types: BTreeSet<&str> = open.map(|offer| offer.node_type.name.as_str()).collect();
    if types.is_empty() {
        return Finding::new(Failed, "settings", "no node type may be bought")
            .cured_by("widen --node-types, --exclude-node-types or fleet.architectures");
    }
    let cloud = match settings.cloud {
        CloudKind::Local => "local".to_owned(),
        CloudKind::Paid(provider) => provider.to_string(),
    };
    let (engine, origin) = (settings.policy.engine, settings.catalog.origin());
    let message =
        format!("cloud {cloud}, engine {engine}, node types: {} from {origin}", types.len());
    Finding::new(Fine, "settings", message)
}

/// Some catalogs have no spot prices, and none is made up.
fn spot(settings: &Settings, planner: &Planner) -> Option<Finding> {
    let has_prices = planner.offers().iter().any(|offer| offer.market == Market::Spot);
    (settings.policy.spot && !has_prices).then(|| {
        Finding::new(Warning, "spot", "the catalog has no spot prices, so all is bought on demand")
            .cured_by("run `snugfit catalog refresh`, or give a ceiling: --node-types TYPE:0.42")
    })
}
