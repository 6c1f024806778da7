//! The steps of the three commands on AWS, and what they print.

use std::{
    env, fs, io,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Serialize;

use super::{
    engines::{Engine, engines},
    target::Target,
};
use crate::{
    catalog::{Catalog, HOURS_IN_MONTH},
    cli::{output, question::agree},
    client::{Connection, Tunnel},
    cloud,
    cloud::{
        AccountSettings, AwsSettings, Owned, Ownership,
        aws_installation::{Installation, Plan, Wishes},
        installation::{Program, Release},
    },
    config::Settings,
    control::State,
    protocol::state_folder::TOKEN_VARIABLE,
    report::admin::{holdings, write_json},
    service::fetch_prices,
    units::Dollars,
};

const UNCHANGED: &str = "nothing was changed";

pub(super) struct UpRequest {
    pub wishes: Wishes,
    pub binary: Option<PathBuf>,
    pub has_agreed: bool,
    /// Whether the settings add to those that the server has.
    pub keeps_settings: bool,
    pub waits: bool,
}

#[derive(Serialize)]
pub(super) struct Installed {
    stack: String,
    region: String,
    monthly_price: f64,
    work_bucket: String,
    /// False if it was not waited for.
    is_running: bool,
    next_command: String,
    token_file: String,
    engines: [Engine; 4],
}

pub(super) fn up(
    target: &Target,
    aws: &AwsSettings,
    request: &UpRequest,
) -> anyhow::Result<Installed> {
    let program = read_program(request.binary.as_deref())?;
    let installation = Installation::open(aws, &target.name)?;
    let progress = &output::notice;
    let plan =
        installation.plan(&request.wishes, program.arch, &target.settings.catalog, progress)?;
    let earlier = if request.keeps_settings { plan.earlier_settings.as_str() } else { "" };
    let (file, settings) = target.raw_settings.clone().for_server(earlier, program.arch)?;
    State::check(&settings.catalog, &settings.policy)?;

    let catalog = current_prices(target, &settings);
    let monthly_price = plan.hourly_price(&catalog)? * HOURS_IN_MONTH;
    output::notice(&quote(target, &plan, monthly_price, &catalog, &settings));
    agree(
        if plan.is_upgrade() { "Upgrade it?" } else { "Make it?" },
        UNCHANGED,
        request.has_agreed,
    )?;

    target.remember()?;
    let key_pair = match &settings.account {
        Some(AccountSettings::Aws(aws)) => aws.key_pair.as_deref(),
        _ => None,
    };
    let made = installation.apply(plan, key_pair, settings.tags.clone(), progress)?;
    let release = Release::new(program, file);
    installation.publish(&made, &release, progress)?;
    if request.waits {
        output::notice("waiting for the server; Ctrl-C stops only the wait");
        installation.await_server(&made, &release)?;
    }
    Ok(Installed {
        stack: target.name.cluster(),
        region: target.region.clone(),
        monthly_price: monthly_price.as_f64(),
        is_running: request.waits,
        next_command: target.command("connect"),
        token_file: Connection::token_file_in(&target.state_dir).display().to_string(),
        engines: engines(&made.work_bucket, &target.region),
        work_bucket: made.work_bucket,
    })
}

fn read_program(given: Option<&Path>) -> anyhow::Result<Program> {
    let path = given.map_or_else(env::current_exe, |path| Ok(path.to_owned()))?;
    let read = fs::read(&path).map_err(|error| error.to_string()).and_then(Program::new);
    read.map_err(|fault| {
        anyhow::anyhow!(
            "{} cannot be the server's program: {fault}; run dist/build on Linux, and give what it \
             makes as --binary",
            path.display()
        )
    })
}

fn current_prices(target: &Target, settings: &Settings) -> Catalog {
    if settings.price_refresh.is_none() {
        return settings.catalog.clone();
    }
    output::notice(&format!("fetching the prices of {}", target.region));
    let fetch = || anyhow::Ok(fetch_prices(&target.raw_settings.clone().for_refresh()?)?);
    fetch().map(Catalog::from).unwrap_or_else(|error| {
        output::notice(&format!("going by older prices: {error}"));
        settings.catalog.clone()
    })
}

fn quote(
    target: &Target,
    plan: &Plan,
    monthly: Dollars,
    catalog: &Catalog,
    settings: &Settings,
) -> String {
    let ranges: Vec<String> = plan.allow_from.iter().map(ToString::to_string).collect();
    let limit = settings.policy.max_hourly_cost;
    format!(
        "{} in {} costs {monthly} a month, for a {} with its disks and address ({}).\n  \
         Nodes are billed while there are tasks, {} (--max-hourly-cost), and so is what the work \
         bucket holds.\n  The server is open to {}.",
        target.name.cluster(),
        target.region,
        plan.server_type,
        catalog.origin(),
        limit.map_or("WITHOUT LIMIT".to_owned(), |limit| format!("up to {limit} an hour")),
        ranges.join(", ")
    )
}

impl Installed {
    pub(super) fn show(&self, as_json: bool) -> anyhow::Result<()> {
        output::print(|out| if as_json { write_json(out, self) } else { self.write(out) })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for Engine { name, file, config, command } in &self.engines {
            writeln!(out, "# {name}")?;
            if let Some((file, config)) = file.zip(config.as_ref()) {
                writeln!(out, "cat > {file} << 'END'\n{config}\nEND")?;
            }
            writeln!(out, "{command}\n")?;
        }
        let Self { stack, region, work_bucket, next_command, .. } = self;
        let state = if self.is_running { "is running" } else { "is starting" };
        let token_file = shlex::try_quote(&self.token_file).unwrap_or_default();
        writeln!(
            out,
            "{stack} {state} in {region}, with s3://{work_bucket} for work folders.\n\
             Next, leave this running:\n  {next_command}\n\
             Then, in another terminal, run this and one of the workflow engines above:\n  \
             export {TOKEN_VARIABLE}=$(cat {token_file})"
        )
    }
}

/// Also returns the server's token.
pub(super) fn tunnel(target: &Target, aws: &AwsSettings) -> anyhow::Result<(Tunnel, String)> {
    let installation = Installation::open(aws, &target.name)?;
    let (token, authority) = installation.secrets()?;
    let address = installation.address()?;
    Ok((Tunnel::new(address, &authority, Box::new(move || installation.address().ok()))?, token))
}

#[derive(Serialize)]
pub(super) struct Removed {
    stack: String,
    region: String,
    deleted_server: bool,
    deleted_nodes: u64,
    deleted_volumes: u64,
    kept_bucket: Option<String>,
}

pub(super) fn destroy(
    target: &Target,
    aws: &AwsSettings,
    has_agreed: bool,
) -> anyhow::Result<Removed> {
    let (stack, region) = (target.name.cluster(), target.region.clone());
    let installation = Installation::open(aws, &target.name)?;
    let ownership = Ownership { cluster: stack.clone(), ..target.settings.ownership("") };
    let account = AccountSettings::Aws(aws.clone().into());
    let fleet = cloud::open_without_boot_script(&account, &target.settings.catalog, ownership)?;
    let found = installation.holdings(fleet.as_ref())?;
    let (nodes, volumes) = (found.fleet.nodes.len() as u64, found.fleet.volumes.len() as u64);
    let mut removed = Removed {
        stack,
        region,
        deleted_server: found.has_server(),
        deleted_nodes: 0,
        deleted_volumes: 0,
        kept_bucket: None,
    };
    if !found.has_server() && nodes + volumes == 0 {
        return Ok(removed);
    }
    output::notice(&format!(
        "this deletes {} in {}{}: the server, every task's record, and {} with whatever runs \
         there. A work bucket that has data is kept.",
        removed.stack,
        removed.region,
        found.account().map(|id| format!(" of the account {id}")).unwrap_or_default(),
        holdings(nodes, volumes)
    ));
    agree("Destroy it?", UNCHANGED, has_agreed)?;
    let destroyed = installation
        .destroy(fleet.as_ref(), &output::notice)
        .context("the installation is not gone yet")?;
    for owned in destroyed.swept.deleted {
        match owned {
            Owned::Node(_) => removed.deleted_nodes += 1,
            Owned::Volume(_) => removed.deleted_volumes += 1,
        }
    }
    Ok(Removed { kept_bucket: destroyed.kept_bucket, ..removed })
}

impl Removed {
    pub(super) fn show(&self, as_json: bool) -> anyhow::Result<()> {
        output::print(|out| if as_json { write_json(out, self) } else { self.write(out) })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { stack, region, deleted_nodes, deleted_volumes, .. } = self;
        if !self.deleted_server && deleted_nodes + deleted_volumes == 0 {
            return writeln!(out, "These credentials find nothing of {stack} in {region}.");
        }
        let fleet = holdings(*deleted_nodes, *deleted_volumes);
        writeln!(out, "Deleted {stack} in {region}, with {fleet}.")?;
        match &self.kept_bucket {
            None => writeln!(out, "Nothing of it is billed any more."),
            Some(bucket) => writeln!(
                out,
                "s3://{bucket} has data, so it is kept, and still billed. To delete it:\n  \
                 aws s3 rb --force s3://{bucket}"
            ),
        }
    }
}
