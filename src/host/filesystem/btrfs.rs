//! Btrfs, whose free space has to be worked out from the kernel's allocation counters.
//!
//! `statvfs` leaves out data that is not written back yet, and says that nothing is free when
//! metadata is short, so it can go from empty to full between two looks.

use std::{
    ffi::{CStr, OsStr},
    fs,
    fs::{File, Permissions},
    io,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use crate::{
    growth::{Bookkeeping, Reading},
    host::{at, device, device::Uuid, mounts, system, tool},
    units::Bytes,
};

/// Scratch need not survive its machine, hence no barriers. Without copy-on-write, overwriting a
/// file takes no more space. Deleted files count as used until the next commit, hence short ones.
const MOUNT_OPTIONS: &CStr = c"nodatacow,nobarrier,commit=1,discard=async";
const CHANGE_TRIES: usize = 4;
const SYSTEM_CHUNK_END: Bytes = Bytes::mib(5);

/// Mounts `device` on `folder`, after formatting it if it is blank. Otherwise it must bear `uuid`.
pub(crate) fn make(device: &Path, uuid: &Uuid, folder: &Path) -> io::Result<()> {
    if mounts::all()?.iter().all(|mount| mount.point != folder) {
        let is_new = device::is_blank(device, uuid)?;
        if is_new {
            // Duplicated metadata takes space in leaps that no hold is in time for.
            let (data, metadata) = ("--data=single", "--metadata=single");
            // Each write in flight reserves metadata by the node, and a small scratch has little.
            let (node, sector) = ("--nodesize=4096", "--sectorsize=4096");
            let uuid = format!("--uuid={}", uuid.as_str());
            tool::run(
                "mkfs.btrfs",
                &[&data, &metadata, &node, &sector, &uuid, &"--nodiscard", &device],
            )?;
        }
        fs::create_dir_all(folder).map_err(at(folder))?;
        system::mount_btrfs(device, folder, MOUNT_OPTIONS)
            .map_err(|error| io::Error::other(format!("cannot mount btrfs: {error}")))?;
        if is_new {
            // The scratch is usable without it.
            let _ = set_aside_metadata(folder);
        }
    }
    fs::set_permissions(folder, Permissions::from_mode(0o1777)).map_err(at(folder))
}

/// A new btrfs has 8 MiB for metadata, and a fast writer can claim every other chunk with space
/// still free, after which no file can be made. Moving the metadata gives it a full-sized chunk.
fn set_aside_metadata(mount: &Path) -> io::Result<()> {
    // The range leaves out the system chunk, which would grow too and has no need to.
    let filter = format!("-mvrange={}..", SYSTEM_CHUNK_END.get());
    tool::run("btrfs", &[&"balance", &"start", &filter, &mount]).map(drop)
}

/// Whether the kernel would let a btrfs be mounted on `folder`, as shown with a `blank` device.
pub(crate) fn try_mounting(blank: &Path, folder: &Path) -> io::Result<()> {
    let Err(error) = system::mount_btrfs(blank, folder, c"ro") else {
        return mounts::detach_below(folder);
    };
    match Errno::from_io_error(&error) {
        // The kernel got as far as finding the device blank.
        Some(Errno::INVAL) => Ok(()),
        Some(Errno::NODEV) => Err(io::Error::other("the kernel has no btrfs")),
        _ => Err(io::Error::other(format!("cannot mount: {error}"))),
    }
}

pub(super) fn add_device(mount: &Path, device: &Path, uuid: &Uuid) -> io::Result<()> {
    // One that is not blank bears the signature of an addition that was cut short.
    device::is_blank(device, uuid)?;
    change(mount, &[&"device", &"add", &"--force", &"--nodiscard", &device, &mount])
}

/// Resizes only the devices that have room, since btrfs refuses to resize a small one at all.
pub(super) fn fill_devices(mount: &Path) -> io::Result<()> {
    for line in tool::run("btrfs", &[&"filesystem", &"show", &"--raw", &mount])?.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let ["devid", id, "size", size, .., "path", path] = words[..] else { continue };
        let in_use = Bytes::new(size.parse().map_err(io::Error::other)?);
        if device::size(Path::new(path))? - in_use >= Bytes::mib(1) {
            change(mount, &[&"filesystem", &"resize", &format!("{id}:max"), &mount])?;
        }
    }
    Ok(())
}

/// Growing takes metadata too. With every chunk handed out, unwritten data may have reserved all
/// of that, and gives it back once it is written.
fn change(mount: &Path, arguments: &[&dyn AsRef<OsStr>]) -> io::Result<()> {
    for _ in 1..CHANGE_TRIES {
        if tool::run("btrfs", arguments).is_ok() {
            return Ok(());
        }
        system::sync_filesystem(mount).map_err(at(mount))?;
    }
    tool::run("btrfs", arguments).map(drop)
}

#[derive(Debug)]
pub(super) struct Btrfs {
    /// Its folder under `/sys/fs/btrfs`.
    folder: PathBuf,
    data: Chunks,
    metadata: Chunks,
    /// Data that tasks have written and that has no place on a device yet.
    unplaced: Counter,
    system_on_disk: Counter,
    /// Metadata that is kept back so that files can still be deleted.
    reserve: Counter,
}

/// The counters of the chunks that hold data, or metadata.
#[derive(Debug)]
struct Chunks {
    total: Counter,
    /// More than the total, where there are several copies.
    on_disk: Counter,
    in_flight: Counter,
    used: Counter,
}

impl Btrfs {
    /// The mounted filesystem that has `device`.
    pub(super) fn on(device: &Path) -> io::Result<Self> {
        let device = fs::canonicalize(device).map_err(at(device))?;
        let name = device.file_name().unwrap_or_default();
        let folder = entries(Path::new("/sys/fs/btrfs"))?
            .into_iter()
            .find(|folder| folder.join("devices").join(name).exists())
            .ok_or_else(|| at(&device)(io::Error::other("it is in no mounted btrfs")))?;
        let counter = |name: &str| Counter::open(&folder.join("allocation").join(name));
        let chunks = |kind: &str| {
            io::Result::Ok(Chunks {
                total: counter(&format!("{kind}/total_bytes"))?,
                on_disk: counter(&format!("{kind}/disk_total"))?,
                in_flight: counter(&format!("{kind}/bytes_reserved"))?,
                used: counter(&format!("{kind}/bytes_used"))?,
            })
        };
        if folder.join("allocation/mixed").exists() {
            return Err(at(&device)(io::Error::other(
                "a btrfs made with --mixed is not supported",
            )));
        }
        Ok(Self {
            data: chunks("data")?,
            metadata: chunks("metadata")?,
            unplaced: counter("data/bytes_may_use")?,
            system_on_disk: counter("system/disk_total")?,
            reserve: counter("global_rsv_size")?,
            folder,
        })
    }

    /// `capacity` is that of `statvfs`: the size of the devices, over the number of copies of data.
    pub(super) fn read(&self, capacity: Bytes) -> io::Result<Reading> {
        let data_used = self.data_used()?;
        let metadata_used = self.metadata.in_flight.read()? + self.metadata.used.read()?;
        let (data, metadata) = (self.data.extent()?, self.metadata.extent()?);
        let others_on_disk = metadata.on_disk + self.system_on_disk.read()?;
        let unclaimed = capacity * data.copies() - data.on_disk - others_on_disk;
        let metadata_room = metadata.total + Bytes::new(unclaimed.get() / metadata.copies());
        Ok(Reading {
            capacity,
            used: data_used + metadata_used,
            free: capacity - Bytes::new(others_on_disk.get() / data.copies()) - data_used,
            reserved: Bytes::ZERO,
            elsewhere: Bytes::ZERO,
            bookkeeping: Some(Bookkeeping::Metadata {
                used: metadata_used,
                free: metadata_room - metadata_used - self.reserve.read()?,
            }),
        })
    }

    /// Data moves through the three counters in the order in which they are read, so it may be
    /// counted twice but is never missed. While it moves, the lower of two counts is the better.
    fn data_used(&self) -> io::Result<Bytes> {
        let count = || {
            let moving = self.unplaced.read()? + self.data.in_flight.read()?;
            io::Result::Ok((moving, moving + self.data.used.read()?))
        };
        match count()? {
            (Bytes::ZERO, used) => Ok(used),
            (_, used) => Ok(used.min(count()?.1)),
        }
    }

    pub(super) fn devices(&self) -> io::Result<Vec<PathBuf>> {
        let members = entries(&self.folder.join("devices"))?;
        Ok(members
            .iter()
            .filter_map(|path| Some(Path::new("/dev").join(path.file_name()?)))
            .collect())
    }
}

#[derive(Clone, Copy)]
struct Extent {
    total: Bytes,
    on_disk: Bytes,
}

impl Chunks {
    fn extent(&self) -> io::Result<Extent> {
        Ok(Extent { on_disk: self.on_disk.read()?, total: self.total.read()? })
    }
}

impl Extent {
    /// A chunk that is added between the two reads raises only the total, so this is never too high.
    fn copies(self) -> u64 {
        self.on_disk.get().checked_div(self.total.get()).unwrap_or(1).max(1)
    }
}

/// A number in sysfs, kept open because it is read up to 250 times a second.
#[derive(Debug)]
struct Counter(File);

impl Counter {
    fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self).map_err(at(path))
    }

    fn read(&self) -> io::Result<Bytes> {
        let mut text = [0; 24];
        let length = self.0.read_at(&mut text, 0)?;
        let number = String::from_utf8_lossy(&text[..length]).trim().parse();
        number.map(Bytes::new).map_err(io::Error::other)
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).map_err(at(folder))?.map(|entry| Ok(entry?.path()));
    paths.collect()
}
