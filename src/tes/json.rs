//! Walking a client's JSON. A refusal names the place and never quotes a value, which may be secret.

use std::{collections::BTreeMap, fmt};

use serde_json::{Map, Value};

use super::origin::{Invalid, Origin};
use crate::units::{Bytes, excerpt};

const MAX_DEPTH: usize = 16;
/// A parsed value takes some hundred times the room of its shortest text.
const MAX_VALUES: usize = 250_000;

pub(super) fn parse(body: &[u8]) -> Result<Value, Invalid> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    check_shape(body)?;
    serde_json::from_slice(body)
        .map_err(|error| Invalid(format!("the body is not JSON: {error}; send one TES task")))
}

/// Refuses a body that is too deep or too large, before any value is built.
fn check_shape(body: &[u8]) -> Result<(), Invalid> {
    let (mut depth, mut values, mut is_in_text) = (0_usize, 0, false);
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match (is_in_text, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => is_in_text = !is_in_text,
            (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            let fault = format!("the body is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(Invalid(format!("{fault}; send one TES task")));
        }
        if values > MAX_VALUES {
            let fault = format!("the body has more values than the limit of {MAX_VALUES}");
            return Err(Invalid(format!("{fault}; split the task")));
        }
    }
    Ok(())
}

/// A value and where it was found, such as `inputs[2].path`.
pub(super) struct Field<'a> {
    place: String,
    value: Value,
    origin: &'a Origin,
}

impl<'a> Field<'a> {
    pub(super) fn root(value: Value, origin: &'a Origin) -> Self {
        Self { place: String::new(), value, origin }
    }

    pub(super) fn origin(&self) -> &'a Origin {
        self.origin
    }

    pub(super) fn place(&self) -> &str {
        &self.place
    }

    pub(super) fn refuse(&self, fault: impl fmt::Display) -> Invalid {
        let place = if self.place.is_empty() { "the body" } else { &self.place };
        Invalid(format!("{place}: {fault}"))
    }

    /// Reports a fault in this value that matters only to the runner.
    pub(super) fn defer(&self, fault: impl fmt::Display) -> Result<(), Invalid> {
        self.origin.defer(self.refuse(fault))
    }

    fn mistyped(&self, wanted: &str) -> Invalid {
        let found = match self.value {
            Value::Null => "null",
            Value::Bool(_) => "true or false",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "an object",
        };
        self.refuse(format_args!("it is {found}; give {wanted}"))
    }

    /// Protobuf clients send the empty string for what was left out.
    pub(super) fn is_empty_text(&self) -> bool {
        self.value.as_str().is_some_and(str::is_empty)
    }

    pub(super) fn is_empty_list(&self) -> bool {
        self.value.as_array().is_some_and(Vec::is_empty)
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        self.value.as_str()
    }

    /// A string's text, nothing for null, and any other value as JSON.
    pub(super) fn into_written(self) -> String {
        match self.value {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        }
    }

    /// A string of any length.
    pub(super) fn string(self) -> Result<String, Invalid> {
        match self.value {
            Value::String(text) => Ok(text),
            _ => Err(self.mistyped("a string")),
        }
    }

    /// A string that may hold any character.
    pub(super) fn content(self, limit: Bytes) -> Result<String, Invalid> {
        if self.as_str().is_some_and(|text| text.len() as u64 > limit.get()) {
            let is_small = limit < Bytes::mib(1);
            let limit =
                if is_small { format!("{} KiB", limit.get() >> 10) } else { limit.to_string() };
            self.defer(format_args!("it is longer than the limit of {limit}; shorten it"))?;
        }
        self.string()
    }

    /// A string that can be a path, an argument or a name.
    pub(super) fn text(self, limit: Bytes) -> Result<String, Invalid> {
        if self.as_str().is_some_and(|text| text.contains('\0')) {
            self.defer("it holds a NUL character; remove that")?;
        }
        self.content(limit)
    }

    /// Like [`Self::text`], but in a request a number or a switch is taken as it is written.
    pub(super) fn scalar(self, limit: Bytes) -> Result<String, Invalid> {
        match self.value {
            Value::Number(_) | Value::Bool(_) if self.origin.is_loose_about_strings() => {
                Ok(self.value.to_string())
            }
            _ => self.text(limit),
        }
    }

    pub(super) fn switch(self) -> Result<bool, Invalid> {
        self.value.as_bool().ok_or_else(|| self.mistyped("true or false"))
    }

    /// A number from 0 to `limit`, which some writers put in quotes.
    pub(super) fn amount(&self, limit: u64) -> Result<f64, Invalid> {
        let number = self.value.as_f64().or_else(|| self.as_str()?.trim().parse().ok());
        match number.filter(|number| number.is_finite()) {
            None => Err(self.mistyped("a number such as 2")),
            Some(number) if number < 0.0 => {
                Err(self.refuse("it is negative; leave it out for the default"))
            }
            Some(number) if number > limit as f64 => {
                Err(self.refuse(format_args!("it is over the limit of {limit}; check its unit")))
            }
            Some(number) => Ok(number.abs()),
        }
    }

    fn check_count(&self, count: usize, limit: usize) -> Result<(), Invalid> {
        if count <= limit {
            return Ok(());
        }
        self.defer(format_args!("{count} entries are over the limit of {limit}; send fewer"))
    }

    pub(super) fn list<T>(
        mut self,
        limit: usize,
        mut read: impl FnMut(Self) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        let Some(items) = self.value.as_array_mut().map(std::mem::take) else {
            return Err(self.mistyped("a list"));
        };
        self.check_count(items.len(), limit)?;
        let origin = self.origin;
        let item = |(index, value)| {
            read(Self { place: format!("{}[{index}]", self.place), value, origin })
        };
        items.into_iter().enumerate().map(item).collect()
    }

    /// An object of strings. In a request, a null entry is left out: Cromwell sends such tags.
    pub(super) fn map(
        mut self,
        limit: usize,
        (key_limit, value_limit): (Bytes, Bytes),
    ) -> Result<BTreeMap<String, String>, Invalid> {
        let entries = self.take_entries()?;
        self.check_count(entries.len(), limit)?;
        let origin = self.origin;
        let entry = |(key, value): (String, Value)| {
            let key_field =
                Self { place: format!("a key of {}", self.place), value: key.into(), origin };
            let key = key_field.text(key_limit)?;
            let field = Self { place: format!("{}.{}", self.place, excerpt(&key)), value, origin };
            Ok((key, field.scalar(value_limit)?))
        };
        let is_left_out = |value: &Value| value.is_null() && origin.is_loose_about_strings();
        entries.into_iter().filter(|(_, value)| !is_left_out(value)).map(entry).collect()
    }

    pub(super) fn object(mut self) -> Result<Object<'a>, Invalid> {
        Ok(Object { entries: self.take_entries()?, place: self.place, origin: self.origin })
    }

    fn take_entries(&mut self) -> Result<Map<String, Value>, Invalid> {
        self.value.as_object_mut().map(std::mem::take).ok_or_else(|| self.mistyped("an object"))
    }
}

/// An object whose known keys are taken one by one.
pub(super) struct Object<'a> {
    place: String,
    entries: Map<String, Value>,
    origin: &'a Origin,
}

impl<'a> Object<'a> {
    pub(super) fn origin(&self) -> &'a Origin {
        self.origin
    }

    /// The keys that were not taken.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| !value.is_null())
    }

    pub(super) fn keep_only(&mut self, keys: &[&str]) {
        self.entries.retain(|key, _| keys.contains(&key.as_str()));
    }

    pub(super) fn into_fields(mut self) -> impl Iterator<Item = (String, Field<'a>)> {
        std::mem::take(&mut self.entries).into_iter().map(move |(key, value)| {
            let field = Field { place: self.place_of(&excerpt(&key)), value, origin: self.origin };
            (key, field)
        })
    }

    pub(super) fn place_of(&self, key: &str) -> String {
        if self.place.is_empty() { key.to_owned() } else { format!("{}.{key}", self.place) }
    }

    /// Null counts as absent. `key` is also found in protobuf's camelCase.
    pub(super) fn take(&mut self, key: &str) -> Option<Field<'a>> {
        let camel_case = key.contains('_').then(|| self.entries.remove(&camel_case(key))).flatten();
        let spellings = [self.entries.remove(key), camel_case];
        let value = spellings.into_iter().flatten().find(|value| !value.is_null())?;
        Some(Field { place: self.place_of(key), value, origin: self.origin })
    }

    pub(super) fn optional<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.take(key).map(read).transpose()
    }

    /// Like [`Self::optional`], where the empty string also means that it was left out.
    pub(super) fn filled<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(Field<'a>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.take(key).filter(|field| !field.is_empty_text()).map(read).transpose()
    }

    pub(super) fn missing(&self, key: &str, wanted: &str) -> Invalid {
        Invalid(format!("{}: it is missing or empty; give {wanted}", self.place_of(key)))
    }

    /// The places of the keys that were not taken.
    pub(super) fn leftovers(&self) -> impl Iterator<Item = String> {
        let given = self.entries.iter().filter(|(_, value)| !value.is_null());
        given.map(|(key, _)| self.place_of(&excerpt(key)))
    }
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}
