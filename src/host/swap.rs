//! Swap areas. They serve the whole machine, whoever made them.

use std::{
    fs,
    fs::File,
    io,
    io::{Read, Seek},
    path::{Path, PathBuf},
};

use super::{at, device, device::Uuid, keyed_number, tool};
use crate::units::Bytes;

const TABLE: &str = "/proc/swaps";
/// Higher than the priority of the machine's own swap areas, so that tasks use the ones bought for
/// them.
const PRIORITY: &str = "--priority=100";
/// The kernel's limit on swap areas is between this number and 32, depending on how it was built.
const MIN_AREA_LIMIT: usize = 23;

/// A line of `/proc/swaps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Area {
    pub device: PathBuf,
    pub size: Bytes,
    pub used: Bytes,
}

/// An open `/proc/swaps`, for callers that read it many times a second.
pub(crate) struct Table(File);

impl Table {
    pub(crate) fn open() -> io::Result<Self> {
        File::open(TABLE).map(Self).map_err(at(Path::new(TABLE)))
    }

    pub(crate) fn areas(&mut self) -> io::Result<Vec<Area>> {
        let area = |line: &str| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let kib = |index: usize| Some(Bytes::new(fields.get(index)?.parse().ok()?) * 1024);
            Some(Area { device: fields.first()?.into(), size: kib(2)?, used: kib(3)? })
        };
        let mut text = Vec::with_capacity(1024);
        // `take` avoids the size query of `File::read_to_end`, which is useless on a `/proc` file.
        let read =
            self.0.rewind().and_then(|()| Read::take(&self.0, u64::MAX).read_to_end(&mut text));
        read.map_err(at(Path::new(TABLE)))?;
        Ok(String::from_utf8_lossy(&text).lines().filter_map(area).collect())
    }
}

pub(crate) fn areas() -> io::Result<Vec<Area>> {
    Table::open()?.areas()
}

/// Enables swap on `device`, which must be blank or already have `uuid`.
pub(crate) fn turn_on(device: &Path, uuid: &Uuid) -> io::Result<()> {
    let is_blank = device::is_blank(device, uuid)?;
    let areas = areas()?;
    if areas.iter().any(|area| area.device == device) {
        return Ok(());
    }
    if is_blank {
        tool::run("mkswap", &[&"--uuid", &uuid.as_str(), &device])?;
    }
    match tool::run("swapon", &[&PRIORITY, &device]) {
        // The kernel reports too many swap areas as a permission error.
        Err(_) if areas.len() >= MIN_AREA_LIMIT => Err(io::Error::other(format!(
            "the kernel takes no more than {} swap areas: raise cluster.instance.swap.size",
            areas.len()
        ))),
        result => result.map(drop),
    }
}

pub(crate) fn turn_off(device: &Path) -> io::Result<()> {
    // An area that was enabled in a mount namespace that has ended is listed without its folder.
    if areas()?.iter().any(|area| area.device.file_name() == device.file_name()) {
        tool::run("swapoff", &[&device])?;
    }
    Ok(())
}

/// The swap that a cgroup uses, from the folder of its memory controller, if the kernel counts it.
pub(crate) fn used_by(cgroup: &Path) -> Option<Bytes> {
    let read = |name| fs::read_to_string(cgroup.join(name)).ok();
    let under_v2 = read("memory.swap.current").and_then(|number| number.trim().parse().ok());
    under_v2.or_else(|| keyed_number(&read("memory.stat")?, "total_swap")).map(Bytes::new)
}
