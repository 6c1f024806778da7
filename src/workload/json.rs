//! Telling the JSON formats apart.

use std::io::Read;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::error::Category;

use super::{
    builder::Builder,
    json_values::{List, too_many},
    limited::Limited,
    tes, wfformat,
};
use crate::{
    sheet::{MAX_ROWS, Problem, Problems, Source},
    units::Bytes,
};

/// The limit for JSON is smaller than for other files, because a document is held in memory.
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
