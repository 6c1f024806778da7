//! A run on this machine, which keeps no state and whose tasks die with it.

use std::sync::Arc;

use anyhow::Context;

use super::{Args, Ran, interrupts::Interrupts, progress::Progress};
use crate::{
    cli::output,
    config::Settings,
    control::State,
    service::{Driver, LocalHost, TaskList},
};

pub(super) fn run(args: &Args, batch: &TaskList, settings: &Settings) -> anyhow::Result<Ran> {
    let Settings { catalog, policy, control, local_cloud, .. } = settings;
    let driver = Driver::new(State::new(catalog, policy, control.clone())?);
    if !catalog.is_this_machine() {
        output::notice("the nodes are slices of this machine, so their prices are only nominal");
    }
    let interrupts = Interrupts::forward_to(driver.post())?;
    let site = LocalHost::open(local_cloud.clone(), output::notice)
        .context("cannot make the run's folder; set TMPDIR to a folder that you can write to")?;
    let outcome =
        Progress::new(batch, args.file.is_none(), args.json).and_then(|(mut progress, streams)| {
            let post = driver.post();
            let report = Arc::new(move |fact| post.fact(fact));
            let adapters = site.connect(catalog, control.growth.clone(), streams, report)?;
            Ok((driver.run(batch, adapters, &mut progress), progress.finish()))
        });
    if let Err(error) = site.close() {
        output::notice(&format!("cannot clean up, which the next run will try again: {error}"));
    }
    let (summary, events) = outcome.context("cannot start the run")?;
    Ok(Ran { summary, events, interrupt_status: interrupts.status(), is_fleet_left: false })
}
