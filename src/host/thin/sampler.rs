//! Measuring a pool and its volumes, and the upkeep that follows from that.
//!
//! Trimming and limiting wait while the pool is full, so no sample waits for them.

use std::{
    collections::BTreeMap,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{StatVfs, fstatvfs, statvfs};

use super::{
    devices::mapped,
    helper,
    helper::Action,
    pool::{Pool, id_in},
    status::PoolStatus,
    volumes::{VolumeName, used},
    writes::volume_under,
};
use crate::{
    growth::{FilesystemMetadata, Pressure, Reading, VolumeMeter, VolumeReading, pool_reading},
    host::{Locked, device::DeviceNumber, machine_memory, mounts, system},
    units::Bytes,
};

const MODULE: &str = "/sys/module/dm_thin_pool";
/// A limit that is off by less than this is left as it is.
const LIMIT_TOLERANCE: Bytes = Bytes::mib(8);

pub(crate) struct Sample {
    pub reading: Reading,
    /// What each volume takes of the pool, or is about to.
    pub sizes: BTreeMap<VolumeName, Bytes>,
}

#[derive(Debug)]
pub(crate) struct Sampler {
    pool: Pool,
    began: Instant,
    meters: Mutex<BTreeMap<VolumeName, VolumeMeter>>,
    /// How much of the shared volume's free space is kept from its users, unless an earlier agent
    /// may have set that. The lock is held while it changes.
    withheld: Mutex<Option<Bytes>>,
}

impl Sampler {
    /// A late look at a pool loses nothing, so it need not be sampled more often than this.
    pub(crate) const SHORTEST_GAP: Duration = Duration::from_millis(50);

    pub(crate) fn new(pool: Pool) -> Arc<Self> {
        let (meters, withheld) = Default::default();
        Arc::new(Self { pool, began: Instant::now(), meters, withheld })
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// This also starts the trims that are due. `None` if the pool has failed.
    pub(crate) fn sample(self: &Arc<Self>) -> io::Result<Option<Sample>> {
        let Some(status) = self.pool.status()? else { return Ok(None) };
        let when_empty = self.pool.mapped_when_empty()?;
        let readings =
            self.pool.volumes()?.into_iter().map(|it| (it, self.read(it, status, when_empty)));
        let readings: BTreeMap<_, _> = readings.collect();
        let (dirty, mut meters) = (machine_memory::dirty()?, self.meters.locked());
        let pressure = Pressure::of(status.used + dirty, status.capacity, status.is_blocked);
        meters.retain(|volume, _| readings.contains_key(volume));
        for (&volume, &reading) in &readings {
            let meter = meters.entry(volume).or_default();
            meter.update(reading, pressure, self.began.elapsed());
            if meter.is_trim_due(self.began.elapsed()) {
                let sampler = Arc::clone(self);
                if thread::Builder::new().spawn(move || sampler.trim(volume)).is_ok() {
                    meter.start_trim(self.began.elapsed());
                }
            }
        }
        // The pool counts a discarded block for a little longer than its volume does.
        let mapped: Bytes = readings.values().map(|it| it.mapped).sum();
        let of_template = when_empty * (readings.len() as u64 + 1);
        let allocated = status.used.min(mapped + of_template);
        let (sizes, expected) = VolumeMeter::sizes(&meters, allocated, dirty);
        let metadata = FilesystemMetadata::PoolBlocks {
            used: status.metadata_blocks_used,
            free: status.metadata_blocks - status.metadata_blocks_used,
        };
        let reading = pool_reading(status.capacity, expected, status.is_blocked);
        Ok(Some(Sample { reading: Reading { metadata: Some(metadata), ..reading }, sizes }))
    }

    /// Has the shared volume refuse what `room` cannot hold, or with `None` refuse nothing. This
    /// returns at once.
    pub(crate) fn limit_shared(self: &Arc<Self>, room: Option<Bytes>) {
        let Ok(withheld) = self.withheld.try_lock().map(|withheld| *withheld) else { return };
        let Ok(allowance) = room.map(|room| self.allowance(room)).transpose() else { return };
        if room.is_some() || withheld != Some(Bytes::ZERO) {
            let sampler = Arc::clone(self);
            // A failure is made up for after the next sample.
            let _ = thread::Builder::new().spawn(move || sampler.allow(allowance));
        }
    }

    /// As [`Self::limit_shared`], for an agent that is ending. This waits until it is done.
    pub(crate) fn leave_limited(&self, room: Option<Bytes>) -> io::Result<()> {
        self.allow(room.map(|room| self.allowance(room)).transpose()?)?;
        // `room` counts on deleted files' blocks, and a trim in progress would end with the agent.
        if self.pool.is_blocked() { Ok(()) } else { self.act(VolumeName::Shared, Action::Trim) }
    }

    fn allow(&self, allowance: Option<Bytes>) -> io::Result<()> {
        let mut withheld = self.withheld.locked();
        if withheld.is_none() {
            self.act(VolumeName::Shared, Action::Withhold(Bytes::ZERO))?;
        }
        let now = *withheld.get_or_insert_default();
        let wanted = allowance.map_or(Ok(Bytes::ZERO), |it| self.to_withhold(it))?;
        if wanted.max(now) - wanted.min(now) >= LIMIT_TOLERANCE {
            self.act(VolumeName::Shared, Action::Withhold(wanted))?;
            *withheld = Some(wanted);
        }
        Ok(())
    }

    /// What to withhold so that the shared volume's files take no more than `allowance` in all. It
    /// does not depend on what they take now, which may have changed since the sample.
    fn to_withhold(&self, allowance: Bytes) -> io::Result<Bytes> {
        let statistics = self.statistics(VolumeName::Shared)?;
        let when_empty = Bytes::new(self.pool.working_status()?.transaction);
        Ok(Bytes::new(statistics.f_frsize) * statistics.f_blocks - when_empty - allowance)
    }

    /// `room` must be from the latest sample.
    fn allowance(&self, room: Bytes) -> io::Result<Bytes> {
        let meter = self.meters.locked().get(&VolumeName::Shared).copied();
        Ok(meter.unwrap_or_default().allowance(room, machine_memory::dirty()?))
    }

    fn act(&self, volume: VolumeName, action: Action) -> io::Result<()> {
        let device = self.pool.device(volume).ok_or(io::ErrorKind::NotFound)?;
        helper::run(device, &self.pool.mount_point(volume), vec![action])
    }

    /// The files are not measured while the pool is blocked, since before Linux 5.19 that can wait.
    fn read(&self, volume: VolumeName, status: PoolStatus, when_empty: Bytes) -> VolumeReading {
        let Some(mapped) = self.pool.mapped(volume) else {
            return VolumeReading { mapped: Bytes::ZERO, files: Some(Bytes::ZERO) };
        };
        let files = || {
            let lock = (volume == VolumeName::Shared).then(|| self.withheld.try_lock());
            let lock = lock.transpose().ok()?;
            let withheld = lock.as_deref().map_or(Some(Bytes::ZERO), |withheld| *withheld)?;
            let statistics = self.statistics(volume).ok()?;
            Some(used(&statistics) - Bytes::new(status.transaction) - withheld)
        };
        let files = if status.is_blocked { None } else { files() };
        VolumeReading { mapped: mapped - when_empty, files }
    }

    /// Fails unless the volume is mounted.
    fn statistics(&self, volume: VolumeName) -> io::Result<StatVfs> {
        let folder = system::handle(&self.pool.mount_point(volume))?;
        if Some(DeviceNumber::decode(folder.metadata()?.dev())) != self.pool.device(volume) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(fstatvfs(&folder)?)
    }

    /// XFS discards a deleted file by itself only after half a minute, and not at all if the file
    /// is smaller than a block of the pool.
    fn trim(&self, volume: VolumeName) {
        // If this fails, the volume has gone or been failed.
        let _ = self.act(volume, Action::Trim);
        let pool = self.pool.working_status().ok().zip(self.pool.mapped_when_empty().ok());
        let reading = pool.map(|(status, when_empty)| self.read(volume, status, when_empty));
        if let Some(meter) = self.meters.locked().get_mut(&volume) {
            meter.finish_trim(reading, self.began.elapsed());
        }
    }
}

/// At most how much the volumes that are mounted below `folder` have yet to write to their pools.
pub(crate) fn unwritten_below(folder: &Path) -> Bytes {
    let unwritten = |mount: &Path| {
        let name = volume_under(mount)?;
        let pool = Pool::with_id(id_in(&name)?, PathBuf::new()).ok()?;
        let status = pool.status().ok()?.filter(|status| !status.is_blocked)?;
        let files = used(&statvfs(mount).ok()?) - Bytes::new(status.transaction);
        Some(files - mapped(&pool.mapper.status(&name).ok()?)?)
    };
    // This is asked many times a second, and most machines have no pool.
    if !Path::new(MODULE).exists() {
        return Bytes::ZERO;
    }
    let mounts = mounts::all().unwrap_or_default().into_iter();
    let below = mounts.filter(|it| it.fs_type == "xfs" && it.point.starts_with(folder));
    below.filter_map(|mount| unwritten(&mount.point)).sum()
}
