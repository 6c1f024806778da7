//! What the user has chosen: preferences, whether to buy, and the latest server's options.

use std::collections::BTreeMap;

use rusqlite::params;
use serde::{Serialize, de::DeserializeOwned};
use toml::Value;

use super::{StoreError, columns::Json, database::Database, values};
use crate::model::Buying;

const BUYING: &str = "buying";
const LAST_START: &str = "last-start";

pub(crate) struct StoredSettings<'a>(pub(super) &'a Database);

impl StoredSettings<'_> {
    pub(crate) fn buying(&self) -> Result<Buying, StoreError> {
        Ok(self.0.read(|db| values::get(db, BUYING))?.unwrap_or_default())
    }

    pub(crate) fn set_buying(&self, buying: Buying) -> Result<(), StoreError> {
        self.0.write(|db| values::set(db, BUYING, &buying))
    }

    /// The options that the latest server was started with.
    pub(crate) fn last_start<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        Ok(self.0.read(|db| values::get::<Json<T>>(db, LAST_START))?.map(|Json(options)| options))
    }

    pub(crate) fn set_last_start(&self, options: &impl Serialize) -> Result<(), StoreError> {
        self.0.write(|db| values::set(db, LAST_START, &Json(options)))
    }

    /// Only the preferences that the user has changed.
    pub(crate) fn preferences(&self) -> Result<BTreeMap<String, Value>, StoreError> {
        self.0.read(|db| {
            let mut query = db.prepare("SELECT key, value FROM preferences")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn set_preferences(&self, all: &BTreeMap<String, Value>) -> Result<(), StoreError> {
        self.0.write(|db| {
            db.execute("DELETE FROM preferences", [])?;
            for (key, value) in all {
                db.execute("INSERT INTO preferences VALUES (?, ?)", params![key, Json(value)])?;
            }
            Ok(())
        })
    }
}
