//! A run on this machine, which keeps no state and whose tasks die with it.

use std::io;

use anyhow::Context;

use super::{Args, RunOutcome, interrupts::Interrupts, progress::Progress};
use crate::{
    cli::output,
    config::Settings,
    control::{ControlSettings, State},
    service::{Inbox, LocalHost, TaskList, run_locally},
};

pub(super) fn run(
    args: &Args,
    tasks: &TaskList,
    settings: &Settings,
) -> anyhow::Result<RunOutcome> {
    let Settings { catalog, policy, control, local_cloud, .. } = settings;
    State::check(catalog, policy)?;
    let inbox = Inbox::new();
    if !catalog.is_this_machine() {
        output::notice("the nodes are slices of this machine, so their prices are only nominal");
    }
    let interrupts = Interrupts::forward_to(inbox.sender())?;
    let host = LocalHost::open(local_cloud.clone(), output::notice)
        .context("cannot make the run's folder; set TMPDIR to a folder that you can write to")?;
    let sizing = host.confine(control.sizing, output::notice);
    let outcome =
        Progress::new(tasks, args.file.is_none(), args.json).and_then(|(mut progress, streams)| {
            let control = ControlSettings { sizing, ..control.clone() };
            let state = State::new(catalog, policy, control.clone()).map_err(io::Error::other)?;
            let report = inbox.sender().reporter();
            let adapters = host.connect(catalog, control.growth.clone(), streams, report)?;
            Ok((run_locally(tasks, state, inbox, adapters, &mut progress), progress.finish()))
        });
    if let Err(error) = host.close() {
        output::notice(&format!("cannot clean up, which the next run will try again: {error}"));
    }
    let (summary, events) = outcome.context("cannot start the run")?;
    Ok(RunOutcome { summary, events, interrupt_status: interrupts.status(), is_fleet_left: false })
}
