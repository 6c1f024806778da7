//! snugfit's own Slurm: its programs, the nodes' image, and a trial of its controller.

use std::{env, fs, path::Path};

use uuid::Uuid;

use super::finding::of_check;
use crate::{
    config::Settings,
    engine::slurm::{Controller, ControllerSettings, ControllerSetup},
    protocol::Check,
    report::{
        Finding,
        Health::{Failed, Ok as Fine},
    },
    rest,
    service::check_own_slurm,
    store::Store,
};

pub(super) fn examine(
    own: ControllerSettings,
    settings: &Settings,
    state_dir: &Path,
) -> Vec<Finding> {
    if let Err(fault) = check_own_slurm(settings) {
        return vec![of_check(Check::of("Slurm", Err(fault)))];
    }
    let is_stock = settings.account.as_ref().is_some_and(|it| it.has_only_stock_images());
    let image = match own.distribution.filter(|_| is_stock) {
        Some(stock) => format!("the stock image of {stock}, which installs what it lacks"),
        None => {
            "your own, which must have this machine's release of Slurm, or install it".to_owned()
        }
    };
    let mut findings = vec![Finding::new(Fine, "nodes' image", image)];
    // No node could call a loopback address, which another check reports.
    let is_reachable = settings.node.server_url.as_ref().is_some_and(|it| !rest::is_loopback(it));
    let host = settings.node.server_host().filter(|_| is_reachable);
    findings.extend(host.map(|host| trial(own, settings, host, state_dir)));
    findings
}

/// Starts a controller with a key of its own in a temporary folder, and stops it again.
fn trial(own: ControllerSettings, settings: &Settings, host: &str, state_dir: &Path) -> Finding {
    let folder = env::temp_dir().join(format!("snugfit-{}", Uuid::new_v4().simple()));
    // A server that is running has the port.
    let port = if Store::is_in_use(state_dir).is_ok_and(|it| it) { 0 } else { own.port };
    let started = Controller::start(&ControllerSetup {
        settings: ControllerSettings { port, is_default: false, ..own },
        folder: &folder,
        host,
        hold_limit: settings.control.growth.hold_limit,
        catalog: &settings.catalog,
    });
    let release = started.and_then(|it| it.ping().map(|()| it.membership().release));
    let _ = fs::remove_dir_all(&folder);
    match release {
        Ok(release) => {
            Finding::new(Fine, "Slurm", format!("{release} starts, and answers on {host}"))
        }
        Err(error) => Finding::new(Failed, "Slurm", error),
    }
}
