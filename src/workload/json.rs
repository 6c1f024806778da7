//! Telling the JSON formats apart.

use std::io::Read;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, error::Category};

use super::{
    benchmark,
    builder::Builder,
    cromwell,
    json_values::{List, UniqueKeys, too_many},
    limited::Limited,
    listing,
    listing::Listed,
    tes, unread, wfformat,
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

/// The keys at the top of a document that tell the formats apart.
#[derive(Deserialize)]
struct Outline {
    workflow: Option<IgnoredAny>,
    tasks: Option<IgnoredAny>,
    calls: Option<IgnoredAny>,
    /// One of a server's tasks has this, and may have a `workflow` too.
    request: Option<IgnoredAny>,
    /// A report of a run has these two.
    makespan: Option<IgnoredAny>,
    nodes: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Page {
    tasks: List<Item>,
    #[serde(default, alias = "nextPageToken")]
    next_page_token: Value,
}

/// One entry of a list. Each is parsed as it is met, because JSON values take much more memory.
#[derive(Deserialize)]
#[serde(from = "UniqueKeys")]
enum Item {
    Tes(Box<tes::Task>),
    Listed(Result<Box<Listed>, String>),
    Benchmark(Result<benchmark::Job, String>),
    Unread(String),
}

impl From<UniqueKeys> for Item {
    fn from(UniqueKeys(value): UniqueKeys) -> Self {
        let has = |key: &str| value.get(key).is_some();
        if has("executors") || has("resources") && !has("h:m:s") {
            Self::Tes(tes::Task::new(value).into())
        } else if has("h:m:s") {
            Self::Benchmark(benchmark::Job::from_json(&value))
        } else if has("request") && has("state") {
            Self::Listed(Listed::try_from(value).map(Box::new))
        } else {
            unread::json(&value)
                .map_or_else(|| Self::Tes(tes::Task::new(value).into()), Self::Unread)
        }
    }
}

/// Adds the document's tasks to `builder`, and returns its benchmarks.
pub(super) fn read(
    source: Source<impl Read>,
    builder: &mut Builder<'_>,
) -> Result<Vec<benchmark::Job>, Problems> {
    let mut bytes = Vec::new();
    let mut input = Limited::new(source.into_reader(), MAX_SIZE);
    input.read_to_end(&mut bytes).map_err(Problem::in_file)?;
    if bytes.trim_ascii_start().starts_with(b"[") {
        return read_items(parse::<List<_>>(&bytes)?.0, builder);
    }
    let outline = Outline::deserialize(&mut serde_json::Deserializer::from_slice(&bytes));
    match outline.map_err(problem)? {
        Outline { calls: Some(_), .. } => {
            parse_each(&bytes)?.iter().try_for_each(|it| cromwell::read(it, builder))?;
        }
        Outline { makespan: Some(_), nodes: Some(_), .. } => {
            return Err(Problem::in_file(unread::own_report()).into());
        }
        Outline { workflow: Some(_), request: None, .. } => {
            wfformat::read(parse(&bytes)?, builder)?;
        }
        Outline { tasks: Some(_), .. } => return read_pages(parse_each(&bytes)?, builder),
        Outline { .. } => return read_items(parse_each(&bytes)?, builder),
    }
    Ok(Vec::new())
}

fn read_pages(
    pages: Vec<Page>,
    builder: &mut Builder<'_>,
) -> Result<Vec<benchmark::Job>, Problems> {
    let token = pages.last().and_then(|page| page.next_page_token.as_str());
    if token.is_some_and(|token| !token.is_empty()) {
        builder.notice_once("the listing goes on, having a `next_page_token`; add the other pages");
    }
    read_items(pages.into_iter().flat_map(|page| page.tasks.0).collect(), builder)
}

fn read_items(
    items: Vec<Item>,
    builder: &mut Builder<'_>,
) -> Result<Vec<benchmark::Job>, Problems> {
    if items.len() as u64 > MAX_ROWS {
        return Err(Problem::in_file(too_many()).into());
    }
    let (mut of_tes, mut listed, mut benchmarks) = (Vec::new(), Vec::new(), Vec::new());
    let mut problems = Problems::default();
    for (item, number) in items.into_iter().zip(1_u64..) {
        let at_item = |message| Problem::at(format!("task {number}"), message);
        problems.note(match item {
            Item::Tes(task) => {
                of_tes.push((number, task));
                Ok(())
            }
            Item::Listed(task) => task.map(|task| listed.push(*task)).map_err(at_item),
            Item::Benchmark(job) => job.map(|job| benchmarks.push(job)).map_err(at_item),
            Item::Unread(message) => Err(Problem::in_file(message)),
        })?;
    }
    problems.into_result()?;
    tes::read(of_tes, builder)?;
    listing::read(listed, builder)?;
    Ok(benchmarks)
}

/// One document, or one after another as `jq` prints them.
fn parse_each<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<Vec<T>, Problem> {
    let documents = serde_json::Deserializer::from_slice(bytes).into_iter();
    documents.take(MAX_ROWS as usize + 1).collect::<Result<_, _>>().map_err(problem)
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
