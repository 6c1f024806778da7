//! Storing the files and folders that have been listed.

use std::{cell::RefCell, collections::BTreeMap, io, os::unix::ffi::OsStrExt};

use futures_util::{StreamExt, stream};

use super::{
    list::{Content, Faults, Transfer},
    record::Record,
};
use crate::runner::{
    files::{AllowedFolders, PathScope, Tree},
    location::Place,
    stop,
    storage::{Storage, UploadTracker},
};

const UPLOADS_AT_ONCE: usize = 4;
/// More files than this with one stem are taken as a series, and not as a file with its indexes.
const MAX_RELATED: usize = 16;

pub(super) struct Sender<'a> {
    pub tree: &'a Tree,
    pub allowed: &'a AllowedFolders,
    pub storage: &'a Storage<'a>,
    pub record: Option<&'a Record<'a>>,
    pub faults: RefCell<Faults>,
    /// The size of each file that is stored, by its destination.
    pub sizes: RefCell<BTreeMap<Place, u64>>,
}

impl Sender<'_> {
    /// Makes the transfers. After an error, no more of that output is started, but transfers that
    /// are under way finish.
    pub(super) async fn send_all(&self, transfers: Vec<&Transfer>) {
        let send_in_order = async |related: Vec<&Transfer>| {
            for transfer @ Transfer { output, path, to, .. } in related {
                if self.faults.borrow().iter().any(|(failed, _)| failed == output) {
                    continue;
                }
                match self.send(transfer).await {
                    Ok(size) => {
                        self.sizes.borrow_mut().extend(size.map(|it| (to.place.clone(), it)))
                    }
                    Err(error) => {
                        let fault = format!("cannot write `{}` to `{to}`: {error}", path.display());
                        self.faults.borrow_mut().push((*output, fault));
                    }
                }
            }
        };
        let sends = stream::iter(in_order(transfers)).map(send_in_order);
        sends.buffer_unordered(UPLOADS_AT_ONCE).collect::<()>().await;
    }

    /// Makes one transfer. Returns the size of a file, and `None` for a folder.
    async fn send(&self, transfer: &Transfer) -> io::Result<Option<u64>> {
        stop::check()?;
        let (Self { tree, allowed, storage, .. }, path) = (self, &transfer.path);
        let upload = Upload { record: self.record, transfer };
        match (&transfer.to.place, transfer.content) {
            (Place::Local(to), Content::Folder { .. }) => allowed.folder(to).map(|_| None),
            (Place::Local(to), Content::File { .. }) => {
                let from = tree.find(path)?;
                let mode = if from.is_executable() { 0o777 } else { 0o666 };
                allowed.write(to, mode, upload.task(), |file| from.copy_to(file)).map(Some)
            }
            (Place::Object { bucket, key }, Content::Folder { is_empty }) => {
                if is_empty && !key.is_root() {
                    stop::or_stopped(storage.mark_folder(bucket, key, upload.task())).await?;
                }
                Ok(None)
            }
            (Place::Object { bucket, key }, Content::File { .. }) => {
                storage.upload(bucket, key, &tree.find(path)?.read()?, &upload).await.map(Some)
            }
            (Place::Web(_), _) => Err(io::Error::other("http is for inputs only")),
        }
    }
}

/// An object's time is that of its upload, and an index must not look older than its file. So the
/// files of one stem, such as `s.bam` and `s.bam.bai`, go one after another, the oldest first.
fn in_order(transfers: Vec<&Transfer>) -> Vec<Vec<&Transfer>> {
    let mut stems = indexmap::IndexMap::<_, Vec<_>>::new();
    for transfer in transfers {
        let name = transfer.path.file_name().unwrap_or_default().as_bytes();
        let stem = name.split(|&byte| byte == b'.').find(|part| !part.is_empty());
        stems.entry((transfer.path.parent(), stem)).or_default().push(transfer);
    }
    let age = |transfer: &&Transfer| match transfer.content {
        Content::File { size, modified } => Some((modified, u64::MAX - size)),
        Content::Folder { .. } => None,
    };
    let mut groups = Vec::new();
    for mut related in stems.into_values() {
        related.sort_by_key(age);
        // A series, such as `s.chr1.bam` and `s.chr2.bam`, is split by the first two parts of each
        // name, so that `s.chr1.bam.bai` stays with `s.chr1.bam`.
        let is_series = related.len() > MAX_RELATED;
        let mut parts = indexmap::IndexMap::<_, Vec<_>>::new();
        for transfer in related {
            let name = transfer.path.file_name().unwrap_or_default().as_bytes();
            let front: Vec<_> = name.split(|&byte| byte == b'.').take(2).collect();
            parts.entry(is_series.then_some(front)).or_default().push(transfer);
        }
        groups.extend(parts.into_values());
    }
    groups
}

struct Upload<'a> {
    record: Option<&'a Record<'a>>,
    transfer: &'a Transfer,
}

impl UploadTracker for Upload<'_> {
    fn task(&self) -> Option<&str> {
        self.record.map(Record::task)
    }

    async fn has_begun(&self, upload: &str) {
        if let Some(record) = self.record {
            record.add_upload(self.transfer, upload).await;
        }
    }
}
