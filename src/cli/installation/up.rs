//! `snugfit up`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::ensure;
use serde_json::json;

use super::{
    instructions::instructions,
    target::{Target, TargetOptions},
};
use crate::{
    cli::{fleet::FleetOptions, output},
    cloud::installation::{AddressRange, template},
    config::Purpose,
    report::admin::write_json,
    units::Arch,
};

/// Make a whole installation in a cloud account, or upgrade it
///
/// It is a small server with a disk for its state, two roles, security groups and a bucket for work
/// folders. The fleet options become the server's settings. They add to those of an earlier `up`,
/// unless --config is given.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit up --cloud aws --region eu-west-1 --allow-from 203.0.113.7/32
  snugfit up --spot --max-hourly-cost 25
  snugfit up --cloud gcp --region europe-west4 --allow-from 203.0.113.0/24 --print-template")]
pub(in crate::cli) struct Args {
    /// The IPv4 addresses that may reach the server. Repeat it for more [default: as before]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow_from: Vec<AddressRange>,

    /// Print the template, and call no cloud
    #[arg(long)]
    print_template: bool,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    fleet: FleetOptions,
}

/// The options that matter only when the stack is really made.
#[derive(Debug, clap::Args)]
struct Options {
    /// Agree to the price without being asked
    #[arg(long, short)]
    yes: bool,

    /// The snugfit for the server and its nodes, built for Linux [default: this one]
    #[arg(long, value_name = "FILE", conflicts_with = "print_template")]
    binary: Option<PathBuf>,

    /// The server's instance type [default: as before, or t3.small; t4g.small for arm64]
    #[arg(long, value_name = "TYPE", conflicts_with = "print_template")]
    server_type: Option<String>,

    /// The server's image [default: the newest Debian 13]
    #[arg(long, value_name = "AMI", conflicts_with = "print_template")]
    server_image: Option<String>,

    /// A further policy for the nodes, as for reading your data. Repeat it for more, or give `none`
    /// [default: as before]
    #[arg(long, value_name = "ARN", value_delimiter = ',', conflicts_with = "print_template")]
    node_policy: Vec<String>,

    /// Replace the server's machine with a new one, which takes over the state
    #[arg(long, conflicts_with = "print_template")]
    replace_server: bool,

    /// Return once the program is uploaded, without waiting for the server to run it
    #[arg(long)]
    no_wait: bool,
}

pub(in crate::cli) fn main(mut args: Args) -> anyhow::Result<ExitCode> {
    let given = args.fleet.raw_settings(Purpose::Serve)?;
    given.check_installable()?;
    let target = args.target.resolve(given)?;
    args.allow_from.sort();
    args.allow_from.dedup();
    args.allow_from.iter().for_each(|&range| warn_of(range));
    if args.print_template {
        print_template(&args, &target)?;
        return Ok(ExitCode::SUCCESS);
    }
    let aws = target.aws(
        "`up` makes an installation only on AWS; add --print-template for one that you can apply \
         with this cloud's own tools",
    )?;
    cfg_select! {
        feature = "clouds" => {
            let Options { yes, binary, server_type, server_image, .. } = args.options;
            let wishes = crate::cloud::aws_installation::Wishes {
                allow_from: args.allow_from,
                subnets: aws.subnets.clone(),
                server_type,
                server_image,
                node_policies: args.options.node_policy,
                replaces_server: args.options.replace_server,
            };
            let request = super::aws::UpRequest {
                wishes,
                binary,
                has_agreed: yes,
                keeps_settings: args.fleet.config.is_none(),
                waits: !args.options.no_wait,
            };
            super::aws::up(&target, aws, &request)?.show(args.target.json)?;
        }
        _ => {
            let _ = aws;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn warn_of(range: AddressRange) {
    if range.is_everyone() {
        output::notice(
            "--allow-from lets the whole internet in, so only the token guards the server",
        );
    } else if range.is_private() {
        output::notice(&format!(
            "{range} is private, but `snugfit connect` will come from your public address"
        ));
    }
}

fn print_template(args: &Args, target: &Target) -> anyhow::Result<()> {
    let Target { name, provider, region, .. } = target;
    ensure!(
        !args.allow_from.is_empty(),
        "give --allow-from with the addresses that may reach the server"
    );
    let (settings, _) = target.raw_settings.clone().for_server("", Arch::X86_64)?;
    if !settings.is_empty() {
        output::notice(&format!(
            "these settings are not in the template; upload them as the release's snugfit.toml:\n{}",
            settings.trim_end()
        ));
    }
    let template = template(*provider, region, name, &args.allow_from);
    let instructions = instructions(*provider, region, &name.cluster());
    if args.target.json {
        let document = json!({"template": template, "instructions": instructions});
        return output::print(|out| write_json(out, &document));
    }
    output::print(|out| out.write_all(template.as_bytes()))?;
    output::notice(&instructions);
    Ok(())
}
