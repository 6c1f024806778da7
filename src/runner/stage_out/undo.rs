//! Taking back what an attempt has stored. Nothing is removed unless it is still the task's own.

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
        files::{Allowed, OWN_PREFIX, Space},
        location::{Location, Place},
        plan::Output,
        storage::{Object, Storage},
    },
};

const REQUESTS_AT_ONCE: usize = 16;
/// Enough for a million files.
const LARGEST_RECORD_BYTES: u64 = 256 << 20;

/// What could not be taken back, and why.
pub(super) type Remains = Vec<(Place, String)>;

/// The places of a task's outputs.
pub(super) struct Destinations<'a> {
    pub outputs: &'a [Output],
    pub task: &'a str,
    pub allowed: &'a Allowed,
    pub storage: &'a Storage<'a>,
}

/// Two files beside the outputs, for an attempt on another machine to find if this one is lost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Home {
    /// It lists what the attempt is about to store.
    pub record: Place,
    /// It names the upload in parts that was begun last.
    pub upload: Place,
}

impl Destinations<'_> {
    /// Where a record is kept with an output that is a folder, or with one that is a file.
    pub(super) fn home(&self, output: &Output, is_folder: bool) -> Option<Home> {
        let folder = if is_folder { output.to.place.clone() } else { output.to.place.parent()? };
        let named = |ending| folder.child(&format!("{OWN_PREFIX}{}.{ending}", self.task));
        Some(Home { record: named("record")?, upload: named("upload")? })
    }

    pub(super) fn homes(&self) -> BTreeSet<Home> {
        let both = |output: &Output| {
            [self.home(output, true), self.home(output, output.wildcards.is_some())]
        };
        self.outputs.iter().flat_map(both).flatten().collect()
    }

    /// Takes back what is `known`, and what the records in these homes list, and removes those.
    /// An error means that a store did not answer.
    pub(super) async fn take_back(
        &self,
        known: &[Stored],
        homes: BTreeSet<Home>,
    ) -> io::Result<Remains> {
        let reads = stream::iter(homes).map(async |home| (self.read(&home.record).await, home));
        let (mut reads, mut found) = (reads.buffered(REQUESTS_AT_ONCE), Vec::new());
        let mut all = known.to_vec();
        while let Some((record, home)) = reads.next().await {
            let Some(record) = record? else { continue };
            if record != known {
                all.extend(record);
            }
            all.extend(self.read(&home.upload).await?.into_iter().flatten());
            found.push(home);
        }
        // The last to be stored goes first, since that may be the file that says the task is done.
        let (folders, files): (Vec<_>, Vec<_>) =
            all.iter().rev().partition(|it| it.kind == StoredKind::Folder);
        let mut remains = self.remove_all(&files).await?;
        for home in found.iter().filter(|_| remains.is_empty()) {
            self.leave(home, true).await?;
        }
        remains.extend(self.remove_all(&folders).await?);
        Ok(remains)
    }

    async fn remove_all(&self, all: &[&Stored]) -> io::Result<Remains> {
        let placed = all.iter().filter_map(|it| Some((self.location(it)?, &it.kind)));
        let removals = stream::iter(placed).map(async |(to, kind)| {
            let removed = self.remove(&to.place, kind).await;
            (to, kind, removed)
        });
        let (mut removals, mut remains) = (removals.buffered(REQUESTS_AT_ONCE), Vec::new());
        while let Some((to, kind, removed)) = removals.next().await {
            match (removed, kind) {
                (Err(error), _) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                // Parts are in nobody's sight, and must not fail the task.
                (Ok(()), _) | (_, StoredKind::Upload(_)) => {}
                (Err(error), _) => {
                    let fault = format!("cannot remove an earlier attempt's `{to}`: {error}");
                    remains.push((to.place, fault));
                }
            }
        }
        Ok(remains)
    }

    /// Whoever can write the outputs can write a record, so it leads nowhere but below them.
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
                // The attempt could not have written where this one cannot look.
                let Ok(Some(slot)) = self.allowed.slot(path, self.task) else { return Ok(()) };
                return match *kind {
                    StoredKind::File { size, modified, is_needed } => {
                        match slot.metadata().is_none_or(|it| is_copy(&it, size, modified)) {
                            true => slot.take_back(!is_needed),
                            false => slot.settle(),
                        }
                    }
                    _ => {
                        slot.remove_if_empty();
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
        match self.storage.look_at(bucket, key).await?.is_some_and(is_own) {
            true => self.storage.remove(bucket, key).await,
            false => Ok(()),
        }
    }

    async fn read(&self, place: &Place) -> io::Result<Option<Vec<Stored>>> {
        let text = match place {
            Place::Web(_) => Ok(None),
            Place::Object { bucket, key } => {
                self.storage.read(bucket, key, LARGEST_RECORD_BYTES).await
            }
            Place::Local(path) => self.allowed.find(path).and_then(|entry| {
                let mut text = Vec::new();
                entry.read()?.take(LARGEST_RECORD_BYTES).read_to_end(&mut text).map(|_| Some(text))
            }),
        };
        match text {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
            // S3 refuses to say that an object is missing to whoever may not list its bucket.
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

    /// Removes the record, and the note of an upload if there `may_be_upload`.
    pub(super) async fn leave(&self, home: &Home, may_be_upload: bool) -> io::Result<()> {
        for place in
            [may_be_upload.then_some(&home.upload), Some(&home.record)].into_iter().flatten()
        {
            match place {
                Place::Web(_) => {}
                Place::Object { bucket, key } => self.storage.remove(bucket, key).await?,
                Place::Local(path) => {
                    self.allowed.slot(path, self.task)?.map_or(Ok(()), |slot| slot.remove())?;
                }
            }
        }
        Ok(())
    }
}

/// Whether a file is the copy of one with this size and time. Some filesystems round times.
pub(super) fn is_copy(file: &Metadata, size: u64, (seconds, nanoseconds): FileTime) -> bool {
    let has_fraction = file.mtime_nsec() == 0 || file.mtime_nsec() / 1000 == nanoseconds / 1000;
    file.is_file() && file.len() == size && file.mtime() == seconds && has_fraction
}
