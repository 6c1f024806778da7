//! The name that tells the installations of one region apart.

use std::{fmt, str::FromStr};

/// Google allows a service account 30 characters, of which the template adds 15.
const MAX_LENGTH: usize = 14;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name(String);

impl Name {
    /// The stack's name and `cluster.name`. The prefix keeps `destroy` from the nodes of a server
    /// that someone runs by hand.
    pub(crate) fn cluster(&self) -> String {
        format!("snugfit-{self}")
    }
}

impl Default for Name {
    fn default() -> Self {
        Self("main".to_owned())
    }
}

impl FromStr for Name {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && !text.ends_with('-')
            && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        is_valid.then(|| Self(text.to_owned())).ok_or(format!(
            "use up to {MAX_LENGTH} lower-case letters, digits and inner hyphens, such as lab-2"
        ))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
