//! Numbers, lists and objects, as task files in JSON hold them.

use std::{fmt, marker::PhantomData};

use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer, de,
    de::{DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use crate::{sheet::MAX_ROWS, units::excerpt};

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

/// Milliseconds since 1970, from a time as RFC 3339 writes it.
pub(super) fn instant(key: &str, value: &Value) -> Result<Option<i64>, String> {
    amount(key, value, |text| match text.parse::<Timestamp>() {
        Ok(time) => Ok(time.as_millisecond()),
        Err(_) => Err(format!("`{}` is not a time like 2024-05-14T19:45:25Z", excerpt(text))),
    })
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
        read_list(|| entries.next_element()).map(List)
    }
}

fn read_list<T, E: de::Error>(mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<Vec<T>, E> {
    let mut list = Vec::new();
    while let Some(entry) = next()? {
        if list.len() as u64 == MAX_ROWS {
            return Err(E::custom(too_many()));
        }
        list.push(entry);
    }
    Ok(list)
}

/// A part of a TES task. In the first three, a repeated key could hide a request or a command.
#[derive(Clone, Copy)]
enum Part {
    Task,
    Resources,
    Executors,
    Other,
}

impl Part {
    /// The keys that may not be repeated here, each with all its spellings.
    fn single_keys(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Task => &[
                &["id"],
                &["name"],
                &["resources"],
                &["executors"],
                &["inputs"],
                &["outputs"],
                &["volumes"],
            ],
            Self::Resources => &[
                &["cpu_cores", "cpuCores"],
                &["ram_gb", "ramGb"],
                &["disk_gb", "diskGb"],
                &["preemptible"],
                &["backend_parameters", "backendParameters"],
                &["backend_parameters_strict", "backendParametersStrict"],
                &["zones"],
            ],
            Self::Executors => &[&["image"], &["command"], &["env"], &["stdin"]],
            Self::Other => &[],
        }
    }

    fn child(self, key: &str) -> Self {
        match (self, key) {
            (Self::Task, "resources") => Self::Resources,
            (Self::Task, "executors") => Self::Executors,
            _ => Self::Other,
        }
    }
}

/// A TES task that repeats no key that matters. A plain [`Value`] would quietly keep the last.
pub(super) struct UniqueKeys(pub Value);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Part::Task.deserialize(deserializer).map(Self)
    }
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        read_list(|| entries.next_element_seed(self)).map(Value::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let spellings =
                self.single_keys().iter().find(|spellings| spellings.contains(&key.as_str()));
            if let Some(spellings) = spellings
                && spellings.iter().any(|&spelling| object.contains_key(spelling))
            {
                return Err(de::Error::duplicate_field(spellings[0]));
            }
            let value = entries.next_value_seed(self.child(&key))?;
            object.insert(key, value);
        }
        Ok(object.into())
    }
}
