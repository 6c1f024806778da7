//! Space for a filesystem on loop devices.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::supplier::{SPACE, Supplier};
use crate::{
    catalog::VolumeType,
    growth::{Bound, Growable, GrowableVolume, GrowthSettings, Move, next_move},
    host::{at, device, loop_device, scratch::ScratchBackend},
    model::VolumeId,
    units::{Bytes, Dollars},
};

/// Enlarges a loop device, by extending the file behind it.
pub(crate) struct LoopSupplier<'a>(pub &'a GrowthSettings);

const NOT_A_LOOP: &str = "it is on no loop device and, as far as can be told, in no cloud; \
    name one with --cloud, or enlarge the device, and the filesystem will follow";

impl Supplier for LoopSupplier<'_> {
    fn delivery(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn obstacle(&self, scratch: &ScratchBackend) -> io::Result<Option<String>> {
        let has_none = scratch.devices()?.iter().all(|it| backing_file(it).is_none());
        Ok(has_none.then(|| NOT_A_LOOP.to_owned()))
    }

    fn bound(&self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<Option<Bound>> {
        self.choose(&scratch.devices()?, wanted).map(Result::err)
    }

    fn supply(&mut self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<()> {
        let devices = scratch.devices()?;
        match self.choose(&devices, wanted)? {
            Ok(Move::Enlarge { volume: VolumeId(index), to }) => {
                let device = &devices[index as usize];
                let step = to - device::size(device)?;
                backing_file(device).map_or(Ok(()), |file| extend(&file, to, step))
            }
            Ok(Move::Attach { .. }) | Err(Bound::Attachments) => Err(io::Error::other(format!(
                "its device has reached cluster.instance.hdd.scale.disk.max.size ({})",
                self.0.max_volume.min(VolumeType::sparse_file().max_size)
            ))),
            Err(bound) => Err(io::Error::other(bound)),
        }
    }
}

impl LoopSupplier<'_> {
    /// A volume's id in the move is its position in `devices`.
    fn choose(&self, devices: &[PathBuf], wanted: Bytes) -> io::Result<Result<Move, Bound>> {
        let volume = |(index, path): (usize, &PathBuf)| {
            let (id, may_enlarge) = (VolumeId(index as u64), backing_file(path).is_some());
            Ok(GrowableVolume { id, size: device::size(path)?, enlarged_at: &[], may_enlarge })
        };
        let growable = Growable {
            space: SPACE,
            local_disk: Bytes::ZERO,
            volumes: devices.iter().enumerate().map(volume).collect::<io::Result<_>>()?,
            free_attachments: 0,
            dollars_left: Dollars::ZERO,
        };
        Ok(next_move(&growable, wanted, &VolumeType::sparse_file(), self.0, Duration::ZERO))
    }
}

/// The file behind `device`, if that is a loop device over the whole of it.
pub(super) fn backing_file(device: &Path) -> Option<PathBuf> {
    let folder = Path::new("/sys/block").join(device.file_name()?).join("loop");
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let is_whole =
        ["offset", "sizelimit"].into_iter().all(|name| read(name).as_deref() == Some("0\n"));
    let file = PathBuf::from(read("backing_file")?.strip_suffix('\n')?);
    (is_whole && file.is_file()).then_some(file)
}

fn extend(file: &Path, size: Bytes, step: Bytes) -> io::Result<()> {
    let host = rustix::fs::statvfs(file)?;
    let free = Bytes::new(host.f_frsize) * host.f_bavail;
    if free < step {
        return Err(at(file)(io::Error::other(format!("its disk has only {free} free"))));
    }
    loop_device::enlarge(file, size)
}
