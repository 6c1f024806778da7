//! Assembling the settings: defaults, then a TOML file, then `--set`, then options.

mod catalog;
mod counts;
mod draft;
mod source;
mod table;
mod value;

pub(crate) use source::{Assignment, Source};

use std::{collections::BTreeMap, path::Path};

use draft::Draft;

use crate::{
    catalog::{Catalog, Provider},
    cloud::LocalCloudSettings,
    control::ControlSettings,
    plan::Policy,
    workload::TaskDefaults,
};

/// Everything that the user can set, checked and ready for the part that uses it.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub cloud: CloudKind,
    pub catalog: Catalog,
    pub policy: Policy,
    pub control: ControlSettings,
    pub task_defaults: TaskDefaults,
    pub local_cloud: LocalCloudSettings,
    /// The value of the ownership tag.
    pub cluster_name: String,
    pub tags: BTreeMap<String, String>,
    /// What the user should know about how the settings were taken.
    pub notices: Vec<String>,
}

/// Where nodes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloudKind {
    Local,
    Paid(Provider),
}

/// What the settings are for, which decides a few defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// `plan`, `simulate` and `catalog`, which launch nothing.
    Estimate,
    Run,
}

/// Why the settings were refused. The message names the place and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

/// Applies `file` and then `overrides`, in order, to the defaults.
pub(crate) fn assemble(
    purpose: Purpose,
    file: Option<&Path>,
    overrides: Vec<Assignment>,
) -> Result<Settings, ConfigError> {
    let mut draft = Draft::new(purpose);
    let from_file = file.map(source::read_file).transpose()?.unwrap_or_default();
    for assignment in from_file.into_iter().chain(overrides) {
        draft.apply(assignment)?;
    }
    draft.finish()
}
