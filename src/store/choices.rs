//! What the user has chosen while a server ran: preferences, and whether to buy.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, ToSql, params, types::FromSql};
use serde::{Serialize, de::DeserializeOwned};
use toml::Value;

use super::{Store, StoreError, columns::Json};
use crate::model::Buying;

const BUYING: &str = "buying";
const LAST_START: &str = "last-start";

pub(super) fn fact<T: FromSql>(db: &Connection, key: &str) -> Result<Option<T>, StoreError> {
    Ok(db.query_row("SELECT value FROM facts WHERE key = ?", [key], |row| row.get(0)).optional()?)
}

pub(super) fn set_fact(db: &Connection, key: &str, value: &dyn ToSql) -> Result<(), StoreError> {
    Ok(db.execute("REPLACE INTO facts VALUES (?, ?)", params![key, value]).map(drop)?)
}

impl Store {
    pub(crate) fn buying(&self) -> Result<Buying, StoreError> {
        Ok(self.read(|db| fact(db, BUYING))?.unwrap_or_default())
    }

    pub(crate) fn set_buying(&self, buying: Buying) -> Result<(), StoreError> {
        self.write(|db| set_fact(db, BUYING, &buying))
    }

    /// The options that the latest server was started with.
    pub(crate) fn last_start<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        Ok(self.read(|db| fact::<Json<T>>(db, LAST_START))?.map(|Json(options)| options))
    }

    pub(crate) fn set_last_start(&self, options: &impl Serialize) -> Result<(), StoreError> {
        self.write(|db| set_fact(db, LAST_START, &Json(options)))
    }

    /// Only those that were changed.
    pub(crate) fn preferences(&self) -> Result<BTreeMap<String, Value>, StoreError> {
        self.read(|db| {
            let mut query = db.prepare("SELECT key, value FROM preferences")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn set_preferences(&self, all: &BTreeMap<String, Value>) -> Result<(), StoreError> {
        self.write(|db| {
            db.execute("DELETE FROM preferences", [])?;
            for (key, value) in all {
                db.execute("INSERT INTO preferences VALUES (?, ?)", params![key, Json(value)])?;
            }
            Ok(())
        })
    }
}
