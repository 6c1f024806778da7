//! Reading what a request names: tasks, states, nodes and pages.

use std::str::FromStr;

use crate::{
    model::{NodeId, Site},
    protocol::admin::MAX_PAGE_SIZE,
    server::ApiError,
    store::{SelectedTask, Selection, Store},
    tes::State,
    units::excerpt,
};

const DEFAULT_PAGE_SIZE: u32 = 100;
/// In bytes. A pattern is tried on every task.
const LONGEST_PATTERN: usize = 1024;

pub(super) fn task_by_id(store: &Store, id: &str) -> Result<SelectedTask, ApiError> {
    store.tasks().by_ids(store.task_id(id).as_slice())?.pop().ok_or_else(|| {
        ApiError::not_found(format!(
            "there is no task `{}`; `snugfit tasks` lists them",
            excerpt(id)
        ))
    })
}

/// The tasks that an id, a name or a glob on names stands for.
pub(super) fn named(store: &Store, text: &str) -> Result<Selection, ApiError> {
    let by_name = Selection { name: Some(pattern(text)?), ..Selection::default() };
    let Some(id) = store.task_id(text) else { return Ok(by_name) };
    // People do call tasks `t1`, so a name takes precedence over the first half of an id.
    let is_a_name = text != store.tes_id(id) && !store.tasks().ids(&by_name, Some(1))?.is_empty();
    Ok(if is_a_name { by_name } else { Selection { id: Some(id), ..Selection::default() } })
}

pub(super) fn pattern(text: &str) -> Result<String, ApiError> {
    if text.len() > LONGEST_PATTERN {
        let fault =
            format!("is longer than the limit of {LONGEST_PATTERN} bytes; shorten it with `*`");
        return Err(ApiError::bad_request(format!("`{}` {fault}", excerpt(text))));
    }
    Ok(text.to_owned())
}

/// Treats an empty value as absent, since a form also sends the fields that were left empty.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn entries(list: &Option<String>) -> impl Iterator<Item = &str> {
    given(list).into_iter().flat_map(|list| list.split(',')).map(str::trim)
}

pub(super) fn states(list: &Option<String>) -> Result<Vec<State>, ApiError> {
    let read = |word: &str| match word.to_ascii_uppercase().replace('-', "_").as_str() {
        "WAITING" => Ok(vec![State::Queued, State::Initializing]),
        "ACTIVE" => Ok(Selection::active().states),
        "FAILED" => Ok(vec![State::ExecutorError, State::SystemError]),
        name => name.parse().map(|state| vec![state]).map_err(|_| {
            ApiError::bad_request(format!(
                "state: `{}` is not one of waiting, running, active, complete, failed, canceled, \
                 queued, initializing, executor_error or system_error",
                excerpt(word)
            ))
        }),
    };
    Ok(entries(list).map(read).collect::<Result<Vec<_>, _>>()?.concat())
}

pub(super) fn node(text: &Option<String>) -> Result<Option<NodeId>, ApiError> {
    parsed(text, "node", "a node's id, such as n7")
}

pub(super) fn site(text: &Option<String>) -> Result<Option<Site>, ApiError> {
    parsed(text, "node", "a node's id, such as n7, or `cluster`")
}

pub(super) fn page_token<T: FromStr>(text: &Option<String>) -> Result<Option<T>, ApiError> {
    parsed(text, "page_token", "the next_page_token of a page of this list")
}

fn parsed<T: FromStr>(
    text: &Option<String>,
    field: &str,
    what: &str,
) -> Result<Option<T>, ApiError> {
    let refuse =
        |text| ApiError::bad_request(format!("{field}: `{}` is not {what}", excerpt(text)));
    given(text).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
}

pub(super) fn page_size(size: Option<u32>) -> Result<u32, ApiError> {
    match size.unwrap_or(DEFAULT_PAGE_SIZE) {
        size @ 1..=MAX_PAGE_SIZE => Ok(size),
        size => {
            Err(ApiError::bad_request(format!("page_size: {size} is not 1 to {MAX_PAGE_SIZE}")))
        }
    }
}

/// Cuts `rows`, which has one extra row if more follow, to a page. Returns its last row if so.
pub(super) fn end_of_page<T>(rows: &mut Vec<T>, size: u32) -> Option<&T> {
    let has_more = rows.len() > size as usize;
    rows.truncate(size as usize);
    rows.last().filter(|_| has_more)
}
