//! Single values by key, which the table `facts` holds.

use rusqlite::{Connection, OptionalExtension, ToSql, params, types::FromSql};

use super::StoreError;

pub(super) fn get<T: FromSql>(db: &Connection, key: &str) -> Result<Option<T>, StoreError> {
    Ok(db.query_row("SELECT value FROM facts WHERE key = ?", [key], |row| row.get(0)).optional()?)
}

pub(super) fn set(db: &Connection, key: &str, value: &dyn ToSql) -> Result<(), StoreError> {
    Ok(db.execute("REPLACE INTO facts VALUES (?, ?)", params![key, value]).map(drop)?)
}
