//! Block devices: their size, and what is written on them.

use std::{
    fs::File,
    io,
    io::{Seek, SeekFrom},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{at, tool};
use crate::units::Bytes;

/// An id that is written into a new filesystem or swap area, so that snugfit can recognise it
/// later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Uuid(String);

impl Uuid {
    pub(crate) fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn size(device: &Path) -> io::Result<Bytes> {
    let end = File::open(device).and_then(|mut file| file.seek(SeekFrom::End(0)));
    end.map(Bytes::new).map_err(at(device))
}

/// True if `device` is blank, and false if it has the UUID `own`. Anything else on it is an error:
/// another filesystem, a partition table, a RAID or LVM member.
pub(super) fn is_blank(device: &Path, own: &Uuid) -> io::Result<bool> {
    let signatures = tool::run("wipefs", &[&"--no-act", &"--noheadings", &"-OTYPE,UUID", &device])?;
    for signature in signatures.lines() {
        let mut words = signature.split_whitespace();
        let kind = words.next().unwrap_or_default();
        if words.next() != Some(own.as_str()) {
            return Err(io::Error::other(format!(
                "{} holds data ({kind}) that snugfit did not put there, and is left untouched",
                device.display()
            )));
        }
    }
    Ok(signatures.is_empty())
}
