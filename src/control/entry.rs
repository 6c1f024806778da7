//! One record of the ledger, as it is stored. Its JSON is part of the store's format.

use std::fmt::Display;

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub kind: RecordKind,
    pub key: String,
    /// `None` means that the record is to be deleted.
    pub record: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum RecordKind {
    /// The ledger's header: one record of all the values that have no key.
    Fleet,
    Kind,
    Task,
    Node,
    PastNode,
    Volume,
    Call,
}

impl Entry {
    pub(super) fn new(kind: RecordKind, key: impl Display, record: Option<impl Serialize>) -> Self {
        let encode = |record| serde_json::to_string(&record).expect("records have plain keys");
        Self { kind, key: key.to_string(), record: record.map(encode) }
    }
}
