//! The parameters after `?`. Unknown ones are ignored, and an empty one is as good as absent.

use std::convert::Infallible;

use axum::{extract::FromRequestParts, http::request::Parts};
use strum::VariantArray;
use url::form_urlencoded;

use crate::{
    server::ApiError,
    tes::{State, View},
    units::excerpt,
};

const DEFAULT_PAGE_SIZE: u32 = 256;
/// The limit that TES sets.
const MAX_PAGE_SIZE: u32 = 2047;
const MAX_TAG_FILTERS: usize = 32;

pub(super) struct Query(Vec<(String, String)>);

/// What the parameter `state` lets through.
pub(super) enum States {
    All,
    Only(State),
    /// The parameter names a state of TES that no task is ever in.
    None,
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(pairs.into_owned().collect()))
    }
}

impl Query {
    fn all(&self, wanted: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }

    pub(super) fn one(&self, key: &'static str) -> Result<Option<&str>, ApiError> {
        let mut values = self.all(key).filter(|value| !value.is_empty());
        let first = values.next();
        if values.any(|value| Some(value) != first) {
            return Err(ApiError::bad_request(format!("{key}: it is given twice; give it once")));
        }
        Ok(first)
    }

    pub(super) fn view(&self) -> Result<View, ApiError> {
        let read =
            |text: &str| text.parse().map_err(|_| refuse("view", text, "MINIMAL, BASIC or FULL"));
        self.one("view")?.map_or(Ok(View::default()), read)
    }

    pub(super) fn states(&self) -> Result<States, ApiError> {
        let Some(text) = self.one("state")? else { return Ok(States::All) };
        let name = text.to_ascii_uppercase();
        if State::UNUSED.contains(&name.as_str()) {
            return Ok(States::None);
        }
        name.parse().map(States::Only).map_err(|_| {
            let names: Vec<&str> = State::VARIANTS.iter().map(Into::into).collect();
            refuse("state", text, &format!("one of {}", names.join(", ")))
        })
    }

    /// Zero is what protobuf clients send for the default.
    pub(super) fn page_size(&self) -> Result<u32, ApiError> {
        let Some(text) = self.one("page_size")? else { return Ok(DEFAULT_PAGE_SIZE) };
        match text.parse() {
            Ok(0) => Ok(DEFAULT_PAGE_SIZE),
            Ok(size @ ..=MAX_PAGE_SIZE) => Ok(size),
            _ => Err(refuse("page_size", text, &format!("a number from 1 to {MAX_PAGE_SIZE}"))),
        }
    }

    /// Keys and values are paired by position. A value that is empty or missing matches any.
    pub(super) fn tags(&self) -> Result<Vec<(String, Option<String>)>, ApiError> {
        let mut values = self.all("tag_value");
        let pair = |key: &str| {
            (key.to_owned(), values.next().filter(|value| !value.is_empty()).map(str::to_owned))
        };
        let mut tags: Vec<_> = self.all("tag_key").map(pair).collect();
        if values.any(|value| !value.is_empty()) {
            return Err(ApiError::bad_request("tag_value: it has no key; give a tag_key for each"));
        }
        tags.retain(|(key, value)| !key.is_empty() || value.is_some());
        if tags.len() > MAX_TAG_FILTERS {
            let fault = format!("{} are over the limit of {MAX_TAG_FILTERS}", tags.len());
            return Err(ApiError::bad_request(format!("tag_key: {fault}; give fewer")));
        }
        Ok(tags)
    }
}

pub(super) fn refuse(key: &str, text: &str, wanted: &str) -> ApiError {
    ApiError::bad_request(format!("{key}: `{}` will not do; give {wanted}", excerpt(text)))
}
