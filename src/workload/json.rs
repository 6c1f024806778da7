//! Telling the JSON formats apart, and what they share.

use std::{fmt, io::Read, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, SeqAccess, Visitor},
};
use serde_json::{Value, error::Category};

use super::{Limited, builder::Builder, tes, wfformat};
use crate::{
    sheet::{MAX_ROWS, Problem, Problems, Source},
    units::{Bytes, ParseError},
};

/// Smaller than the limit on other files, because a document is held in memory.
pub(super) const MAX_SIZE: Bytes = Bytes::gib(1);

/// Whether the text starts as a JSON object or a list of them. A title may be `[draft]`.
pub(super) fn is_json(head: &[u8]) -> bool {
    match head.trim_ascii_start() {
        [b'[', rest @ ..] => !rest.trim_ascii_start().first().is_some_and(u8::is_ascii_alphabetic),
        text => text.starts_with(b"{"),
    }
}

/// Whether JSON follows comments or the opening of a code fence.
pub(super) fn is_wrapped_json(head: &[u8]) -> bool {
    let is_wrapping = |line: &&[u8]| {
        let line = line.trim_ascii();
        line.is_empty() || ["#", "//", "```"].iter().any(|mark| line.starts_with(mark.as_bytes()))
    };
    let lines = head.split_inclusive(|&byte| byte == b'\n');
    is_json(&head[lines.take_while(is_wrapping).map(<[u8]>::len).sum()..])
}

pub(super) fn read(source: Source<impl Read>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    #[derive(Deserialize)]
    struct Outline {
        workflow: Option<IgnoredAny>,
        tasks: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    struct Listing {
        tasks: List<tes::Task>,
    }

    let mut bytes = Vec::new();
    let mut input = Limited::new(source.into_reader(), MAX_SIZE);
    input.read_to_end(&mut bytes).map_err(Problem::in_file)?;
    if bytes.trim_ascii_start().starts_with(b"[") {
        return tes::read(parse::<List<_>>(&bytes)?.0, builder);
    }
    let documents = || serde_json::Deserializer::from_slice(&bytes);
    match Outline::deserialize(&mut documents()).map_err(problem)? {
        Outline { workflow: Some(_), .. } => wfformat::read(parse(&bytes)?, builder),
        Outline { tasks: Some(_), .. } => tes::read(parse::<Listing>(&bytes)?.tasks.0, builder),
        // One task, or one after another as `jq` prints them.
        Outline { .. } => {
            let tasks = documents().into_iter().take(MAX_ROWS as usize + 1);
            let tasks: Vec<_> = tasks.collect::<Result<_, _>>().map_err(problem)?;
            if tasks.len() as u64 > MAX_ROWS {
                return Err(Problem::in_file(too_many()).into());
            }
            tes::read(tasks, builder)
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes).map_err(problem)
}

fn problem(error: serde_json::Error) -> Problem {
    let (line, column, text) = (error.line(), error.column(), error.to_string());
    let cause = text.trim_end_matches(&format!(" at line {line} column {column}"));
    // A wrong value is quoted whole, however long it is.
    let cause: String = cause.chars().take(300).collect();
    let message = match error.classify() {
        Category::Eof => "the JSON ends too early; check that the file is complete".to_owned(),
        Category::Data => cause,
        _ => {
            format!("not valid JSON ({cause}); it must be UTF-8, with no comments or stray commas")
        }
    };
    Problem::at(format!("line {line}, column {column}"), message)
}

fn too_many() -> String {
    format!("more entries than the limit of {MAX_ROWS}; split the file")
}

/// Reads a number, which some writers put in quotes. Null and the empty string are no number.
pub(super) fn amount<T>(
    key: &str,
    value: &Value,
    parse: impl FnOnce(&str) -> Result<T, ParseError>,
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
