//! Numbers and lists, as both JSON formats hold them.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, de,
    de::{SeqAccess, Visitor},
};
use serde_json::Value;

use crate::sheet::MAX_ROWS;

pub(super) fn too_many() -> String {
    format!("more entries than the limit of {MAX_ROWS}; split the file")
}

/// Reads a number, which some writers put in quotes. Null and the empty string are no number.
pub(super) fn amount<T, E: fmt::Display>(
    key: &str,
    value: &Value,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let amount = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.is_empty() => return Ok(None),
        Value::String(text) => parse(text),
        other => parse(&other.to_string()),
    };
    amount.map(Some).map_err(|error| format!("in `{key}`, {error}"))
}

/// A list that is refused as soon as it is too long.
#[derive(Debug)]
pub(super) struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<List<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(entry) = entries.next_element()? {
            if list.len() as u64 == MAX_ROWS {
                return Err(de::Error::custom(too_many()));
            }
            list.push(entry);
        }
        Ok(List(list))
    }
}
