//! Which installation a command is about.

use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::{
    catalog::Provider,
    cli::serve::absolute_state_dir,
    cloud,
    cloud::{AccountSettings, AwsSettings, installation::Name},
    config::{Assignment, CloudKind, Purpose, RawSettings, Settings, Source},
    host::{file::read_json, write_atomically},
    protocol::state_folder,
};

#[derive(Debug, clap::Args)]
pub(super) struct TargetOptions {
    /// The installation's name, if a region has several [default: main]
    #[arg(long)]
    name: Option<Name>,

    /// Where this machine remembers the installation [default: ~/.local/state/snugfit]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
}

/// The few fleet options that lead to an account.
#[derive(Debug, clap::Args)]
pub(super) struct AccountOptions {
    /// The installation's cloud [default: aws]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,

    /// Its region [default: that of the last `snugfit up` here, with its name and profile]
    #[arg(long)]
    region: Option<String>,

    /// Read settings from a TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Set one setting by its dotted key, such as cloud.aws.profile
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl AccountOptions {
    pub(super) fn raw_settings(&self) -> anyhow::Result<RawSettings> {
        let set = self.set.iter().map(|text| Assignment::parse(text));
        let mut overrides: Vec<_> = set.collect::<Result<_, _>>()?;
        let options =
            [("cloud", "cloud.provider", &self.cloud), ("region", "cloud.region", &self.region)];
        overrides.extend(options.into_iter().filter_map(|(name, key, value)| {
            let (key, value) = (key.to_owned(), value.as_deref()?.into());
            Some(Assignment { key, value, source: Source::Option(name) })
        }));
        Ok(RawSettings::new(Purpose::Serve, self.config.as_deref(), overrides)?)
    }
}

/// What the last `up` on this machine was about. It holds no secret.
#[derive(Serialize, Deserialize)]
struct Remembered {
    name: String,
    settings: Vec<(String, Value)>,
}

pub(super) struct Target {
    pub name: Name,
    pub provider: Provider,
    pub region: String,
    pub raw_settings: RawSettings,
    pub settings: Settings,
    pub state_dir: PathBuf,
}

impl TargetOptions {
    pub(super) fn state_dir(&self) -> anyhow::Result<PathBuf> {
        absolute_state_dir(self.state_dir.clone())
    }

    /// With no region, the installation is the one that is remembered.
    pub(super) fn resolve(&self, given: RawSettings) -> anyhow::Result<Target> {
        let (state_dir, mut name) = (self.state_dir()?, self.name.clone());
        let aws = Assignment::parse("cloud.provider=aws")?;
        let mut raw_settings = given.with_default(Some(aws));
        let mut settings = raw_settings.assemble(&BTreeMap::new())?;
        let CloudKind::Paid(provider) = settings.cloud else {
            bail!("--cloud: give aws, gcp or azure; `snugfit serve` runs a server on this machine")
        };
        if settings.region.is_none()
            && provider == Provider::Aws
            && let Some(last) = read_json::<Remembered>(&file_in(&state_dir))
        {
            raw_settings = raw_settings.after(last.settings);
            settings = raw_settings.assemble(&BTreeMap::new())?;
            name = name.or(last.name.parse().ok());
        }
        let region = settings.region.clone().context("give the installation's --region")?;
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            bail!("--region: give one such as {}", provider.region());
        }
        let name = name.unwrap_or_default();
        Ok(Target { name, provider, region, raw_settings, settings, state_dir })
    }
}

impl Target {
    /// Fails with `otherwise` on another cloud.
    pub(super) fn aws(&self, otherwise: &str) -> anyhow::Result<&AwsSettings> {
        let Some(AccountSettings::Aws(aws)) = &self.settings.account else { bail!("{otherwise}") };
        cloud::check_built(self.settings.account.as_ref())?;
        Ok(aws)
    }

    /// The command line of `subcommand` for the installation that is remembered.
    pub(super) fn command(&self, subcommand: &str) -> String {
        if state_folder::default_path().as_ref() == Some(&self.state_dir) {
            return format!("snugfit {subcommand}");
        }
        let folder = self.state_dir.to_string_lossy();
        format!(
            "snugfit {subcommand} --state-dir {}",
            shlex::try_quote(&folder).unwrap_or_default()
        )
    }

    pub(super) fn remember(&self) -> anyhow::Result<()> {
        let (name, settings) = (self.name.to_string(), self.raw_settings.account_record());
        let document = serde_json::to_vec(&Remembered { name, settings })?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir);
        made.and_then(|()| write_atomically(&file_in(&self.state_dir), &document))
            .context("cannot remember the installation; give another --state-dir")
    }
}

fn file_in(state_dir: &Path) -> PathBuf {
    state_dir.join("installation.json")
}
