//! The options that describe the fleet, which several commands share. Each is also a setting.

use std::{collections::BTreeMap, path::PathBuf};

use super::output;
use crate::config::{Assignment, ConfigError, PriceCache, Purpose, RawSettings, Settings, Source};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fleet")]
pub(super) struct FleetOptions {
    /// Where nodes come from: local, aws, gcp or azure [default: local]
    #[arg(long, visible_alias = "provisioner", short_alias = 'p', value_name = "NAME")]
    cloud: Option<String>,

    /// The cloud's region
    #[arg(long)]
    region: Option<String>,

    /// Node types and prices: local, aws, gcp, azure or a CSV file [default: the chosen cloud's;
    /// with none chosen, aws, but this machine for `run`]
    #[arg(long, value_name = "NAME|FILE")]
    catalog: Option<String>,

    /// What starts tasks, and so how much of a node they can use: local, kubernetes, slurm or
    /// azure-batch [default: local]
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,

    /// Buy only these types. Globs are allowed; `a/b` is one entry whose counts are shared;
    /// `a:0.42` means spot at no more than that
    #[arg(long, visible_alias = "nodeTypes", value_name = "A,B")]
    node_types: Vec<String>,

    /// Never buy these types. Globs are allowed
    #[arg(long, value_name = "A,B")]
    exclude_node_types: Vec<String>,

    /// Also choose from: arm64, burstable, gpu, previous-generation, accelerator, confidential,
    /// hpc, metal
    #[arg(long, value_name = "A,B")]
    allow: Vec<String>,

    /// Use spot nodes for tasks that do not forbid it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_name = "BOOL")]
    spot: Option<String>,

    /// Buy the lowest price for the work, which depends on a node's speed, or the lowest by the
    /// hour: work or hourly-price [default: work]
    #[arg(long, value_name = "PRICE")]
    prefer: Option<String>,

    /// The fewest nodes, by position in --node-types (10,3) or by name (m4.4xlarge=10)
    #[arg(long, visible_alias = "minNodes", value_name = "COUNTS", allow_negative_numbers = true)]
    min_nodes: Vec<String>,

    /// The most nodes, in the same forms. Without --node-types, a lone number caps the fleet
    #[arg(long, visible_alias = "maxNodes", value_name = "COUNTS", allow_negative_numbers = true)]
    max_nodes: Vec<String>,

    /// The most dollars an hour, with volumes, boot disks and addresses
    #[arg(long, value_name = "DOLLARS", allow_negative_numbers = true)]
    max_hourly_cost: Option<String>,

    /// Fix each node's disk instead of sizing it to its tasks. It can still grow
    #[arg(long, visible_alias = "nodeStorage", value_name = "GIB", allow_negative_numbers = true)]
    node_storage: Option<String>,

    /// The longest that a task may run, such as 12h, unless it gives a limit of its own
    #[arg(long, value_name = "T")]
    time_limit: Option<String>,

    /// Reserve exactly what tasks ask for, and not what their kinds are known to use
    #[arg(long)]
    as_requested: bool,

    /// Read settings from a TOML file. docs/reference/settings.md lists them
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    pub config: Option<PathBuf>,

    /// Set one setting by its dotted key. This overrides the file, and options override both
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Settings")]
    set: Vec<String>,
}

impl FleetOptions {
    /// Assembles the settings, and tells the user whatever they should know about them.
    pub(super) fn settings(&self, purpose: Purpose) -> Result<Settings, ConfigError> {
        let settings = self.raw_settings(purpose)?.assemble(&BTreeMap::new())?;
        settings.notices.iter().for_each(|notice| output::notice(notice));
        Ok(settings)
    }

    pub(super) fn raw_settings(&self, purpose: Purpose) -> Result<RawSettings, ConfigError> {
        let set = self.set.iter().map(|text| Assignment::parse(text));
        let overrides =
            set.chain(self.assignments().into_iter().map(Ok)).collect::<Result<_, _>>()?;
        let raw_settings = RawSettings::new(purpose, self.config.as_deref(), overrides)?;
        Ok(raw_settings.with_price_cache(PriceCache::of_user()))
    }

    fn assignments(&self) -> Vec<Assignment> {
        let sizing = self.as_requested.then(|| "false".to_owned());
        let options: [(_, _, &[String]); _] = [
            ("cloud", "cloud.provider", self.cloud.as_slice()),
            ("region", "cloud.region", self.region.as_slice()),
            ("catalog", "fleet.catalog", self.catalog.as_slice()),
            ("engine", "engine.kind", self.engine.as_slice()),
            ("node-types", "fleet.node_types", &self.node_types),
            ("exclude-node-types", "fleet.exclude_node_types", &self.exclude_node_types),
            ("allow", "fleet.allow", &self.allow),
            ("spot", "fleet.spot", self.spot.as_slice()),
            ("prefer", "fleet.prefer", self.prefer.as_slice()),
            ("min-nodes", "fleet.min_nodes", &self.min_nodes),
            ("max-nodes", "fleet.max_nodes", &self.max_nodes),
            ("max-hourly-cost", "limits.hourly_cost", self.max_hourly_cost.as_slice()),
            ("node-storage", "fleet.node_storage", self.node_storage.as_slice()),
            ("time-limit", "task.time_limit", self.time_limit.as_slice()),
            ("as-requested", "sizing.enabled", sizing.as_slice()),
        ];
        let given = options.into_iter().filter(|(.., values)| !values.is_empty());
        let assignments = given.map(|(name, key, values)| {
            let (value, source) = (values.join(",").into(), Source::Option(name));
            Assignment { key: key.to_owned(), value, source }
        });
        assignments.collect()
    }
}
