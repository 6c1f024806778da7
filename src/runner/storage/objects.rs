//! Reading, listing and removing objects.

use std::{fs::File, io, path::PathBuf, time::SystemTime};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    Attribute, GetOptions, GetRange, GetResult, ObjectStoreExt, list::PaginatedListOptions,
    path::Path as Key,
};

use super::{
    Storage, Try,
    buckets::{Access, Store},
    download::{Answer, Resume, Version},
    error::RequestError,
};
use crate::runner::{files::MAX_ENTRIES, location::Bucket};

/// The metadata key that holds the id of the task that stored an object.
pub(super) const TASK_MARK: &str = "snugfit";
/// The metadata key by which Azure knows that a blob stands for a folder.
pub(super) const FOLDER_MARK: &str = "hdi_isfolder";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::runner) enum Fetched {
    File,
    /// The object is only a folder marker.
    Folder,
    Missing,
}

/// What a store says of an object.
pub(in crate::runner) struct Object {
    pub size: u64,
    pub tag: Option<String>,
    /// The task that stored the object, if its metadata names one.
    pub task: Option<String>,
}

impl Storage<'_> {
    /// Downloads an object. `create` is called only if the result is [`Fetched::File`].
    pub(in crate::runner) async fn download(
        &self,
        bucket: &Bucket,
        key: &Key,
        create: impl Fn() -> io::Result<File>,
    ) -> io::Result<Fetched> {
        let try_request = async |resume: Option<Resume>| {
            let range = resume.map(|resume| GetRange::Offset(resume.from));
            let get = async |store: &dyn Store, key: &Key| {
                let options = GetOptions { range: range.clone(), ..GetOptions::default() };
                store.get_opts(key, options).await
            };
            let object = self.buckets.try_request(bucket, key, Access::Public, get).await?;
            let is_folder = object.meta.size == 0 && metadata(&object, FOLDER_MARK).is_some();
            // The client gives 1970 where the store reports no time.
            let modified = Some(object.meta.last_modified.into());
            let modified = modified.filter(|&time| time != SystemTime::UNIX_EPOCH);
            let (tag, size) = (object.meta.e_tag.clone(), Some(object.meta.size));
            Ok((!is_folder).then(|| Answer {
                version: Version { tag, modified, size },
                from: object.range.start,
                chunks: object.into_stream().map_err(RequestError::from).boxed_local(),
            }))
        };
        Ok(match unless_missing(self.receive(&bucket.to_string(), try_request, create).await)? {
            Some(true) => Fetched::File,
            Some(false) => Fetched::Folder,
            None => Fetched::Missing,
        })
    }

    /// The objects below `folder`, each with its relative path and its size.
    pub(in crate::runner) async fn list(
        &self,
        bucket: &Bucket,
        folder: &Key,
    ) -> io::Result<Vec<(PathBuf, u64)>> {
        let (mut objects, mut page_token) = (Vec::new(), None::<String>);
        // A store may give empty pages, so their number has a bound of its own.
        for _ in 0..MAX_ENTRIES {
            let list = async |store: &dyn Store, folder: &Key| {
                let prefix = (!folder.is_root()).then(|| format!("{folder}/"));
                let page_token = page_token.clone();
                let options = PaginatedListOptions { page_token, ..Default::default() };
                let page = store.list_paginated(prefix.as_deref(), options).await?;
                let below = page.result.objects.iter().filter_map(|object| {
                    let names = object.location.prefix_match(folder)?;
                    Some((names.map(|it| it.as_ref().to_owned()).collect(), object.size))
                });
                Ok((below.collect::<Vec<_>>(), page.page_token))
            };
            let (page, next) = self.call(bucket, folder, Access::Public, list).await?;
            objects.extend(page);
            page_token = next.filter(|token| !token.is_empty());
            match page_token {
                _ if objects.len() > MAX_ENTRIES => break,
                None => return Ok(objects),
                Some(_) => {}
            }
        }
        Err(io::Error::other(format!("it has over {MAX_ENTRIES} objects; name a smaller folder")))
    }

    pub(in crate::runner) async fn head(
        &self,
        bucket: &Bucket,
        key: &Key,
    ) -> io::Result<Option<Object>> {
        let head = async |store: &dyn Store, key: &Key| {
            let found =
                store.get_opts(key, GetOptions { head: true, ..Default::default() }).await?;
            let task = metadata(&found, TASK_MARK);
            Ok(Object { size: found.meta.size, tag: found.meta.e_tag, task })
        };
        unless_missing(self.call(bucket, key, Access::Own, head).await)
    }

    /// Reads a small object into memory. One of over `max_bytes` counts as missing.
    pub(in crate::runner) async fn read(
        &self,
        bucket: &Bucket,
        key: &Key,
        max_bytes: u64,
    ) -> io::Result<Option<Vec<u8>>> {
        let get = async |store: &dyn Store, key: &Key| match store.get(key).await? {
            object if object.meta.size > max_bytes => Ok(None),
            object => Ok(Some(object.bytes().await?.into())),
        };
        unless_missing(self.call(bucket, key, Access::Own, get).await).map(Option::flatten)
    }

    pub(in crate::runner) async fn remove(&self, bucket: &Bucket, key: &Key) -> io::Result<()> {
        let delete = async |store: &dyn Store, key: &Key| store.delete(key).await;
        unless_missing(self.call(bucket, key, Access::Own, delete).await).map(drop)
    }

    /// Makes a short request, with retries.
    pub(super) async fn call<T>(
        &self,
        bucket: &Bucket,
        key: &Key,
        access: Access,
        request: impl AsyncFn(&dyn Store, &Key) -> object_store::Result<T>,
    ) -> io::Result<T> {
        let try_request = async |this_try: &Try| {
            this_try.with_timeout(self.buckets.try_request(bucket, key, access, &request)).await
        };
        self.retry(&bucket.to_string(), try_request).await
    }
}

fn metadata(object: &GetResult, name: &'static str) -> Option<String> {
    object.attributes.get(&Attribute::Metadata(name.into())).map(|it| it.as_ref().to_owned())
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
