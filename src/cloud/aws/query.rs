//! A call in the form-encoded protocol of EC2 and STS.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A call's action and parameters. It is not `Debug`, since user data holds a join token.
#[derive(Clone)]
pub(super) struct Query {
    pub action: &'static str,
    fields: Vec<(String, String)>,
    filters: usize,
    tag_specifications: usize,
}

impl Query {
    pub(super) fn new(action: &'static str) -> Self {
        Self { action, fields: Vec::new(), filters: 0, tag_specifications: 0 }
    }

    pub(super) fn with(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.fields.push((name.into(), value.to_string()));
        self
    }

    pub(super) fn maybe(self, name: impl Into<String>, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    pub(super) fn list(self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        let numbered = values.into_iter().zip(1..);
        numbered.fold(self, |query, (value, n)| query.with(format!("{name}.{n}"), value))
    }

    /// Adds a filter that matches any of these values.
    pub(super) fn filter(mut self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.filters += 1;
        let prefix = format!("Filter.{}", self.filters);
        self.with(format!("{prefix}.Name"), name).list(&format!("{prefix}.Value"), values)
    }

    pub(super) fn tags(self, name: &str, tags: &[(String, String)]) -> Self {
        tags.iter().zip(1..).fold(self, |query, ((key, value), n)| {
            query.with(format!("{name}.{n}.Key"), key).with(format!("{name}.{n}.Value"), value)
        })
    }

    /// Tags the resources of this type that the call creates, as they are created.
    pub(super) fn tagging(mut self, resource_type: &str, tags: &[(String, String)]) -> Self {
        self.tag_specifications += 1;
        let prefix = format!("TagSpecification.{}", self.tag_specifications);
        self.with(format!("{prefix}.ResourceType"), resource_type)
            .tags(&format!("{prefix}.Tag"), tags)
    }

    pub(super) fn body(&self, version: &str) -> String {
        let fields = self.fields.iter();
        let fields: String = fields
            .map(|(name, value)| format!("&{name}={}", utf8_percent_encode(value, RESERVED)))
            .collect();
        format!("Action={}&Version={version}{fields}", self.action)
    }
}
