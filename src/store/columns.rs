//! How snugfit's types are kept in columns.

use std::time::Duration;

use rusqlite::{
    Result,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    control::RecordKind,
    model::{NodeId, TaskId},
    tes,
    units::{Bytes, Dollars, Millicores},
};

/// A value as JSON text.
pub(super) struct Json<T>(pub T);

/// A time by the store's clock, in milliseconds.
pub(super) struct Millis(pub Duration);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(FromSqlError::other)
    }
}

/// SQLite's integers are signed. Nothing real is large enough for that to matter.
macro_rules! integers {
    ($($name:ident: $get:expr, $new:expr;)*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, column: Assign) -> Result<()> {
                let get: fn(&Self) -> u128 = $get;
                i64::try_from(get(self)).unwrap_or(i64::MAX).to_sql(column)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let number = value.as_i64()?;
                u64::try_from(number).map($new).map_err(|_| FromSqlError::OutOfRange(number))
            }
        }
    )*};
}

integers! {
    TaskId: |id| id.0.into(), Self;
    NodeId: |id| id.0.into(), Self;
    Bytes: |size| size.get().into(), Self::new;
    Dollars: |money| money.get().into(), Self::new;
    Millicores: |cpus| cpus.get().into(), Self::new;
    Millis: |time| time.0.as_millis(), |millis| Self(Duration::from_millis(millis));
}

macro_rules! names {
    ($($name:ty),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, column: Assign) -> Result<()> {
                <&str>::from(self).to_sql(column)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(FromSqlError::other)
            }
        }
    )*};
}

names!(tes::State, RecordKind, crate::model::Buying, crate::model::Preemption);
