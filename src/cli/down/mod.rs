//! `snugfit down`: through the server if one is running, and otherwise in its place.

mod leftovers;
mod outcome;

use std::{collections::BTreeMap, path::Path, process::ExitCode, thread, time::Duration};

use anyhow::{Context, bail};

use self::outcome::Outcome;
use super::{fleet::FleetOptions, logging, operate::ClientOptions, output};
use crate::{
    client::ClientError,
    cloud,
    config::Purpose,
    protocol::admin::{Buying, DownQuery, Overview},
    report::{admin::holdings, counted},
    service::{Service, ServiceOptions},
    store::{Store, StoreError},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Stop buying, let running tasks finish, and delete every node and volume
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It needs no running server. The state folder remembers the settings of its last one, so the fleet \
options are needed only to override them, or where that folder is lost. With no folder, whatever \
carries the cluster's tag in the cloud's region is deleted at once, with any task on it.

Waiting tasks stay queued, and nothing is bought until `snugfit resume`.")]
pub(super) struct Args {
    /// Cancel every task, running or waiting, instead of waiting for any
    #[arg(long)]
    now: bool,

    #[command(flatten)]
    client: ClientOptions,

    #[command(flatten)]
    fleet: FleetOptions,
}

/// The fleet and the tasks at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Holdings {
    nodes: u64,
    volumes: u64,
    running_tasks: u64,
    waiting_tasks: u64,
    cluster_jobs: u64,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let outcome = match args.client.named_server() {
        None => in_state_folder(&args)?,
        Some(_) => match through_server(&args) {
            // The default folder may be another server's, so fall back only to a named one.
            Err(error) if is_unreachable(&error) && args.client.state_dir.is_some() => {
                in_state_folder(&args)?
            }
            Err(error) if is_unreachable(&error) => {
                bail!(
                    "{error}\n  With no server, run `snugfit down --state-dir DIR` on its machine"
                )
            }
            outcome => outcome?,
        },
    };
    args.client.show(&outcome, |out| outcome.write(out))?;
    Ok(ExitCode::SUCCESS)
}

fn is_unreachable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::Unreachable { .. }))
}

/// The folder's lock shows whether its server is running. Its URL file does not, since a kill
/// leaves that behind.
fn in_state_folder(args: &Args) -> anyhow::Result<Outcome> {
    let Some(folder) = args.client.folder() else { return without_state(args, None) };
    if Store::is_in_use(&folder)? {
        return through_server(args);
    }
    if !Store::exists(&folder).map_err(StoreError::from)? {
        return without_state(args, Some(&folder));
    }
    let options =
        ServiceOptions::for_going_down(&folder, args.fleet.raw_settings(Purpose::Serve)?)?;
    output::notice(&format!(
        "no server is running, so this takes its place in {}",
        folder.display()
    ));
    // The service logs what it cannot delete.
    logging::start_warnings();
    let settings = options.raw_settings.assemble(&BTreeMap::new())?;
    cloud::check_built(settings.account.as_ref()).context("nothing is deleted")?;
    let outcome = match Service::open_without_listening(options, args.now) {
        Ok(service) => {
            let outcome = in_place_of_server(&service, args.now);
            service.stop();
            outcome?
        }
        // An engine that is gone must not keep its nodes billing.
        Err(error) if settings.account.is_some() && args.now => {
            output::notice(&format!("{error}; going by the cloud's own listing"));
            Outcome::default()
        }
        Err(error) if settings.account.is_some() => {
            bail!("{error}\n  `snugfit down --now` deletes the nodes without waiting for tasks")
        }
        Err(error) => return Err(error.into()),
    };
    // An earlier state folder may have left nodes that this one has no record of.
    leftovers::delete(&settings, outcome)
}

fn through_server(args: &Args) -> anyhow::Result<Outcome> {
    let client = args.client.connect()?;
    let before: Overview = client.get(&["overview"], &())?;
    client.post_query::<Overview>(&["down"], &DownQuery { now: Some(args.now) })?;
    await_empty_fleet(Holdings::from(&before), args.now, || {
        let overview: Overview = client.get(&["overview"], &())?;
        if overview.buying == Buying::On {
            bail!("buying was resumed meanwhile, so the fleet is not going down");
        }
        overview.stall.as_ref().map_or(Ok(Holdings::from(&overview)), |stall| bail!("{stall}"))
    })
}

fn in_place_of_server(service: &Service, is_now: bool) -> anyhow::Result<Outcome> {
    let look = || {
        let totals = service.inspect(|state, _| state.totals());
        let [nodes, volumes, running_tasks, waiting_tasks] =
            [totals.nodes, totals.volumes, totals.running, totals.waiting]
                .map(|count| count as u64);
        Holdings {
            nodes,
            volumes,
            running_tasks,
            waiting_tasks,
            cluster_jobs: totals.cluster_jobs as u64,
        }
    };
    let before = look();
    service.go_down(is_now)?;
    await_empty_fleet(before, is_now, || {
        service.store_failure().map_or(Ok(look()), |stall| bail!("{stall}"))
    })
}

/// With no record of a fleet, only a paid cloud can hold anything: what carries the ownership tag.
fn without_state(args: &Args, folder: Option<&Path>) -> anyhow::Result<Outcome> {
    let place = folder.map_or("no state folder".to_owned(), |folder| {
        format!("no server's state in {}", folder.display())
    });
    let settings = args.fleet.settings(Purpose::Serve)?;
    output::notice(&match settings.account {
        Some(_) => format!("there is {place}, so this goes by the cloud's own listing"),
        None => format!(
            "there is {place}; name another with --state-dir or --server, or a paid cloud with \
             --config or --cloud"
        ),
    });
    leftovers::delete(&settings, Outcome::default())
}

fn await_empty_fleet(
    before: Holdings,
    is_now: bool,
    mut look: impl FnMut() -> anyhow::Result<Holdings>,
) -> anyhow::Result<Outcome> {
    let mut shown = None;
    loop {
        let Holdings { nodes, volumes, running_tasks, waiting_tasks, cluster_jobs } = look()?;
        if nodes + volumes + cluster_jobs == 0 {
            let (deleted_nodes, deleted_volumes) = (before.nodes, before.volumes);
            return Ok(Outcome { deleted_nodes, deleted_volumes, waiting_tasks });
        }
        if shown.replace((running_tasks, nodes)) != Some((running_tasks, nodes)) {
            let (tasks, left) = (counted(running_tasks, "task"), holdings(nodes, volumes));
            output::notice(&match (running_tasks, is_now) {
                (0, _) | (_, true) if nodes + volumes == 0 => {
                    format!("stopping {} in the cluster", counted(cluster_jobs, "job"))
                }
                (0, _) => format!("deleting {left}"),
                (_, true) => format!("stopping {tasks} on {left}"),
                (_, false) => {
                    format!("waiting for {tasks} to finish; `snugfit down --now` cancels")
                }
            });
        }
        thread::sleep(POLL_INTERVAL);
    }
}

impl From<&Overview> for Holdings {
    fn from(overview: &Overview) -> Self {
        let Overview { nodes, volumes, running_tasks, waiting_tasks, cluster_jobs, .. } = *overview;
        Self { nodes, volumes, running_tasks, waiting_tasks, cluster_jobs }
    }
}
