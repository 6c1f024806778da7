//! S3's calls.

use reqwest::Method;
use serde::Deserialize;

use crate::{
    cloud::aws::{
        failure::{Failure, ignoring},
        service::{Service, unreadable},
    },
    model::CloudError,
};

const NO_BUCKET: &str = "NoSuchBucket";

pub(super) struct Buckets(pub Service);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// Required, so that no other document passes for an empty listing.
    #[serde(rename = "Name")]
    _name: String,
    #[serde(default)]
    contents: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
}

impl Buckets {
    pub(super) fn read(&self, bucket: &str, key: &str) -> Result<Option<String>, CloudError> {
        let reply = self.0.call_path("GetObject", Method::GET, &[bucket, key], &[]);
        let body = ignoring(&["NoSuchKey"], reply)?;
        Ok(body.map(|body| String::from_utf8_lossy(&body).into_owned()))
    }

    pub(super) fn write(&self, bucket: &str, key: &str, bytes: &[u8]) -> Result<(), CloudError> {
        Ok(self.0.call_path("PutObject", Method::PUT, &[bucket, key], bytes).map(drop)?)
    }

    pub(super) fn remove(&self, bucket: &str, key: &str) -> Result<(), CloudError> {
        Ok(self.0.call_path("DeleteObject", Method::DELETE, &[bucket, key], &[]).map(drop)?)
    }

    /// Removes up to a page of objects, which is far more than a setup bucket holds.
    pub(super) fn empty(&self, bucket: &str) -> Result<(), CloudError> {
        let keys = ignoring(&[NO_BUCKET], self.first_keys(bucket))?.unwrap_or_default();
        keys.iter().try_for_each(|key| self.remove(bucket, key))
    }

    /// Returns whether the bucket is gone. S3 itself refuses to delete one that has data.
    pub(super) fn delete_if_empty(&self, bucket: &str) -> Result<bool, CloudError> {
        match self.0.call_path("DeleteBucket", Method::DELETE, &[bucket], &[]) {
            Err(failure) if failure.is(&["BucketNotEmpty"]) => Ok(false),
            reply => Ok(ignoring(&[NO_BUCKET], reply).map(|_| true)?),
        }
    }

    fn first_keys(&self, bucket: &str) -> Result<Vec<String>, Failure> {
        let body = self.0.call_path("ListBucket", Method::GET, &[bucket], &[])?;
        let page: Page =
            quick_xml::de::from_reader(&*body).map_err(|error| unreadable("ListBucket", error))?;
        Ok(page.contents.into_iter().map(|object| object.key).collect())
    }
}
