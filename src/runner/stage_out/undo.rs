//! Rolling back what an attempt has stored. Nothing is removed unless it is still the task's own.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::Metadata,
    io,
    io::{Read, Write},
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Component, PathBuf},
};

use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;

use crate::{
    protocol::{FileTime, Stored, StoredKind},
    runner::{
        files::{AllowedFolders, OWN_PREFIX, PathScope},
        location::{Location, Place},
        plan::Output,
        storage::{Object, Storage},
    },
};

const REQUESTS_AT_ONCE: usize = 16;
/// Enough for a record of a million files.
const MAX_RECORD_BYTES: u64 = 256 << 20;

/// What could not be rolled back, and why.
pub(super) type Leftovers = Vec<(Place, String)>;

/// The places of a task's outputs.
pub(super) struct Destinations<'a> {
    pub outputs: &'a [Output],
    pub task: &'a str,
    pub allowed: &'a AllowedFolders,
    pub storage: &'a Storage<'a>,
}

/// Two files beside the outputs, for an attempt on another machine to find if this one is lost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sidecar {
    /// The file that lists what the attempt is about to store.
    pub record: Place,
    /// The file that names the multipart upload that was begun last.
    pub upload: Place,
}

impl Destinations<'_> {
    /// The sidecar of `output`: inside it if it is a folder, and otherwise beside it.
    pub(super) fn sidecar(&self, output: &Output, is_folder: bool) -> Option<Sidecar> {
        let folder = if is_folder { output.to.place.clone() } else { output.to.place.parent()? };
        let named = |ending| folder.child(&format!("{OWN_PREFIX}{}.{ending}", self.task));
        Some(Sidecar { record: named("record")?, upload: named("upload")? })
    }

    pub(super) fn sidecars(&self) -> BTreeSet<Sidecar> {
        let both = |output: &Output| {
            [self.sidecar(output, true), self.sidecar(output, output.wildcards.is_some())]
        };
        self.outputs.iter().flat_map(both).flatten().collect()
    }

    /// Rolls back what is `known` and what the records in `sidecars` list, and then removes those
    /// sidecars. An error means that a store did not answer.
    pub(super) async fn roll_back(
        &self,
        known: &[Stored],
        sidecars: BTreeSet<Sidecar>,
    ) -> io::Result<Leftovers> {
        let reads =
            stream::iter(sidecars).map(async |sidecar| (self.read(&sidecar.record).await, sidecar));
        let (mut reads, mut found) = (reads.buffered(REQUESTS_AT_ONCE), Vec::new());
        let mut all = known.to_vec();
        while let Some((record, sidecar)) = reads.next().await {
            let Some(record) = record? else { continue };
            if record != known {
                all.extend(record);
            }
            all.extend(self.read(&sidecar.upload).await?.into_iter().flatten());
            found.push(sidecar);
        }
        // Remove in reverse order, since the last file stored may be the one that says the task is
        // done.
        let (folders, files): (Vec<_>, Vec<_>) =
            all.iter().rev().partition(|it| it.kind == StoredKind::Folder);
        let mut leftovers = self.remove_all(&files).await?;
        for sidecar in found.iter().filter(|_| leftovers.is_empty()) {
            self.remove_sidecar(sidecar, true).await?;
        }
        leftovers.extend(self.remove_all(&folders).await?);
        Ok(leftovers)
    }

    async fn remove_all(&self, all: &[&Stored]) -> io::Result<Leftovers> {
        let placed = all.iter().filter_map(|it| Some((self.location(it)?, &it.kind)));
        let removals = stream::iter(placed).map(async |(to, kind)| {
            let removed = self.remove(&to.place, kind).await;
            (to, kind, removed)
        });
        let (mut removals, mut leftovers) = (removals.buffered(REQUESTS_AT_ONCE), Vec::new());
        while let Some((to, kind, removed)) = removals.next().await {
            match (removed, kind) {
                (Err(error), _) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                // The parts of an unfinished upload are invisible, and must not fail the task.
                (Ok(()), _) | (_, StoredKind::Upload(_)) => {}
                (Err(error), _) => {
                    let fault = format!("cannot remove an earlier attempt's `{to}`: {error}");
                    leftovers.push((to.place, fault));
                }
            }
        }
        Ok(leftovers)
    }

    /// The location of a record's entry. Whoever can write the outputs can forge a record, so an
    /// entry must lie below its output's URL.
    fn location(&self, stored: &Stored) -> Option<Location> {
        let below = PathBuf::from(OsString::from_vec(percent_decode_str(&stored.below).collect()));
        let is_below = below.components().all(|it| matches!(it, Component::Normal(_)));
        self.outputs.get(stored.output).filter(|_| is_below)?.to.join(&below).ok()
    }

    async fn remove(&self, place: &Place, kind: &StoredKind) -> io::Result<()> {
        let (bucket, key) = match place {
            Place::Object { bucket, key } => (bucket, key),
            Place::Web(_) => return Ok(()),
            Place::Local(path) => {
                // The earlier attempt could not have written to a folder that this one cannot open.
                let Ok(Some(replacement)) = self.allowed.replacement(path, self.task) else {
                    return Ok(());
                };
                return match *kind {
                    StoredKind::File { size, modified, is_needed } => {
                        match replacement.metadata().is_none_or(|it| is_copy(&it, size, modified)) {
                            true => replacement.roll_back(!is_needed),
                            false => replacement.commit(),
                        }
                    }
                    _ => {
                        replacement.remove_if_empty();
                        Ok(())
                    }
                };
            }
        };
        let key = match kind {
            StoredKind::Upload(id) => return self.storage.abort(bucket, key, id).await,
            StoredKind::Marker => &Storage::marker(bucket, key),
            _ => key,
        };
        let is_own = |object: Object| match kind {
            StoredKind::Unmarked { size, former } => {
                object.size == *size && object.tag != *former && object.task.is_none()
            }
            _ => object.task.as_deref() == Some(self.task),
        };
        match self.storage.head(bucket, key).await?.is_some_and(is_own) {
            true => self.storage.remove(bucket, key).await,
            false => Ok(()),
        }
    }

    async fn read(&self, place: &Place) -> io::Result<Option<Vec<Stored>>> {
        let text = match place {
            Place::Web(_) => Ok(None),
            Place::Object { bucket, key } => self.storage.read(bucket, key, MAX_RECORD_BYTES).await,
            Place::Local(path) => self.allowed.find(path).and_then(|entry| {
                let mut text = Vec::new();
                entry.read()?.take(MAX_RECORD_BYTES).read_to_end(&mut text).map(|_| Some(text))
            }),
        };
        match text {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            // Other errors mean no record: without permission to list, S3 reports a missing object
            // as forbidden.
            text => Ok(text.ok().flatten().and_then(|text| serde_json::from_slice(&text).ok())),
        }
    }

    pub(super) async fn write(&self, place: &Place, stored: &[Stored]) -> io::Result<()> {
        let text = serde_json::to_vec(stored)?;
        match place {
            Place::Web(_) => Ok(()),
            Place::Object { bucket, key } => self.storage.write(bucket, key, text).await,
            Place::Local(path) => self.allowed.write(path, 0o666, None, |it| it.write_all(&text)),
        }
    }

    /// Removes the sidecar's record file, and also its upload file if `may_be_upload`.
    pub(super) async fn remove_sidecar(
        &self,
        sidecar: &Sidecar,
        may_be_upload: bool,
    ) -> io::Result<()> {
        for place in
            [may_be_upload.then_some(&sidecar.upload), Some(&sidecar.record)].into_iter().flatten()
        {
            match place {
                Place::Web(_) => {}
                Place::Object { bucket, key } => self.storage.remove(bucket, key).await?,
                Place::Local(path) => {
                    self.allowed
                        .replacement(path, self.task)?
                        .map_or(Ok(()), |replacement| replacement.remove())?;
                }
            }
        }
        Ok(())
    }
}

/// Whether `file` has this size and modification time, allowing for filesystems that round times.
pub(super) fn is_copy(file: &Metadata, size: u64, (seconds, nanoseconds): FileTime) -> bool {
    let has_fraction = file.mtime_nsec() == 0 || file.mtime_nsec() / 1000 == nanoseconds / 1000;
    file.is_file() && file.len() == size && file.mtime() == seconds && has_fraction
}
