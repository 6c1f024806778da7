//! `snugfit serve`.

mod banner;
mod exposure;
mod files;
mod options;
mod own_url;

use std::{io, net::SocketAddr, process::ExitCode, thread};

use anyhow::ensure;

use self::banner::Banner;
use super::{fleet::FleetOptions, logging::LogOptions, signals};
use crate::{
    config::Settings,
    protocol::RunnerSettings,
    runner,
    server::{Access, App, Stopper},
    service::{Service, ServiceOptions, check_own_slurm},
};
pub(super) use exposure::Exposure;
pub(super) use files::{Token, UrlFile};
pub(super) use options::{
    TaskOptions, TlsOptions, USUAL_ADDRESS, absolute_state_dir, address, hiding, is_loopback,
};
pub(super) use own_url::try_own_url;

/// Serve TES to workflow engines, and scale the fleet to their tasks
///
/// With no options, tasks run in containers on this machine. Clients send the token, as a Bearer
/// token or a Basic password. It is SNUGFIT_TOKEN, or else is made at the first start and kept in
/// the state folder.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit serve --allow-path ~/project
  snugfit serve --dry-run --cloud aws --max-hourly-cost 5
  snugfit serve --cloud aws --region us-east-1 --listen 0.0.0.0:8000")]
pub(super) struct Args {
    /// Show what would be bought for the tasks that come. Buy nothing and run nothing
    #[arg(long)]
    dry_run: bool,

    /// The address and port. Port 0 takes any that is free [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    tasks: TaskOptions,

    /// Ask for no token, so that every user of this machine can run tasks. On loopback only
    #[arg(long)]
    no_auth: bool,

    #[command(flatten)]
    tls: TlsOptions,

    #[command(flatten)]
    log: LogOptions,

    #[command(flatten)]
    fleet: FleetOptions,
}

/// Whatever can be refused is refused before the service opens, and so before anything is bought.
pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::host::system::require_linux("`snugfit serve`")?;
    args.log.start();
    args.check_exposure()?;
    let given_token = Token::from_environment()?;
    let (state_dir, raw_settings) =
        (args.tasks.state_dir()?, args.tasks.raw_settings(&args.fleet)?);
    let settings = raw_settings.assemble(&Default::default())?;
    settings.notices.iter().for_each(|notice| tracing::info!("{notice}"));
    let secrets = [Some(&*state_dir), args.fleet.config.as_deref(), args.tls.key()];
    let mut runner = hiding(secrets, &settings.runner)?;
    let runtime = args.settle_runtime(&settings, &mut runner)?;
    let nodes = Some(&settings).filter(|_| !args.dry_run);
    nodes.map(check_own_slurm).transpose()?;
    let exposure = Exposure::decide(args.listen, USUAL_ADDRESS, &args.tls, nodes)?;
    let mut listener = exposure.bind()?;
    let raw_settings = exposure.secure(&mut listener, &state_dir, raw_settings, &settings)?;
    stop_on_signal(listener.stopper())?;

    let service = Service::open(ServiceOptions {
        state_dir: state_dir.clone(),
        raw_settings,
        runner: runner.clone(),
        is_dry_run: args.dry_run,
    })?;
    let serve = || -> anyhow::Result<()> {
        let token = || given_token.map_or_else(|| Token::kept_in(&state_dir), Ok);
        let token = (!args.no_auth).then(token).transpose()?;
        let access = token.as_ref().map_or(Access::Open, |token| Access::by_token(&token.secret));
        service.keep_prices_fresh()?;
        let (url, url_file) = (listener.url(), UrlFile::of(&state_dir));
        let authority = exposure.authority_for_clients(&state_dir);
        let banner = Banner::new(&url, token.as_ref(), authority, &state_dir, runtime, &service)?;
        let announce = || {
            banner.show(&args.log);
            try_own_url(&service);
            url_file.write(&url)
        };
        Ok(listener.serve(App::new(service.clone(), runner, &url), access, announce)?)
    };
    let served = serve();
    service.stop();
    served?;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// A second signal ends the process at once, which loses nothing.
fn stop_on_signal(stopper: Stopper) -> io::Result<()> {
    let mut signals = signals::requests_to_end()?;
    let watch = move || {
        let mut signals = signals.forever();
        signals.next();
        tracing::info!("stopping; a second signal stops at once");
        stopper.stop();
        std::process::exit(128 + signals.next().unwrap_or_default());
    };
    thread::Builder::new().name("signals".to_owned()).spawn(watch).map(drop)
}

impl Args {
    fn check_exposure(&self) -> anyhow::Result<()> {
        let listen = self.listen.unwrap_or(USUAL_ADDRESS);
        ensure!(
            !self.no_auth || options::is_loopback(listen),
            "--no-auth is for loopback only, since anyone who reaches {listen} could run commands; \
             drop it, or use --listen 127.0.0.1:{}",
            listen.port()
        );
        Ok(())
    }

    /// Finds the runtime once for all tasks, and says in a phrase what it is.
    fn settle_runtime(
        &self,
        settings: &Settings,
        runner: &mut RunnerSettings,
    ) -> anyhow::Result<String> {
        if self.dry_run {
            return Ok("none: a dry run buys nothing and runs nothing".to_owned());
        }
        if !settings.policy.engine.capabilities().runs_on_this_machine() {
            return Ok(runner.runtime.map_or("what each node has", |it| it.name()).to_owned());
        }
        match runner::detect(runner) {
            Ok(detected) => {
                runner.runtime = Some(detected.runtime);
                Ok(detected.to_string())
            }
            Err(fault) if runner.runtime.is_some() => Err(anyhow::Error::msg(fault)),
            // Each task looks for a runtime again, so installing one needs no restart.
            Err(fault) => {
                tracing::warn!("{fault}");
                Ok("NONE: every task fails until one is installed".to_owned())
            }
        }
    }
}
