//! What the user gave, kept so that a server can assemble its settings again.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use toml::{Table, Value};

use super::{
    Assignment, ConfigError, PriceCache, Purpose, Settings, Source, draft::Draft, source, table,
};
use crate::catalog::PriceList;

/// These settings name files that are needed only to start a task or a node.
const ONLY_FOR_STARTING: [&str; 5] = [
    "runner.allow_paths",
    "runner.host_paths",
    "node.setup_script",
    "engine.join_script",
    "server.ca_file",
];

/// The settings file is read once, so that a later edit does not take effect when a preference
/// changes.
#[derive(Clone, Debug)]
pub(crate) struct RawSettings {
    purpose: Purpose,
    price_cache: Option<PriceCache>,
    prices: Option<Arc<PriceList>>,
    pub(super) assignments: Vec<Assignment>,
}

impl RawSettings {
    /// `file` and then `overrides`, in order, are applied to the defaults.
    pub(crate) fn new(
        purpose: Purpose,
        file: Option<&Path>,
        overrides: Vec<Assignment>,
    ) -> Result<Self, ConfigError> {
        let read = |file| source::read_file(file, |key| table::find(key).is_some());
        let mut assignments = file.map(read).transpose()?.unwrap_or_default();
        assignments.extend(overrides);
        Ok(Self { purpose, assignments, price_cache: None, prices: None })
    }

    /// Adds an assignment that all of the user's override.
    pub(crate) fn with_default(mut self, assignment: Option<Assignment>) -> Self {
        self.assignments.splice(..0, assignment);
        self
    }

    /// Without a cache, a cloud's catalog is the built-in one.
    pub(crate) fn with_price_cache(self, price_cache: Option<PriceCache>) -> Self {
        Self { price_cache, ..self }
    }

    /// These prices take the place of the cache's.
    pub(crate) fn with_prices(self, prices: Option<Arc<PriceList>>) -> Self {
        Self { prices, ..self }
    }

    /// The settings for fetching prices: the chosen cloud's built-in catalog, and always a region.
    pub(crate) fn for_refresh(mut self) -> Result<Settings, ConfigError> {
        self.price_cache = None;
        self.assignments.retain(|assignment| assignment.key != "fleet.catalog");
        let settings = self.assemble(&BTreeMap::new())?;
        match (&settings.account, &settings.region) {
            (Some(account), None) => {
                let region = account.provider().region().into();
                self.assemble(&BTreeMap::from([("cloud.region".to_owned(), region)]))
            }
            _ => Ok(settings),
        }
    }

    /// Adds an assignment that overrides all others.
    pub(crate) fn with(mut self, assignment: Assignment) -> Self {
        self.assignments.push(assignment);
        self
    }

    /// The keys and values in order, with paths made absolute. The record is for `down`, so it
    /// leaves out the files that `down` does not use, and that may be missing by then.
    pub(crate) fn to_record(&self) -> Vec<(String, Value)> {
        let entry = |Assignment { key, value, source }: &Assignment| {
            let is_file = (key == "fleet.catalog" && super::value::cloud(value).is_err())
                || (key == "engine.slurm.shared_dir" && !super::value::is_none(value));
            let file = value
                .as_str()
                .filter(|_| is_file)
                .map(|name| source.locate(Path::new(name.trim())));
            let file = file.and_then(|file| Some(std::path::absolute(file).ok()?.to_str()?.into()));
            (key.clone(), file.unwrap_or_else(|| value.clone()))
        };
        let is_kept = |it: &&Assignment| !ONLY_FOR_STARTING.contains(&it.key.as_str());
        self.assignments.iter().filter(is_kept).map(entry).collect()
    }

    /// Applies these settings on top of a `record` that [`Self::to_record`] made.
    pub(crate) fn after(mut self, record: Vec<(String, Value)>) -> Self {
        let earlier =
            record.into_iter().map(|(key, value)| Assignment { key, value, source: Source::Set });
        self.assignments.splice(..0, earlier);
        self
    }

    /// `preferences` override everything else.
    pub(crate) fn assemble(
        &self,
        preferences: &BTreeMap<String, Value>,
    ) -> Result<Settings, ConfigError> {
        let preferences = preferences.iter().map(|(key, value)| Assignment {
            key: key.clone(),
            value: value.clone(),
            source: Source::Preference,
        });
        let mut draft = Draft::new(self.purpose);
        draft.price_cache.clone_from(&self.price_cache);
        draft.prices.clone_from(&self.prices);
        self.assignments
            .iter()
            .cloned()
            .chain(preferences)
            .try_for_each(|it| apply(it, &mut draft))?;
        draft.finish()
    }
}

fn apply(assignment: Assignment, draft: &mut Draft) -> Result<(), ConfigError> {
    let Assignment { key, value, source } = assignment;
    let refuse = |fault| ConfigError(format!("{}: {fault}", source.place(&key)));
    let (setting, value) = match key.strip_prefix("cloud.tags.") {
        Some(tag) => ("cloud.tags", Value::Table(Table::from_iter([(tag.into(), value)]))),
        None => (key.as_str(), value),
    };
    let setting = table::find(setting).ok_or_else(|| {
        let table::Setting { key, default, meaning, .. } = table::nearest(&key);
        refuse(format!(
            "there is no such setting; did you mean `{key}`?\n  {meaning}. Default: {default}"
        ))
    })?;
    (setting.apply)(draft, &value).map_err(refuse)?;
    draft.sources.insert(setting.key, source);
    Ok(())
}
