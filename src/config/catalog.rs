//! Finding the catalog that the settings ask for.

use std::path::Path;

use jiff::{Timestamp, tz::TimeZone};

use super::{CloudKind, ConfigError, Purpose, draft::Draft, source, value};
use crate::{
    catalog::{
        AZURE_PREMIUM_V2, AZURE_STANDARD, Catalog, Enlarging, Extras, NodeSource, Provider,
        VolumeType, sells_premium_v2,
    },
    host,
    host::Machine,
    plan::OptIn,
};

/// Refreshed prices that are older than this get a notice.
const STALE_AFTER_DAYS: i32 = 30;

impl Draft {
    pub(super) fn load_catalog(&mut self) -> Result<Catalog, ConfigError> {
        let catalog = match self.catalog.clone() {
            None => {
                let cloud = self.cloud.unwrap_or_else(|| self.default_cloud());
                self.catalog_of(cloud)?
            }
            Some(name) => match value::cloud(&name.as_str().into()) {
                Ok(cloud) => self.catalog_of(cloud)?,
                Err(_) => self.read_catalog(Path::new(&name))?,
            },
        };

        let extras = catalog.seller().and_then(|provider| self.extras(provider));
        let catalog = catalog.with_extras(extras);
        let default = (catalog.seller() == Some(Provider::Azure)).then(|| self.azure_scratch());
        let volume_type = self.volume_type.as_deref().or(default);
        let catalog = catalog.choose_volumes(volume_type, self.throughput);
        let catalog = catalog.map_err(|error| ConfigError(error.to_string()))?;
        if self.azure.live_resize && catalog.seller() == Some(Provider::Azure) {
            let volumes = catalog.volume_type().clone();
            let enlarging = Enlarging::online_on_azure(&volumes.name);
            let volumes = VolumeType { enlarging, ..volumes };
            return Ok(catalog.with_volume_type(volumes));
        }
        Ok(catalog)
    }

    /// The volume type on Azure if none is named: Premium SSD v2 where it can be had.
    fn azure_scratch(&mut self) -> &'static str {
        // No other type has a throughput to set.
        if self.throughput.is_some() {
            return AZURE_PREMIUM_V2;
        }
        self.azure.has_default_volumes = self.volume_type.is_none();
        // An estimate for an account has to agree with a run there.
        let is_any_account = self.purpose == Purpose::Estimate && self.azure.subscription.is_none();
        let is_zonal = is_any_account || !self.azure.zones.is_empty();
        let region = self.region.as_deref().unwrap_or(Provider::Azure.region());
        // An enlarged Premium SSD v2 can take 10 minutes to show its new size.
        if is_zonal && sells_premium_v2(region) && !self.azure.live_resize {
            AZURE_PREMIUM_V2
        } else {
            AZURE_STANDARD
        }
    }

    /// The local cloud's nodes have no boot disk or address, whichever cloud's types they imitate.
    fn extras(&self, provider: Provider) -> Option<Extras> {
        let (boot_disk, has_address) = match provider {
            // A subnet's own choice is not known here, and a limit should err on the safe side.
            Provider::Aws => (self.aws.boot_disk(), self.aws.public_ip.unwrap_or(true)),
            Provider::Gcp => (self.gcp.boot_disk, self.gcp.public_ip),
            Provider::Azure => (self.azure.boot_disk, self.azure.public_ip),
        };
        // The nodes of a managed pool have no addresses of their own.
        let is_managed =
            matches!(self.policy.engine.capabilities().node_source, NodeSource::ManagedBy(_));
        let is_paid = matches!(self.cloud, Some(CloudKind::Paid(_)));
        (is_paid || self.purpose == Purpose::Estimate)
            .then_some(Extras { boot_disk, has_address: has_address && !is_managed })
    }

    fn default_cloud(&mut self) -> CloudKind {
        let provider = match (self.purpose, self.policy.engine.capabilities().node_source) {
            (Purpose::Run | Purpose::Serve, _) => return CloudKind::Local,
            (Purpose::Estimate, NodeSource::ManagedBy(provider)) => provider,
            (Purpose::Estimate, _) => Provider::Aws,
        };
        self.notices.push(format!("using the {provider} catalog; choose another with --catalog"));
        CloudKind::Paid(provider)
    }

    fn catalog_of(&mut self, cloud: CloudKind) -> Result<Catalog, ConfigError> {
        if let CloudKind::Paid(provider) = cloud {
            return self.prices_of(provider);
        }
        let Machine { cpus, memory, usable_memory, arch } = host::machine()
            .map_err(|error| ConfigError(format!("cannot read this machine's size: {error}")))?;
        // There is only one of this machine, and it is the choice whatever its architecture.
        self.policy.max_nodes = Some(self.policy.max_nodes.map_or(1, |max| max.min(1)));
        self.policy.allow.push(OptIn::Arm);
        self.task_defaults.ignores_node_types = true;
        // A task that asks for nothing must fit, however small the machine.
        if !self.sources.contains_key("task.default.memory") {
            self.task_defaults.memory = self.task_defaults.memory.min(usable_memory);
        }
        Ok(Catalog::of_machine(cpus, memory, usable_memory, arch))
    }

    fn read_catalog(&self, name: &Path) -> Result<Catalog, ConfigError> {
        let path = self.locate("fleet.catalog", name);
        let shown = path.display().to_string();
        let bytes = source::read_up_to(&path, source::MAX_CATALOG_FILE).map_err(|error| {
            let cure = "give local, aws, gcp, azure or a CSV file";
            self.refuse("fleet.catalog", format!("cannot read `{shown}`: {error}; {cure}"))
        })?;
        let catalog = Catalog::from_csv(&shown, &bytes);
        let catalog = catalog.map_err(|error| ConfigError(error.to_string()))?;
        Ok(match self.cloud {
            Some(CloudKind::Paid(provider)) => catalog.sold_by(provider),
            Some(CloudKind::Local) | None => catalog,
        })
    }

    /// The prices that were last fetched for the region, or else the built-in ones.
    fn prices_of(&mut self, provider: Provider) -> Result<Catalog, ConfigError> {
        if let Some(list) = self.prices.as_deref() {
            return Ok(list.clone().into());
        }
        let region = self.region.as_deref().unwrap_or(provider.region()).to_lowercase();
        let refresh = format!("`snugfit catalog refresh --cloud {provider} --region {region}`");
        let cached = self.price_cache.as_ref().map(|cache| cache.load(provider, &region));
        let Some(list) = cached.transpose()?.flatten().filter(|list| !list.is_superseded()) else {
            if region != provider.region() {
                self.notices.push(format!(
                    "the built-in types and prices are those of {}, and may differ in {region}; \
                     {refresh} fetches its own",
                    provider.region()
                ));
            }
            return Ok(Catalog::built_in(provider));
        };
        let days = (TimeZone::UTC.to_datetime(Timestamp::now()).date() - list.date).get_days();
        if days > STALE_AFTER_DAYS {
            self.notices.push(format!("the prices are {days} days old; {refresh} renews them"));
        }
        Ok(list.into())
    }
}
