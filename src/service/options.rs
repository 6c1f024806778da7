//! The options that a service starts with. They are stored, so that `down` can clean up after a
//! server that has gone.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Value;

use crate::{
    config::{Assignment, RawSettings, Source},
    model::Buying,
    protocol::RunnerSettings,
    store::{Store, StoreError},
};

pub(crate) struct ServiceOptions {
    pub state_dir: PathBuf,
    pub raw_settings: RawSettings,
    pub runner: RunnerSettings,
    pub is_dry_run: bool,
}

/// How the latest server was started. Under other settings, `down` would look for its nodes in the
/// wrong cloud, and fail the waiting tasks that do not fit them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct LastStart {
    settings: Vec<(String, Value)>,
    runner: RunnerSettings,
}

impl ServiceOptions {
    /// The options of the folder's latest server, with `overrides` on top, for a service that is to
    /// buy and start nothing.
    pub(crate) fn for_going_down(
        folder: &Path,
        overrides: RawSettings,
    ) -> Result<Self, StoreError> {
        let store = Store::open(folder)?;
        store.settings().set_buying(Buying::Down)?;
        let LastStart { settings, runner } = store.settings().last_start()?.unwrap_or_default();
        // The real join script is not recorded, and an engine may refuse to open without one.
        let key = "engine.join_script".to_owned();
        let join_nothing = Assignment { key, value: "false".into(), source: Source::Set };
        let raw_settings = overrides.after(settings).with_default(Some(join_nothing));
        Ok(Self { state_dir: folder.to_owned(), raw_settings, runner, is_dry_run: false })
    }

    /// Records the options for [`Self::for_going_down`].
    pub(super) fn save(&self, store: &Store) -> Result<(), StoreError> {
        let start =
            LastStart { settings: self.raw_settings.to_record(), runner: self.runner.clone() };
        // A restart must not need room on the disk, or a record that this version can read.
        match store.settings().last_start::<LastStart>() {
            Ok(Some(last)) if last == start => Ok(()),
            _ => store.settings().set_last_start(&start),
        }
    }
}
