//! How full a space is at one moment.

use std::time::Duration;

use super::settings::GrowthSettings;
use crate::units::Bytes;

const METADATA_MARGIN: Bytes = Bytes::mib(128);
const INODE_MARGIN: u64 = 20_000;

/// The state of a space, as one look finds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub capacity: Bytes,
    pub used: Bytes,
    pub free: Bytes,
    /// The part of `free` that tasks which exceed their requests may not use.
    pub reserved: Bytes,
    /// What tasks can use once nothing is free: swap that the agent does not manage.
    pub elsewhere: Bytes,
    pub metadata: Option<FilesystemMetadata>,
    /// Writes are waiting for space, as they do only on a thin pool.
    pub is_blocked: bool,
    /// What a blocked pool gets back once its deleted files are trimmed. It is not part of `free`.
    pub reclaimable: Bytes,
}

/// What a filesystem needs besides room for data. It can run out with most bytes free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FilesystemMetadata {
    Inodes {
        used: u64,
        free: u64,
    },
    /// For btrfs. `free` includes the part of the devices that no data has claimed yet.
    Metadata {
        used: Bytes,
        free: Bytes,
    },
    /// The metadata of a thin pool.
    PoolBlocks {
        used: u64,
        free: u64,
    },
}

impl FilesystemMetadata {
    /// Whether so little is left that the space must grow, and that its tasks must be held.
    pub(super) fn is_short(self, capacity: Bytes, settings: &GrowthSettings) -> (bool, bool) {
        let (used, free) = self.used_and_free();
        let must_hold = free < self.margin(capacity);
        (must_hold || used as f64 >= (used + free) as f64 * settings.threshold, must_hold)
    }

    /// Whether the filesystem may already be refusing new files.
    pub(super) fn is_exhausted(self, capacity: Bytes) -> bool {
        self.used_and_free().1 <= self.margin(capacity) / 8
    }

    /// The least time in which what is left could fall to the margin.
    pub(super) fn time_to_margin(self, capacity: Bytes) -> Duration {
        let fastest = match self {
            Self::Inodes { .. } => 1e6,
            Self::Metadata { .. } => 1e9,
            Self::PoolBlocks { .. } => 1e3,
        };
        let spare = self.used_and_free().1.saturating_sub(self.margin(capacity));
        Duration::from_secs_f64(spare as f64 / fastest)
    }

    fn margin(self, capacity: Bytes) -> u64 {
        match self {
            Self::Inodes { used, free } => INODE_MARGIN.min((used + free) / 8),
            Self::PoolBlocks { used, free } => (used + free) / 8,
            Self::Metadata { .. } => METADATA_MARGIN.get().min(capacity.get() / 32),
        }
    }

    fn used_and_free(self) -> (u64, u64) {
        match self {
            Self::Inodes { used, free } | Self::PoolBlocks { used, free } => (used, free),
            Self::Metadata { used, free } => (used.get(), free.get()),
        }
    }
}
