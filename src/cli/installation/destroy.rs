//! `snugfit destroy`.

use std::process::ExitCode;

use super::target::{AccountOptions, TargetOptions};

/// Remove an installation, with its nodes, volumes and state
///
/// It needs no running server. Running tasks end at once; `snugfit down` lets them finish first. A
/// work bucket that has data is kept.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit destroy
  snugfit destroy --cloud aws --region eu-west-1 --name lab --yes")]
pub(in crate::cli) struct Args {
    /// Agree without being asked
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    account: AccountOptions,
}

pub(in crate::cli) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let target = args.target.resolve(args.account.raw_settings()?)?;
    let aws = target.aws(
        "`destroy` removes an installation only on AWS; docs/reference/up.md has the steps for \
         this cloud",
    )?;
    cfg_select! {
        feature = "clouds" => {
            super::aws::destroy(&target, aws, args.yes)?.show(args.target.json)?;
        }
        _ => {
            let _ = aws;
        }
    }
    Ok(ExitCode::SUCCESS)
}
