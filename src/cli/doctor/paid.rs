//! A paid cloud: the limit on the bill, what its nodes are told at boot, and the account.

use std::{collections::BTreeSet, path::Path};

use super::{finding::of_check, quotas};
use crate::{
    cloud,
    cloud::{AccountSettings, Check},
    config::Settings,
    engine::azure_batch,
    gateway::BootScripts,
    plan::Planner,
    report::{
        Finding,
        Health::{Failed, Ok as Fine, Warning},
    },
    rest,
    units::{Arch, Elapsed},
};

/// Stands for a state folder's id. Nothing is made with it.
const STORE_ID: &str = "doctor";

pub(super) fn examine(
    account: &AccountSettings,
    settings: &Settings,
    planner: &Planner,
) -> Vec<Finding> {
    let mut findings = vec![limit(settings)];
    if let Some(setup) = settings.batch_setup() {
        let chosen = planner.offers().iter().filter(|offer| planner.admits_empty(offer));
        let node_types: Vec<_> = chosen.map(|offer| &*offer.node_type).collect();
        findings.extend(azure_batch::checks(&setup, &node_types).into_iter().map(of_check));
        findings.extend(quotas::examine(setup.quotas(), planner));
        return findings;
    }
    findings.extend(booting(settings, planner));
    findings.push(orphans(account, settings));
    match cloud::open_without_boot_script(account, &settings.catalog, settings.ownership(STORE_ID))
    {
        Ok(cloud) => {
            findings.extend(cloud.checks().into_iter().map(of_check));
            findings.extend(quotas::examine(cloud.quotas(), planner));
        }
        Err(error) => findings.push(Finding::new(Failed, "account", error)),
    }
    findings
}

fn limit(settings: &Settings) -> Finding {
    match settings.policy.max_hourly_cost {
        Some(limit) => Finding::new(Fine, "cost limit", format!("{limit} an hour")),
        None => {
            Finding::new(Warning, "cost limit", "there is none, so a mistake can run up any bill")
                .cured_by("give --max-hourly-cost")
        }
    }
}

fn orphans(account: &AccountSettings, settings: &Settings) -> Finding {
    const SUBJECT: &str = "node.orphan_limit";
    let Some(limit) = settings.node.orphan_limit else {
        let message = "it is off, so nodes bill for ever if their server is lost";
        return Finding::new(Warning, SUBJECT, message).cured_by("set it to a time such as 15m");
    };
    match account {
        AccountSettings::Azure(azure) if azure.identity.is_none() => {
            let message =
                "a node that has lost its server can only shut down, and Azure bills that";
            Finding::new(Warning, SUBJECT, message).cured_by(
                "set cloud.azure.identity to one that may delete it; see docs/reference/azure.md",
            )
        }
        _ => Finding::new(
            Fine,
            SUBJECT,
            format!("an empty node with no server ends in {}", Elapsed(limit)),
        ),
    }
}

pub(super) fn booting(settings: &Settings, planner: &Planner) -> Vec<Finding> {
    let boot = match BootScripts::new(settings, "", Path::new("")) {
        Ok(boot) => boot,
        Err(fault) => return vec![of_check(Check::of("boot script", Err(fault)))],
    };
    let size = format!("at most {} of {} bytes", boot.largest(), BootScripts::LARGEST_SCRIPT);
    let mut findings = vec![Finding::new(Fine, "boot script", size)];
    if settings.node.server_url.as_ref().is_some_and(rest::is_loopback) {
        let message = "it is a loopback address, which on a node is that node itself";
        let cure = "give the https:// address at which nodes reach the server";
        findings.push(Finding::new(Warning, "server.url", message).cured_by(cure));
    }
    if settings.node.join_script.is_none() && settings.own_slurm.is_none() {
        let message = "it is not set, so a node joins only if its image sees to that";
        let cure = "set it to the commands that join a node to the engine";
        findings.push(Finding::new(Warning, "engine.join_script", message).cured_by(cure));
    }
    // Other types are bought only on request, and a launch with no binary is refused at no cost.
    let chosen = planner.offers().iter().filter(|offer| planner.admits_empty(offer));
    for arch in chosen.map(|offer| offer.node_type.arch).collect::<BTreeSet<Arch>>() {
        let finding = boot.check_binary(arch).map(|()| "nodes can download it".to_owned());
        findings.push(of_check(Check::of(&format!("snugfit for {arch}"), finding)));
    }
    findings
}
