//! Assembling the settings: defaults, then a TOML file, then `--set`, then options.

mod aws;
mod catalog;
mod cluster;
mod counts;
mod draft;
mod each_cloud;
mod error;
mod finish;
mod installed;
mod node;
mod node_settings;
mod own_slurm;
mod preferences;
mod price_cache;
mod raw;
mod runner;
mod settings;
mod source;
mod table;
mod value;

pub(crate) use error::ConfigError;
pub(crate) use node::server_url;
pub(crate) use node_settings::NodeSettings;
pub(crate) use preferences::{check_preference, read_preference};
pub(crate) use price_cache::PriceCache;
pub(crate) use raw::RawSettings;
pub(crate) use settings::{CloudKind, Purpose, Settings};
pub(crate) use source::{Assignment, Source};

/// Applies `file` and then `overrides`, in order, to the defaults.
#[cfg(test)]
pub(crate) fn assemble(
    purpose: Purpose,
    file: Option<&std::path::Path>,
    overrides: Vec<Assignment>,
) -> Result<Settings, ConfigError> {
    RawSettings::new(purpose, file, overrides)?.assemble(&Default::default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalog::Enlarging, units::Bytes};

    fn settings(purpose: Purpose, assignments: &[&str]) -> Settings {
        let overrides = assignments.iter().map(|text| Assignment::parse(text).unwrap());
        assemble(purpose, None, overrides.collect()).unwrap()
    }

    #[test]
    fn a_ratio_is_a_share_and_a_bare_bound_is_gib() {
        let assignments = [
            "cluster.instance.hdd.scale.threshold.ratio=0.8",
            "cluster.instance.hdd.scale.delta.ratio=25%",
            "cluster.instance.hdd.scale.max.size=500",
            "cluster.instance.hdd.scale.enabled=off",
        ];
        let growth = settings(Purpose::Estimate, &assignments).control.growth;
        assert_eq!((growth.threshold, growth.delta), (0.8, 0.25));
        assert_eq!((growth.max_size, growth.enabled), (Bytes::gib(500), false));
    }

    #[test]
    fn a_run_has_this_machine_once_and_no_retries() {
        let run = settings(Purpose::Run, &["fleet.max_nodes=5"]);
        assert_eq!(run.catalog.origin(), "this machine");
        assert_eq!((run.policy.max_nodes, run.control.retries), (Some(1), 0));
        assert_eq!(settings(Purpose::Run, &["task.retries=3"]).control.retries, 3);
    }

    #[test]
    fn azure_scratch_is_premium_v2_wherever_it_can_be_had() {
        let account = "cloud.azure.subscription=00000000-0000-0000-0000-000000000001";
        let zones = "cloud.azure.zones=1,2";
        for (purpose, assignments, expected) in [
            (Purpose::Estimate, &[][..], "PremiumV2_LRS"),
            (Purpose::Estimate, &[account], "StandardSSD_LRS"),
            (Purpose::Estimate, &[account, zones], "PremiumV2_LRS"),
            (Purpose::Serve, &[], "StandardSSD_LRS"),
            (Purpose::Serve, &[zones, "cloud.region=westeurope"], "PremiumV2_LRS"),
            (Purpose::Serve, &[zones, "cloud.region=qatarcentral"], "StandardSSD_LRS"),
            (Purpose::Serve, &[zones, "cloud.azure.live_resize=true"], "StandardSSD_LRS"),
            (Purpose::Serve, &[zones, "scratch.volume_type=Premium_LRS"], "Premium_LRS"),
            (Purpose::Run, &["scratch.throughput=400"], "PremiumV2_LRS"),
        ] {
            let azure = settings(purpose, &[&["cloud.provider=azure"], assignments].concat());
            assert_eq!(azure.catalog.volume_type().name, expected, "{assignments:?}");
        }
    }

    #[test]
    fn azure_disks_are_enlarged_only_on_request() {
        let enlarging = |assignment| {
            let azure = settings(Purpose::Estimate, &["cloud.provider=azure", assignment]);
            azure.catalog.volume_type().enlarging
        };
        assert_eq!(enlarging("cloud.azure.live_resize=false"), Enlarging::Never);
        assert_eq!(enlarging("cloud.azure.live_resize=true"), Enlarging::NotAcross(Bytes::tib(4)));
    }
}
