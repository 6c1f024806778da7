//! Dividing the settings of `snugfit up` between this machine and the server that it installs.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::{Assignment, ConfigError, RawSettings, Settings, Source};
use crate::{plan::OptIn, units::Arch};

/// These say how this machine reaches the account.
const OF_ACCOUNT: [&str; 5] = [
    "cloud.provider",
    "cloud.region",
    "cloud.aws.profile",
    "cloud.aws.endpoint",
    "cloud.aws.metadata_endpoint",
];

/// The starts of the keys that an installation cannot take, each with what it does instead.
const REFUSED: [(&str, &str); 9] = [
    ("cluster.name", "takes its name from --name"),
    ("cloud.aws.security_groups", "makes its own security groups"),
    ("cloud.aws.instance_profile", "makes the nodes' role, to which --node-policy adds"),
    ("cloud.aws.public_ip", "gives its nodes public addresses, to fetch packages with"),
    ("cloud.aws.kms_key", "uses the account's default key"),
    ("engine.", "runs its own Slurm"),
    ("server.", "finds its own address, and makes its own certificate"),
    ("node.binaries", "has one program, that of --binary"),
    ("fleet.catalog", "fetches its region's prices"),
];

impl RawSettings {
    /// The keys and values by which a later command reaches the same account.
    pub(crate) fn account_record(&self) -> Vec<(String, Value)> {
        let mut record = self.to_record();
        record.retain(|(key, _)| OF_ACCOUNT.contains(&key.as_str()));
        record
    }

    pub(crate) fn check_installable(&self) -> Result<(), ConfigError> {
        for Assignment { key, source, .. } in &self.assignments {
            if let Some((_, instead)) = REFUSED.iter().find(|(start, _)| key.starts_with(start)) {
                let place = source.place(key);
                return Err(ConfigError(format!(
                    "{place}: an installation {instead}; leave it out"
                )));
            }
        }
        Ok(())
    }

    /// The server's settings file, which names no file of this machine, and what it assembles to.
    /// `earlier` is a file that this function made, to which these settings add.
    pub(crate) fn for_server(
        self,
        earlier: &str,
        arch: Arch,
    ) -> Result<(String, Settings), ConfigError> {
        let earlier: Table = earlier.parse().map_err(|error| {
            ConfigError(format!("cannot read the server's settings: {error}; give --config"))
        })?;
        // Nodes run the server's program, so they must have its architecture.
        let allow_arm = (arch == Arch::Arm64).then(|| Assignment {
            key: "fleet.allow".to_owned(),
            value: "arm64".into(),
            source: Source::Set,
        });
        let all = self.after(earlier.into_iter().collect()).with_default(allow_arm);
        let settings = all.assemble(&BTreeMap::new())?;
        if arch == Arch::Arm64 && !settings.policy.allow.contains(&OptIn::Arm) {
            let fault =
                "--allow: add arm64, since nodes run the server's program, which is for ARM";
            return Err(ConfigError(fault.to_owned()));
        }

        let is_sent = |key: &str| {
            !OF_ACCOUNT.contains(&key)
                && key != "cloud.aws.subnets"
                && !key.starts_with("cloud.tags")
        };
        let sent = all.assignments.into_iter().filter(|it| is_sent(&it.key));
        let mut file: Table = sent.map(|it| (it.key, it.value)).collect();
        let tag =
            |(key, value): (&String, &String)| (format!("cloud.tags.{key}"), value.as_str().into());
        file.extend(settings.tags.iter().map(tag));
        let script = settings.node.setup_script.as_deref();
        file.extend(script.map(|text| ("node.setup_script".to_owned(), text.into())));
        Ok((file.to_string(), settings))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::{Purpose, assemble};

    #[test]
    fn the_server_gets_the_same_settings_without_this_machines_files_or_profile() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let own = "cloud.provider = 'aws'\ncloud.aws.profile = 'me'\ncloud.tags = { team = 'a' }\n\
                   node.setup_script = 'mount.sh'\nlimits.hourly_cost = 2\n\
                   [[task.rule]]\nkind = 'align*'\ncpus = 4";
        fs::write(path("own.toml"), own).unwrap();
        fs::write(path("mount.sh"), "mount \"$A\" '''").unwrap();
        let raw = |file: Option<&std::path::Path>, given: &[&str]| {
            let given = given.iter().map(|text| Assignment::parse(text).unwrap());
            RawSettings::new(Purpose::Estimate, file, given.collect()).unwrap()
        };
        let (first, _) = raw(Some(&path("own.toml")), &[]).for_server("", Arch::X86_64).unwrap();
        fs::remove_file(path("mount.sh")).unwrap();
        let later = raw(None, &["cloud.tags=grant=b", "task.retries=7"]);
        let (second, expected) = later.for_server(&first, Arch::X86_64).unwrap();
        assert!(!second.contains("profile") && !second.contains("provider"), "{second}");

        fs::write(path("sent.toml"), &second).unwrap();
        let read = assemble(Purpose::Estimate, Some(&path("sent.toml")), vec![]).unwrap();
        assert_eq!(format!("{read:?}"), format!("{expected:?}"));
        assert_eq!((read.tags.len(), read.control.retries), (2, 7));
        assert_eq!(read.policy.max_hourly_cost, "2".parse().ok());
        assert_eq!(read.node.setup_script.unwrap(), "#!/bin/bash -e\nmount \"$A\" '''\n");
    }
}
