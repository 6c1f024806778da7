//! Parsing a task's URLs into local paths, web addresses and objects.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use object_store::path::Path as Key;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{paths, redact};

const SCHEMES: &str = "an absolute path, or file, http, https, s3, gs, az or abfss";
const UNSAFE_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?').add(b'#');

/// A URL that has been checked. It is shown without its password and query.
#[derive(Clone, Eq)]
pub(super) struct Location {
    pub place: Place,
    shown: String,
    is_percent_encoded: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Local(PathBuf),
    Web(Url),
    Object { bucket: Bucket, key: Key },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bucket {
    S3 { name: String, region: Option<String> },
    Gcs { name: String },
    Azure { account: Option<String>, container: String, signature: Option<String> },
}

impl Bucket {
    /// Reads `az://ACCOUNT/CONTAINER/key`, which looks like `az://container/key`. The first name is
    /// taken as an account if it equals `own`, this machine's account, or if the machine has none.
    pub(super) fn with_account_first(&self, key: &Key, own: Option<&str>) -> Option<(Self, Key)> {
        let Self::Azure { account: None, container: account, .. } = self else { return None };
        let (container, key) = key.as_ref().split_once('/').unwrap_or((key.as_ref(), ""));
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-$".contains(c);
        let is_container = (3..=63).contains(&container.len()) && container.chars().all(is_plain);
        let is_account = own.map_or_else(
            || account.chars().all(|c| c.is_ascii_alphanumeric()),
            |own| own == account,
        );
        let (account, container) = (Some(account.clone()), container.to_owned());
        let bucket = Self::Azure { account, container, signature: None };
        (is_account && is_container).then_some(bucket).zip(Key::parse(key).ok())
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { name, .. } => write!(formatter, "s3://{name}"),
            Self::Gcs { name } => write!(formatter, "gs://{name}"),
            Self::Azure { container, .. } => write!(formatter, "az://{container}"),
        }
    }
}

impl Place {
    pub(super) fn parent(&self) -> Option<Self> {
        match self {
            Self::Local(path) => Some(Self::Local(path.parent()?.to_owned())),
            Self::Web(_) => None,
            Self::Object { bucket, key } => {
                Some(Self::Object { bucket: bucket.clone(), key: key.parent()? })
            }
        }
    }

    pub(super) fn child(&self, name: &str) -> Option<Self> {
        match self {
            Self::Local(path) => Some(Self::Local(path.join(name))),
            Self::Web(_) => None,
            Self::Object { bucket, key } => {
                Some(Self::Object { bucket: bucket.clone(), key: key.clone().join(name) })
            }
        }
    }
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let as_written = |place| Self { place, shown: text.to_owned(), is_percent_encoded: false };
        if text.starts_with('/') {
            return Ok(as_written(Place::Local(paths::absolute(text)?)));
        }
        let Some((scheme, rest)) = text.split_once(":/") else {
            return Err(format!("it is a relative path; use {SCHEMES}"));
        };
        let scheme = scheme.to_ascii_lowercase();
        match scheme.as_str() {
            "file" => Ok(Self { is_percent_encoded: true, ..as_written(file(rest)?) }),
            "s3" | "gs" | "az" => Ok(as_written(object(&scheme, rest)?)),
            "http" | "https" | "abfs" | "abfss" => {
                let (place, shown) = (web(text)?, redact::url(text));
                Ok(Self { place, shown, is_percent_encoded: true })
            }
            _ => Err(format!("its scheme is not supported; use {SCHEMES}")),
        }
    }

    pub(super) fn ends_in_slash(&self) -> bool {
        self.shown.ends_with('/')
    }

    /// The location of the relative path `below`, treating this location as a folder.
    pub(super) fn join(&self, below: &Path) -> Result<Self, String> {
        if below.as_os_str().is_empty() {
            return Ok(self.clone());
        }
        let text = below.to_string_lossy();
        let place = match &self.place {
            Place::Local(path) => Place::Local(path.join(below)),
            Place::Web(_) => return Err("http has no folders; list each file".to_owned()),
            Place::Object { bucket, key: parent } => {
                let name = below.to_str().ok_or("an object's name must be UTF-8; rename it")?;
                let key = key(&format!("{parent}/{name}"))?;
                Place::Object { bucket: bucket.clone(), key }
            }
        };
        let parent = self.shown.trim_end_matches('/');
        let shown = match self.is_percent_encoded {
            true => format!("{parent}/{}", utf8_percent_encode(&text, UNSAFE_IN_PATH)),
            false => format!("{parent}/{text}"),
        };
        Ok(Self { place, shown, is_percent_encoded: self.is_percent_encoded })
    }
}

/// Compares only the place, since one place can be written in several ways.
impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

/// Parses a file URL. `rest` is the text after `file:/`.
fn file(rest: &str) -> Result<Place, String> {
    let path = match rest.strip_prefix('/') {
        None => format!("/{rest}"),
        Some(after) => after.strip_prefix("localhost").unwrap_or(after).to_owned(),
    };
    if !path.starts_with('/') {
        return Err("it names a host; write file:///path, with three slashes".to_owned());
    }
    Ok(Place::Local(paths::absolute(&decode(&path)?)?))
}

/// Parses an `s3`, `gs` or `az` URL. The key is not percent-decoded, as in the clouds' own tools.
fn object(scheme: &str, rest: &str) -> Result<Place, String> {
    let rest = rest.strip_prefix('/').ok_or(format!("write it as {scheme}://bucket/key"))?;
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    let name = label(name)?;
    let bucket = match scheme {
        "s3" => Bucket::S3 { name, region: None },
        "gs" => Bucket::Gcs { name },
        _ => Bucket::Azure { account: None, container: name, signature: None },
    };
    Ok(Place::Object { bucket, key: key(path)? })
}

fn web(text: &str) -> Result<Place, String> {
    let url = Url::parse(text).map_err(|error| format!("it is not a URL: {error}"))?;
    let is_http = url.scheme().starts_with("http");
    let Some((bucket, path)) = bucket_of(&url)? else {
        let form = "write it as abfss://container@account.dfs.core.windows.net/key";
        return if is_http { Ok(Place::Web(url)) } else { Err(form.to_owned()) };
    };
    // The URL parser has already resolved `..` steps, which would name another object.
    let written = text.split(['?', '#']).next().unwrap_or_default();
    paths::refuse_parent_steps(&decode(written)?)?;
    let key = key(&decode(path)?)?;
    Ok(Place::Object { bucket, key })
}

/// The bucket that a cloud's own URL names, and the rest of its path.
fn bucket_of(url: &Url) -> Result<Option<(Bucket, &str)>, String> {
    let (host, path) = (url.host_str().unwrap_or_default(), url.path());
    let below = path.trim_start_matches('/');
    let (first, after_first) = below.split_once('/').unwrap_or((below, ""));
    let azure = |account, container| -> Result<Bucket, String> {
        let signature = url.query().map(str::to_owned);
        Ok(Bucket::Azure {
            account: Some(label(account)?),
            container: label(container)?,
            signature,
        })
    };
    if url.scheme().starts_with("abfs") {
        let account = host.strip_suffix(".dfs.core.windows.net");
        return account.map(|account| Ok((azure(account, url.username())?, path))).transpose();
    }
    if url.scheme() != "https" || url.port().is_some() {
        return Ok(None);
    }
    if let Some(account) = host.strip_suffix(".blob.core.windows.net") {
        return Ok(Some((azure(account, first)?, after_first)));
    }
    // A presigned URL is valid only exactly as written, and needs no credentials.
    if url.query().is_some() {
        return Ok(None);
    }
    if host == "storage.googleapis.com" {
        return Ok(Some((Bucket::Gcs { name: label(first)? }, after_first)));
    }
    if let Some(name) = host.strip_suffix(".storage.googleapis.com") {
        return Ok(Some((Bucket::Gcs { name: label(name)? }, path)));
    }
    let Some(front) = host.strip_suffix(".amazonaws.com") else { return Ok(None) };
    let (name, region) = match front.split('.').collect::<Vec<_>>().as_slice() {
        [name @ .., "s3"] => (name.join("."), None),
        [name @ .., "s3", region] => (name.join("."), Some(label(region)?)),
        _ => return Ok(None),
    };
    let (name, path) = if name.is_empty() { (first, after_first) } else { (name.as_str(), path) };
    Ok(Some((Bucket::S3 { name: label(name)?, region }, path)))
}

/// Checks a bucket, account or region name, which becomes part of a URL that credentials are sent
/// to.
fn label(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-$".contains(c);
    match text.chars().all(is_plain) && text.chars().any(|c| c.is_ascii_alphanumeric()) {
        true => Ok(text.to_owned()),
        false => Err("its bucket's name must be letters, digits, `.`, `_` and `-`".to_owned()),
    }
}

fn key(text: &str) -> Result<Key, String> {
    Key::parse(text).map_err(|_| {
        "its key has `.`, `..`, `//` or a control character in it; rename the object".to_owned()
    })
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| "its %-escapes are not UTF-8".to_owned())
}
