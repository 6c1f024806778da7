//! Growing one existing mount, with no server. It knows no tasks, so it holds none.

mod cloud;
mod loops;
mod supplier;

pub(crate) use cloud::{CloudSupplier, cloud_under};
pub(crate) use loops::LoopSupplier;
pub(crate) use supplier::Supplier;

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use self::supplier::SPACE;
use crate::{
    growth::{GrowthSettings, SpaceWatcher, size_to_ask},
    host::{at, device, filesystem::Filesystem},
    units::Bytes,
};

/// How often the devices are measured, to see whether someone has enlarged one.
const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The wait after a refusal, whose cause, such as a full disk under the device, may pass.
const ASK_AGAIN: Duration = Duration::from_secs(60);

/// Watches the filesystem on `mount` until `stop` is set or it is unmounted. Events go to `say`.
pub(crate) fn watch_mount(
    mount: &Path,
    settings: &GrowthSettings,
    supplier: &mut dyn Supplier,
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
    if let Some(obstacle) = supplier.obstacle(&filesystem)? {
        say(obstacle);
    }
    let mut standalone = Standalone {
        filesystem,
        settings,
        watcher: SpaceWatcher::new(SPACE, supplier.delivery()),
        supplier,
        say,
        // An earlier agent may have died between enlarging a device and the filesystem.
        size: Bytes::ZERO,
        capacity: reading.capacity,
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
    supplier: &'a mut dyn Supplier,
    say: &'a dyn Fn(String),
    watcher: SpaceWatcher,
    /// The size of the devices when the filesystem was last spread over them.
    size: Bytes,
    /// The capacity of the filesystem at that time.
    capacity: Bytes,
    devices_due: Duration,
    ask_again_at: Option<Duration>,
    /// A failure that repeats is reported only once.
    last_failure: Option<String>,
    started: Instant,
}

impl Standalone<'_> {
    /// Returns how long to wait for the next look.
    fn look(&mut self) -> io::Result<Duration> {
        let now = self.started.elapsed();
        if now >= self.devices_due {
            self.devices_due = now + DEVICE_CHECK_INTERVAL;
            self.follow_devices()?;
        }
        if self.ask_again_at.take_if(|at| *at <= now).is_some() {
            self.watcher.forget_refusal();
        }
        let decision = self.watcher.look(&self.filesystem.read()?, self.settings, now);
        if !decision.ask {
            return Ok(decision.look_again_in);
        }
        let wanted = size_to_ask(SPACE, self.size, self.size, self.settings);
        let supplied = match self.supplier.obstacle(&self.filesystem)? {
            Some(obstacle) => Err(io::Error::other(obstacle)),
            None => self.supplier.supply(&self.filesystem, wanted),
        };
        match supplied {
            Ok(()) => self.follow_devices()?,
            Err(reason) => {
                self.give_up(&reason);
                self.ask_again_at = Some(self.started.elapsed() + ASK_AGAIN);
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
        if let Err(reason) = self.filesystem.fill_devices() {
            // No retry is scheduled: the device would keep growing, and the filesystem would not.
            self.give_up(&reason);
            return Ok(());
        }
        self.watcher.supplied(self.started.elapsed());
        self.last_failure = None;
        let after = self.filesystem.read()?.capacity;
        let before = std::mem::replace(&mut self.capacity, after);
        if after > before {
            (self.say)(format!("grew from {before} to {after}"));
        }
        Ok(())
    }

    fn give_up(&mut self, reason: &io::Error) {
        if self.last_failure.replace(reason.to_string()) != self.last_failure {
            (self.say)(format!("cannot grow: {reason}"));
        }
        self.watcher.refused(reason.to_string());
    }
}
