//! Storing objects: small ones whole, and large ones in parts, each of which is retried by itself.

use std::{fs::File, io, os::unix::fs::FileExt, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, PutMode, PutOptions, PutPayload,
    path::{Path as Key, PathPart},
};
use tokio::time::timeout;

use super::{
    Storage, Try,
    buckets::{Access, Store},
    objects::{FOLDER_MARK, TASK_MARK, unless_missing},
};
use crate::runner::{location::Bucket, stop};

/// Parts are held in memory, which counts against the task's request.
const PART_BYTES: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 4;
/// S3's limit on the parts of one object.
const MAX_PARTS: u64 = 10_000;
/// A server sends nothing while a request is being uploaded, so the timeout allows for an upload at
/// this rate.
const MIN_BYTES_PER_SECOND: u64 = 128 << 10;
/// The time that a store gets to join the parts of a large object.
const COMPLETE_TIMEOUT: Duration = Duration::from_mins(2);
/// The time for aborting an upload after a stop signal. A stopped runner has 5 seconds in all.
const STOP_ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps track of multipart uploads, of which one at a time is under way.
pub(in crate::runner) trait UploadTracker {
    /// The task with whose id objects are marked.
    fn task(&self) -> Option<&str>;

    /// Called with the upload's id before the first part is sent.
    async fn has_begun(&self, upload: &str);
}

fn is_multipart(size: u64) -> bool {
    size > PART_BYTES
}

/// Whether an object can be marked with its task's id. Azure's client cannot add metadata to a blob
/// whose parts it retries one by one.
pub(in crate::runner) fn is_marked(bucket: &Bucket, size: u64) -> bool {
    !(is_multipart(size) && matches!(bucket, Bucket::Azure { .. }))
}

impl Storage<'_> {
    /// Uploads `file`, and returns its size. An upload that fails or is stopped leaves no parts to
    /// be billed for.
    pub(in crate::runner) async fn upload(
        &self,
        bucket: &Bucket,
        key: &Key,
        file: &File,
        uploads: &impl UploadTracker,
    ) -> io::Result<u64> {
        if key.is_root() {
            return Err(io::Error::other("it names a bucket; add the object's key"));
        }
        let size = file.metadata()?.len();
        let marks = marks(uploads.task().filter(|_| is_marked(bucket, size)));
        if !is_multipart(size) {
            let put = self.put(bucket, key, read_part(file, 0, size)?, marks.into());
            return stop::or_stopped(put).await.map(|()| size);
        }
        let _guard = self.multipart_lock.lock().await;
        stop::check()?;
        let begin = async |store: &dyn Store, key: &Key| {
            store.create_multipart_opts(key, marks.clone().into()).await
        };
        // Only the answer gives the id of the upload to abort, so a stop waits a little for it.
        let begun = self.call(bucket, key, Access::Own, begin);
        let upload = stop::or_stopped_after(STOP_ABORT_TIMEOUT / 2, begun).await?;
        let send = async {
            uploads.has_begun(&upload).await;
            self.send_parts(bucket, key, &upload, file, uploads.task()).await
        };
        let sent = stop::or_stopped(send).await;
        if sent.is_err() {
            // The upload's own error is the one to report, so the abort's result is ignored.
            let abort =
                stop::or_stopped_after(STOP_ABORT_TIMEOUT, self.abort(bucket, key, &upload));
            let _ = timeout(COMPLETE_TIMEOUT, abort).await;
        }
        sent.map(|()| size)
    }

    /// Aborts a multipart upload and deletes its parts, unless it has ended.
    pub(in crate::runner) async fn abort(
        &self,
        bucket: &Bucket,
        key: &Key,
        upload: &str,
    ) -> io::Result<()> {
        let upload = upload.to_owned();
        let abort = async |store: &dyn Store, key: &Key| store.abort_multipart(key, &upload).await;
        unless_missing(self.call(bucket, key, Access::Own, abort).await).map(drop)
    }

    pub(in crate::runner) async fn write(
        &self,
        bucket: &Bucket,
        key: &Key,
        content: Vec<u8>,
    ) -> io::Result<()> {
        self.put(bucket, key, content.into(), PutOptions::default()).await
    }

    /// Stores the empty object that stands for an empty folder.
    pub(in crate::runner) async fn mark_folder(
        &self,
        bucket: &Bucket,
        key: &Key,
        task: Option<&str>,
    ) -> io::Result<()> {
        let mut options = PutOptions::from(marks(task));
        if let Bucket::Azure { .. } = bucket {
            options.attributes.insert(Attribute::Metadata(FOLDER_MARK.into()), "true".into());
            // With a hierarchical namespace, the folder may be there already.
            options.mode = PutMode::Create;
        }
        match self.put(bucket, &Self::marker(bucket, key), PutPayload::new(), options).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            stored => stored,
        }
    }

    /// The key of a folder's marker. As in their consoles, S3's and Google's end in a slash.
    pub(in crate::runner) fn marker(bucket: &Bucket, folder: &Key) -> Key {
        match bucket {
            Bucket::Azure { .. } => folder.clone(),
            _ => folder.clone().join(PathPart::default()),
        }
    }

    async fn put(
        &self,
        bucket: &Bucket,
        key: &Key,
        content: PutPayload,
        options: PutOptions,
    ) -> io::Result<()> {
        let put = async |store: &dyn Store, key: &Key| {
            store.put_opts(key, content.clone(), options.clone()).await
        };
        self.send(bucket, key, time_for(&content), put).await.map(drop)
    }

    async fn send_parts(
        &self,
        bucket: &Bucket,
        key: &Key,
        upload: &String,
        file: &File,
        task: Option<&str>,
    ) -> io::Result<()> {
        let size = file.metadata()?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let sends = stream::iter(0..size.div_ceil(part_bytes)).map(async |index| {
            let start = index * part_bytes;
            let part = read_part(file, start, part_bytes.min(size - start))?;
            let put = async |store: &dyn Store, key: &Key| {
                store.put_part(key, upload, index as usize, part.clone()).await
            };
            io::Result::Ok((index, self.send(bucket, key, time_for(&part), put).await?))
        });
        let mut parts: Vec<_> = sends.buffer_unordered(PARTS_AT_ONCE).try_collect().await?;
        parts.sort_by_key(|&(index, _)| index);
        let complete = async |store: &dyn Store, key: &Key| {
            let parts = parts.iter().map(|(_, part)| part.clone()).collect();
            store.complete_multipart(key, upload, parts).await
        };
        match self.send(bucket, key, COMPLETE_TIMEOUT, complete).await {
            // The upload is also not found if an earlier try completed it and the answer was lost.
            Err(error) if error.kind() == io::ErrorKind::NotFound && task.is_some() => {
                let object = self.head(bucket, key).await.ok().flatten();
                let is_there =
                    object.is_some_and(|it| it.size == size && it.task.as_deref() == task);
                if is_there { Ok(()) } else { Err(error) }
            }
            completed => completed.map(drop),
        }
    }

    /// Makes a request with retries, and allows it `time` more than usual to be answered.
    async fn send<T>(
        &self,
        bucket: &Bucket,
        key: &Key,
        time: Duration,
        request: impl AsyncFn(&dyn Store, &Key) -> object_store::Result<T>,
    ) -> io::Result<T> {
        let try_request = async |this_try: &Try| {
            this_try
                .with_extra_timeout(
                    time,
                    self.buckets.try_request(bucket, key, Access::Own, &request),
                )
                .await
        };
        self.retry(&bucket.to_string(), try_request).await
    }
}

fn marks(task: Option<&str>) -> Attributes {
    task.map(|task| (Attribute::Metadata(TASK_MARK.into()), task.to_owned())).into_iter().collect()
}

fn time_for(content: &PutPayload) -> Duration {
    Duration::from_secs(content.content_length() as u64 / MIN_BYTES_PER_SECOND)
}

fn read_part(file: &File, start: u64, length: u64) -> io::Result<PutPayload> {
    let mut part = vec![0; length as usize];
    file.read_exact_at(&mut part, start).map(|()| part.into())
}
