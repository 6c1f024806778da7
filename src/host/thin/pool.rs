//! Making, growing and removing a pool. Each change can be repeated after a crash.

use std::{
    fs,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use super::{
    layout::{BLOCK, Layout},
    status::PoolStatus,
    timeout,
};
use crate::{
    host::{
        Locked, at, device,
        device::{DeviceNumber, Uuid},
        device_mapper::{DeviceMapper, SECTOR, Target},
        file::entries,
        filesystem::xfs,
        tool,
    },
    units::Bytes,
};

pub(crate) const POOL_FAILED: &str = "its thin pool has failed; the kernel's log says why";
/// The names of all of snugfit's devices begin with this.
pub(super) const PREFIX: &str = "snugfit-";
const TARGET: &str = "thin-pool";
/// The last parts of the names of the pool's own devices, each of which uses those after it.
const POOL: &str = "pool";
const DATA: &str = "data";
const METADATA: &str = "metadata";
/// The template needs this much if it holds its own log.
pub(super) const LEAST_DATA: Bytes = Bytes::mib(90);
/// How long a removed device may stay open, as when udev is looking at it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const POLL: Duration = Duration::from_millis(10);

/// The error says what this machine lacks for a thin scratch.
pub(crate) fn check_support() -> io::Result<()> {
    let lacks = |what: &str| io::Error::other(format!("the kernel has no {what}"));
    let mapper = DeviceMapper::open().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => lacks("device mapper"),
        _ => error,
    })?;
    if !mapper.has_target(TARGET) {
        return Err(lacks("dm-thin-pool"));
    }
    timeout::check_writable()?;
    tool::find(xfs::MKFS).map(drop)
}

#[derive(Debug)]
pub(crate) struct Pool {
    pub(super) mapper: DeviceMapper,
    id: u64,
    /// Where the shared volume is mounted.
    pub(super) mount: PathBuf,
    /// The kernel refuses changes to volumes while a table of the pool is being replaced.
    changing: Mutex<()>,
}

impl Pool {
    /// The pool of the scratch `uuid`, which need not exist.
    pub(crate) fn new(uuid: &Uuid, mount: &Path) -> io::Result<Self> {
        Self::with_id(uuid.short(), mount.to_owned())
    }

    /// The pool that lies on `disk`, if any does. Where it is mounted is not known.
    pub(in crate::host) fn on(disk: &Path) -> io::Result<Option<Self>> {
        let id_of = |holder: PathBuf| id_in(&fs::read_to_string(holder.join("dm/name")).ok()?);
        let id = entries(&DeviceNumber::of(disk)?.in_sysfs().join("holders")).find_map(id_of);
        id.map(|id| Self::with_id(id, PathBuf::new())).transpose()
    }

    pub(super) fn with_id(id: u64, mount: PathBuf) -> io::Result<Self> {
        Ok(Self { mapper: DeviceMapper::open()?, id, mount, changing: Mutex::default() })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Whether any of its devices exists. That of the metadata is made first and removed last.
    pub(crate) fn exists(&self) -> bool {
        self.mapper.find(&self.name(METADATA)).is_ok_and(|device| device.is_some())
    }

    /// Spreads the pool over all of `disks`, and makes it if need be. A disk that is new to it must
    /// be blank.
    pub(crate) fn grow_onto(&self, disks: &[PathBuf]) -> io::Result<()> {
        let known = {
            let _changing = self.lock();
            [DATA, METADATA]
                .iter()
                .try_for_each(|it| self.mapper.drop_unused_table(&self.name(it)))?;
            self.layout()?.disks()
        };
        let measure = |disk: &PathBuf| {
            let number = DeviceNumber::of(disk)?;
            if !known.contains(&number) {
                // A pool writes no signature, so there is none of its own to recognise.
                device::is_blank(disk, &Uuid::random())?;
                device::check_unused(disk)?;
            }
            Ok((number, device::size(disk)?))
        };
        let disks: Vec<_> = disks.iter().map(measure).collect::<io::Result<_>>()?;
        let _changing = self.lock();
        let mut layout = self.layout()?;
        layout.extend(&disks);
        if layout.data_size() < LEAST_DATA {
            return Err(io::Error::other("a thin scratch needs at least 100 MiB"));
        }
        let metadata = self.load(METADATA, &layout.metadata_table())?;
        let data = self.load(DATA, &layout.data_table())?;
        // Growing touches no file, since the agent's own may be on the pool that is full.
        let is_new = self.mapper.table(&self.name(POOL))?.is_empty();
        let _timeout = is_new.then(timeout::switch_off).transpose()?;
        if is_new {
            self.mapper.drop_unused_table(&self.name(POOL))?;
            clear_superblock(&metadata.path()?)?;
        }
        // XFS shows no block that has not been written, so none needs zeroing.
        let block = BLOCK.get() / SECTOR.get();
        let parameters = format!("{metadata} {data} {block} 0 1 skip_block_zeroing");
        self.load(POOL, &[Target::new(layout.data_size(), TARGET, parameters)]).map(drop)
    }

    pub(crate) fn disks(&self) -> io::Result<Vec<PathBuf>> {
        self.layout()?.disks().into_iter().map(DeviceNumber::path).collect()
    }

    /// Whether writes are waiting for space.
    pub(crate) fn is_blocked(&self) -> bool {
        self.status().is_ok_and(|status| status.is_some_and(|status| status.is_blocked))
    }

    /// Removes the pool's own devices, once it has no volumes. Its disks can then go.
    pub(super) fn remove_devices(&self) -> io::Result<()> {
        for name in [POOL, DATA, METADATA].map(|part| self.name(part)) {
            self.mapper.remove(&name)?;
            let deadline = Instant::now() + CLOSE_TIMEOUT;
            while self.mapper.find(&name)?.is_some() && Instant::now() < deadline {
                thread::sleep(POLL);
            }
        }
        let is_a_pool = |name: &String| name.starts_with(PREFIX) && name.ends_with(POOL);
        timeout::restore_unless(|| Ok(self.mapper.names()?.iter().any(is_a_pool)))
    }

    /// `None` if the pool is missing or has failed.
    pub(super) fn status(&self) -> io::Result<Option<PoolStatus>> {
        let lines = self.mapper.status(&self.name(POOL))?;
        Ok(lines.first().and_then(|line| PoolStatus::parse(&line.parameters)))
    }

    pub(super) fn working_status(&self) -> io::Result<PoolStatus> {
        self.status()?.ok_or_else(|| io::Error::other("its thin pool has failed or is missing"))
    }

    pub(super) fn number(&self) -> io::Result<DeviceNumber> {
        let device = self.mapper.find(&self.name(POOL))?;
        device.map(|it| it.number).ok_or_else(|| io::Error::other("its thin pool is missing"))
    }

    pub(super) fn message(&self, text: &str) -> io::Result<()> {
        self.mapper.message(&self.name(POOL), text)
    }

    pub(super) fn name(&self, part: &str) -> String {
        format!("{PREFIX}{:016x}-{part}", self.id)
    }

    /// The last parts of the names of the devices that lie on the pool, and of their logs.
    pub(super) fn thin_devices(&self) -> io::Result<Vec<String>> {
        let (names, prefix) = (self.mapper.names()?, self.name(""));
        let parts = names.iter().filter_map(|name| name.strip_prefix(&prefix));
        Ok(parts.filter(|part| ![POOL, DATA, METADATA].contains(part)).map(Into::into).collect())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ()> {
        self.changing.locked()
    }

    fn layout(&self) -> io::Result<Layout> {
        let table = |part| self.mapper.table(&self.name(part));
        Layout::parse(&table(METADATA)?, &table(DATA)?)
            .ok_or_else(|| io::Error::other("its thin pool has a table that snugfit did not load"))
    }

    fn load(&self, part: &str, table: &[Target]) -> io::Result<DeviceNumber> {
        self.mapper.activate(&self.name(part), "", table)
    }
}

/// The id of the pool that a device of this name belongs to.
pub(super) fn id_in(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix(PREFIX)?.split_once('-')?.0, 16).ok()
}

/// The kernel formats a pool's metadata only if its first block is all zeros.
fn clear_superblock(metadata: &Path) -> io::Result<()> {
    let clear = |file: File| file.write_all_at(&[0; 4096], 0).and_then(|()| file.sync_all());
    File::options().write(true).open(metadata).and_then(clear).map_err(at(metadata))
}
