//! Growing one existing mount, with no server. It knows no tasks, so it holds none.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::{
    catalog::VolumeType,
    growth::{
        Bound, Growable, GrowableVolume, GrowthSettings, Move, Watch, next_move, size_to_ask,
    },
    host::{at, device, filesystem::Filesystem, loop_device},
    ids::{ScratchId, Space, VolumeId},
    units::{Bytes, Dollars},
};

const SPACE: Space = Space::Scratch(ScratchId(1));
/// How often the devices are measured, to see whether someone has enlarged one.
const DEVICE_ROUND: Duration = Duration::from_millis(500);
/// After a refusal. Its cause, such as a full disk under the device, may have passed.
const ASK_AGAIN: Duration = Duration::from_secs(60);
/// What is expected of the first growth.
const FIRST_DELIVERY: Duration = Duration::from_secs(1);

/// Whom a standalone agent asks for space.
pub(crate) trait Supplier {
    /// Why it can do nothing for a filesystem on `devices`, if that is so.
    fn obstacle(&self, devices: &[PathBuf]) -> Option<String>;

    /// Takes the total size of `devices` towards `wanted`. The error is the reason for a refusal.
    fn supply(&self, devices: &[PathBuf], wanted: Bytes) -> io::Result<()>;
}

/// Watches the filesystem on `mount` until `stop` is set or it is unmounted, and `say`s what happens.
pub(crate) fn watch_mount(
    mount: &Path,
    settings: &GrowthSettings,
    supplier: &dyn Supplier,
    stop: &AtomicBool,
    say: &dyn Fn(String),
) -> io::Result<()> {
    let filesystem = Filesystem::at(mount)?;
    let identity = fs::metadata(mount).map_err(at(mount))?.dev();
    let is_mounted = || fs::metadata(mount).is_ok_and(|now| now.dev() == identity);
    let reading = filesystem.read()?;
    say(format!(
        "watching {}, with {} free of {}",
        mount.display(),
        reading.free,
        reading.capacity
    ));
    if let Some(obstacle) = supplier.obstacle(&filesystem.devices()?) {
        say(obstacle);
    }
    let mut standalone = Standalone {
        filesystem,
        settings,
        supplier,
        say,
        watch: Watch::new(SPACE, FIRST_DELIVERY),
        // An earlier agent may have died between enlarging a device and the filesystem.
        size: Bytes::ZERO,
        devices_due: Duration::ZERO,
        ask_again_at: None,
        last_failure: None,
        started: Instant::now(),
    };
    while !stop.load(Ordering::Relaxed) {
        let pause = is_mounted().then(|| standalone.look());
        match pause {
            Some(Ok(pause)) => thread::sleep(pause),
            Some(Err(error)) if is_mounted() => return Err(error),
            _ => {
                say(format!("{} has been unmounted", mount.display()));
                break;
            }
        }
    }
    Ok(())
}

struct Standalone<'a> {
    filesystem: Filesystem,
    settings: &'a GrowthSettings,
    supplier: &'a dyn Supplier,
    say: &'a dyn Fn(String),
    watch: Watch,
    /// Of the devices, when the filesystem was last spread over them.
    size: Bytes,
    devices_due: Duration,
    ask_again_at: Option<Duration>,
    /// It is said only once.
    last_failure: Option<String>,
    started: Instant,
}

impl Standalone<'_> {
    /// Returns how long to wait for the next look.
    fn look(&mut self) -> io::Result<Duration> {
        let now = self.started.elapsed();
        if now >= self.devices_due {
            self.devices_due = now + DEVICE_ROUND;
            self.follow_devices()?;
        }
        if self.ask_again_at.take_if(|at| *at <= now).is_some() {
            self.watch.reconsider();
        }
        let verdict = self.watch.look(&self.filesystem.read()?, self.settings, now);
        if !verdict.ask {
            return Ok(verdict.look_again_in);
        }
        let wanted = size_to_ask(SPACE, self.size, self.size, self.settings);
        match self.supplier.supply(&self.filesystem.devices()?, wanted) {
            Ok(()) => self.follow_devices()?,
            Err(reason) => {
                self.give_up(&reason);
                self.ask_again_at = Some(now + ASK_AGAIN);
            }
        }
        Ok(Duration::ZERO)
    }

    /// Spreads the filesystem over its devices, if they have become larger. That buys nothing, so
    /// it happens with growth off too.
    fn follow_devices(&mut self) -> io::Result<()> {
        let devices = self.filesystem.devices()?;
        let size = devices.iter().map(|it| device::size(it)).sum::<io::Result<Bytes>>()?;
        if std::mem::replace(&mut self.size, size) >= size || size > self.settings.max_size {
            return Ok(());
        }
        let before = self.filesystem.read()?.capacity;
        if let Err(reason) = self.filesystem.fill_devices() {
            // Not asked again: the device would go on growing, and the filesystem would not.
            self.give_up(&reason);
            return Ok(());
        }
        self.watch.supplied(self.started.elapsed());
        self.last_failure = None;
        let after = self.filesystem.read()?.capacity;
        if after > before {
            (self.say)(format!("grew from {before} to {after}"));
        }
        Ok(())
    }

    fn give_up(&mut self, reason: &io::Error) {
        if self.last_failure.replace(reason.to_string()) != self.last_failure {
            (self.say)(format!("cannot grow: {reason}"));
        }
        self.watch.refused(reason.to_string());
    }
}

/// Enlarges a loop device, by extending the file behind it.
pub(crate) struct LoopSupplier<'a>(pub &'a GrowthSettings);

const NOT_A_LOOP: &str = "this version enlarges only loop devices by itself; \
    enlarge the device, and the filesystem will follow";

impl Supplier for LoopSupplier<'_> {
    fn obstacle(&self, devices: &[PathBuf]) -> Option<String> {
        devices.iter().all(|it| backing_file(it).is_none()).then(|| NOT_A_LOOP.to_owned())
    }

    fn supply(&self, devices: &[PathBuf], wanted: Bytes) -> io::Result<()> {
        if let Some(obstacle) = self.obstacle(devices) {
            return Err(io::Error::other(obstacle));
        }
        let files: Vec<Option<PathBuf>> = devices.iter().map(|it| backing_file(it)).collect();
        let volume = |(index, path): (usize, &PathBuf)| {
            let (id, may_enlarge) = (VolumeId(index as u64), files[index].is_some());
            Ok(GrowableVolume { id, size: device::size(path)?, enlarged_at: &[], may_enlarge })
        };
        let growable = Growable {
            space: SPACE,
            local_disk: Bytes::ZERO,
            volumes: devices.iter().enumerate().map(volume).collect::<io::Result<_>>()?,
            free_attachments: 0,
            dollars_left: Dollars::ZERO,
        };
        let volume_type = VolumeType::sparse_file();
        match next_move(&growable, wanted, &volume_type, self.0, Duration::ZERO) {
            Ok(Move::Enlarge { volume: VolumeId(index), to }) => {
                let step = to - growable.volumes[index as usize].size;
                files[index as usize].iter().try_for_each(|file| extend(file, to, step))
            }
            Ok(Move::Attach { .. }) | Err(Bound::Attachments) => Err(io::Error::other(format!(
                "its device has reached cluster.instance.hdd.scale.disk.max.size ({})",
                self.0.max_volume.min(volume_type.max_size)
            ))),
            Err(bound) => Err(io::Error::other(bound)),
        }
    }
}

/// The file behind `device`, if that is a loop device over the whole of it.
fn backing_file(device: &Path) -> Option<PathBuf> {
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
