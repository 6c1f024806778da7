//! Where `snugfit catalog refresh` keeps what it fetched: one file for each cloud and region.

use std::{fs, io, io::ErrorKind, path::PathBuf, process};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ConfigError, source, source::MAX_CATALOG_FILE};
use crate::{
    catalog::{PriceList, Provider},
    host::{at, file::cache_folder},
};

const UNSAFE_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

#[derive(Clone, Debug)]
pub(crate) struct PriceCache(PathBuf);

impl PriceCache {
    pub(crate) fn of_user() -> Option<Self> {
        Some(Self(cache_folder()?.join("prices")))
    }

    pub(super) fn load(
        &self,
        cloud: Provider,
        region: &str,
    ) -> Result<Option<PriceList>, ConfigError> {
        let file = self.file(cloud, region);
        let read = source::read_up_to(&file, MAX_CATALOG_FILE);
        match read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(list) => Ok(Some(list)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(ConfigError(format!(
                "cannot read the prices in {}: {error}; run `snugfit catalog refresh --cloud \
                 {cloud} --region {region}`, or delete the file to use the built-in ones",
                file.display()
            ))),
        }
    }

    /// Replaces the file whole, so that a command that runs meanwhile reads the old or the new.
    pub(crate) fn save(&self, list: &PriceList) -> io::Result<PathBuf> {
        let file = self.file(list.cloud, &list.region);
        let draft = file.with_added_extension(process::id().to_string());
        fs::create_dir_all(&self.0).map_err(at(&self.0))?;
        let written = fs::write(&draft, serde_json::to_vec(list)?);
        let saved = written.and_then(|()| fs::rename(&draft, &file));
        saved.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(at(&file))?;
        Ok(file)
    }

    fn file(&self, cloud: Provider, region: &str) -> PathBuf {
        self.0.join(format!("{cloud}-{}.json", utf8_percent_encode(region, UNSAFE_IN_NAME)))
    }
}
