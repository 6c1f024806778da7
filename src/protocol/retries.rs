//! What the attempts at one task must know of each other, so that only the last leaves outputs.

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// Seconds since 1970, and nanoseconds.
pub(crate) type FileTime = (i64, i64);

/// What one attempt needs to know of its task's other attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Retries {
    /// An id that all of the task's attempts share, unique across servers and safe in a name.
    pub task: String,
    pub is_retry: bool,
    /// This comes from the report of the last attempt that began to store anything.
    pub stored: Vec<Stored>,
    /// Whether the task is sure to run again if this attempt runs out of memory.
    pub follows_memory: bool,
    /// The same for disk, provided that the attempt has used no more than this.
    pub follows_disk_up_to: Option<Bytes>,
}

impl Retries {
    /// For the attempt of this `number`, with the retries that the control step foresees.
    pub(crate) fn new(
        task: String,
        number: u32,
        stored: Vec<Stored>,
        (follows_memory, follows_disk_up_to): (bool, Option<Bytes>),
    ) -> Self {
        Self { task, is_retry: number > 1, stored, follows_memory, follows_disk_up_to }
    }
}

/// Something that an attempt has stored, or was about to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// The position of its output.
    pub output: usize,
    /// Its path from that output's URL, percent-encoded.
    pub below: String,
    pub kind: StoredKind,
}

/// The kind of thing, with what tells this attempt's copy from another's at the same place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredKind {
    /// A file `is_needed` if it replaces an input or an identical file. It is never just removed.
    File { size: u64, modified: FileTime, is_needed: bool },
    /// A local folder that was not there before.
    Folder,
    /// An object whose metadata names the task.
    Object,
    /// The marker of an empty folder, whose metadata names the task.
    Marker,
    /// An object with no metadata, and the tag of the one that it replaces.
    Unmarked { size: u64, former: Option<String> },
    /// An upload in parts, by its id.
    Upload(String),
}
