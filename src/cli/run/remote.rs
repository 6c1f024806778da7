//! A run on a paid cloud or through another engine, which is a server for as long as it lasts.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, ensure};
use uuid::Uuid;

use super::{
    Args, RunOutcome, args::RemoteOptions, interrupts::Interrupts, price, progress::Progress,
};
use crate::{
    cli::{logging, output, serve, serve::Exposure},
    config::{RawSettings, Settings},
    protocol::state_folder,
    report::admin::holdings,
    server::{Access, App},
    service::{Inbox, RemoteRun, ServiceOptions, TaskList, check_own_slurm},
    store::Store,
};

/// Whatever can be refused without the cloud is refused before the user is asked about the price.
pub(super) fn run(
    args: &Args,
    tasks: &TaskList,
    raw_settings: RawSettings,
    settings: &Settings,
) -> anyhow::Result<RunOutcome> {
    let options = &args.remote;
    check_own_slurm(settings)?;
    let exposure = options.exposure(settings)?;
    let mut listener = exposure.bind()?;
    let runs = state_folder::default_path()
        .context("there is no home folder for the run's state; set HOME or XDG_STATE_HOME")?
        .join("runs");
    warn_of_abandoned(&runs);
    price::agree(tasks, settings, options.yes)?;

    logging::start_warnings();
    let state_dir = runs.join(format!("{:.8}", Uuid::new_v4().simple().to_string()));
    let secrets = [Some(&*state_dir), args.fleet.config.as_deref(), options.tls.key()];
    let runner = serve::hiding(secrets, &settings.runner)?;
    let inbox = Inbox::new();
    let sender = inbox.sender();
    let interrupts = Interrupts::forward_to(sender.clone())?;
    let raw_settings = exposure.secure(&mut listener, &state_dir, raw_settings, settings);
    let raw_settings = raw_settings.inspect_err(|_| remove(&state_dir))?;
    let service_options = ServiceOptions {
        state_dir: state_dir.clone(),
        raw_settings,
        runner: runner.clone(),
        is_dry_run: false,
    };
    let run = RemoteRun::open(service_options, inbox).inspect_err(|_| remove(&state_dir))?;
    let service = run.service();
    output::notice(&format!("should this be killed, {} deletes its nodes", down(&state_dir)));

    let work = || {
        let (url, stopper) = (listener.url(), listener.stopper());
        let access = Access::by_token(&serve::Token::kept_in(&state_dir)?.secret);
        let (app, url_file) =
            (App::new(service.clone(), runner, &url), serve::UrlFile::of(&state_dir));
        let (mut progress, _) = Progress::new(tasks, args.file.is_none(), args.json)?;
        progress.show_nodes();
        thread::scope(|scope| {
            scope.spawn(|| {
                let announce = || {
                    serve::try_own_url(&service);
                    url_file.write(&url)
                };
                if let Err(error) = listener.serve(app, access, announce) {
                    tracing::error!("nodes cannot call: {error}");
                    sender.interrupt();
                }
            });
            let summary = run.run(tasks, &mut progress);
            stopper.stop();
            anyhow::Ok((summary?, progress.finish()))
        })
    };
    let outcome = work();
    let left = service.inspect(|state, _| state.totals());
    let is_fleet_left = left.has_fleet() || left.cluster_jobs > 0;
    if left.has_fleet() {
        let fleet = holdings(left.nodes as u64, left.volumes as u64);
        output::error(&anyhow::anyhow!("{fleet} may still bill; run {}", down(&state_dir)));
    } else if left.cluster_jobs > 0 {
        output::error(&anyhow::anyhow!(
            "jobs may be left in the cluster; run {}",
            down(&state_dir)
        ));
    } else {
        remove(&state_dir);
    }
    let (summary, events) = outcome?;
    Ok(RunOutcome { summary, events, interrupt_status: interrupts.status(), is_fleet_left })
}

impl RemoteOptions {
    fn exposure(&self, settings: &Settings) -> anyhow::Result<Exposure> {
        // Besides nodes, only the user's own commands call a run.
        let usual = (Ipv4Addr::LOCALHOST, 0).into();
        let exposure = Exposure::decide(self.listen, usual, &self.tls, Some(settings))?;
        ensure!(
            self.listen.is_some() || exposure.is_open_to_nodes() || !settings.has_calling_nodes(),
            "under {}, nodes call this run at server.url; give the address that it leads to, such \
             as --listen 0.0.0.0:8443",
            settings.policy.engine
        );
        Ok(exposure)
    }
}

/// Only a run that did not delete all its nodes leaves its folder.
fn warn_of_abandoned(runs: &Path) {
    let folders = fs::read_dir(runs).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_abandoned = |folder: &PathBuf| Store::is_in_use(folder).is_ok_and(|is_used| !is_used);
    for folder in folders.filter(is_abandoned) {
        output::notice(&format!(
            "an earlier run may have left nodes that bill; run {}, and remove that folder",
            down(&folder)
        ));
    }
}

fn down(state_dir: &Path) -> String {
    format!("`snugfit down --now --state-dir {}`", state_dir.display())
}

fn remove(state_dir: &Path) {
    // A folder that stays is harmless, and the next run points to it.
    let _ = fs::remove_dir_all(state_dir);
}
