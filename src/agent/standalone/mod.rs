//! Growing one mount, with no server. It knows no tasks, so only a thin pool makes writers wait.

mod cloud;
mod loops;
mod mount;
mod supplier;

pub(crate) use cloud::{CloudSupplier, cloud_under};
pub(crate) use loops::LoopSupplier;
pub(crate) use mount::open_mount;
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
    growth::{GrowthSettings, Reading, SpaceWatcher, shared_limit, size_to_ask},
    host::{
        at, device,
        scratch::ScratchBackend,
        thin::{POOL_FAILED, Sampler, VolumeName},
    },
    units::{Bytes, Elapsed},
};

/// How often the devices are measured, to see whether someone has enlarged one.
const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The wait after a refusal, whose cause, such as a full disk under the device, may pass.
const ASK_AGAIN: Duration = Duration::from_secs(60);

/// Watches the `scratch` on `mount` until `stop` is set or it is unmounted. Events go to `say`.
pub(crate) fn watch_mount(
    (mount, scratch): (&Path, ScratchBackend),
    settings: &GrowthSettings,
    supplier: &mut dyn Supplier,
    stop: &AtomicBool,
    say: &dyn Fn(String),
) -> io::Result<()> {
    let identity = fs::metadata(mount).map_err(at(mount))?.dev();
    let sampler = scratch.sampler().cloned();
    let is_mounted = || match &sampler {
        // Its folders may still be mounted elsewhere.
        Some(sampler) => sampler.pool().is_open(VolumeName::Shared),
        None => fs::metadata(mount).is_ok_and(|now| now.dev() == identity),
    };
    let reading = read(&scratch)?;
    say(format!(
        "watching {}, with {} free of {}",
        mount.display(),
        reading.free,
        reading.capacity
    ));
    if let Some(obstacle) = supplier.obstacle(&scratch)? {
        say(obstacle);
    }
    let mut standalone = Standalone {
        scratch,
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
        is_at_bound: false,
        blocked_since: None,
        started: Instant::now(),
    };
    while !stop.load(Ordering::Relaxed) {
        let pause = is_mounted().then(|| standalone.look());
        match pause {
            Some(Ok(pause)) => thread::sleep(pause),
            Some(Err(error)) if is_mounted() => return Err(error),
            _ => {
                say(format!("{} has been unmounted", mount.display()));
                return sampler.map_or(Ok(()), |sampler| sampler.pool().remove());
            }
        }
    }
    // With no agent no space comes, so writers must be refused and not left waiting.
    let unwatched = GrowthSettings { eviction_share: 0.0, ..settings.clone() };
    let reading = Reading { reclaimable: Bytes::ZERO, ..read(&standalone.scratch)? };
    let limit = shared_limit(&reading, Bytes::ZERO, &unwatched);
    sampler.map_or(Ok(()), |sampler| sampler.leave_limited(limit))
}

fn read(scratch: &ScratchBackend) -> io::Result<Reading> {
    match scratch {
        ScratchBackend::Plain(filesystem) => filesystem.read(),
        ScratchBackend::Thin(sampler) => match sampler.sample()? {
            Some(sample) => Ok(sample.reading),
            None => sampler.pool().fail_all().and(Err(io::Error::other(POOL_FAILED))),
        },
    }
}

struct Standalone<'a> {
    scratch: ScratchBackend,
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
    /// Whether the next request is certain to be refused. A limit that waited for the refusal would
    /// race the writers.
    is_at_bound: bool,
    /// Since when writes to a pool have waited with no growth.
    blocked_since: Option<Duration>,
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
        let reading = read(&self.scratch)?;
        let decision = self.watcher.look(&reading, self.settings, now);
        if !decision.ask {
            let shortest = self.tend_pool(&reading, now)?;
            return Ok(decision.look_again_in.max(shortest));
        }
        let wanted = self.wanted();
        let supplied = match self.supplier.obstacle(&self.scratch)? {
            Some(obstacle) => Err(io::Error::other(obstacle)),
            None => self.supplier.supply(&self.scratch, wanted),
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

    /// Keeps the writers of a pool that cannot grow from waiting for ever. Returns the shortest pause
    /// before the next look.
    fn tend_pool(&mut self, reading: &Reading, now: Duration) -> io::Result<Duration> {
        let Some(sampler) = self.scratch.sampler() else { return Ok(Duration::ZERO) };
        let obstacle = self.watcher.obstacle(self.settings);
        let limit = shared_limit(reading, Bytes::ZERO, self.settings);
        sampler.limit_shared(limit.filter(|_| self.is_at_bound || obstacle.is_some()));
        self.blocked_since = reading.is_blocked.then(|| self.blocked_since.unwrap_or(now));
        let limit = self.settings.hold_limit;
        match obstacle.filter(|_| self.blocked_since.is_some_and(|since| now >= since + limit)) {
            Some(obstacle) => sampler.pool().fail_all().and(Err(io::Error::other(format!(
                "writes have waited for scratch.hold_limit ({}), so the scratch has been failed and \
                 its files are lost: {obstacle}",
                Elapsed(limit)
            )))),
            None => Ok(Sampler::SHORTEST_GAP),
        }
    }

    /// Spreads the filesystem over its devices, if they have become larger. That buys nothing, so
    /// it happens with growth off too.
    fn follow_devices(&mut self) -> io::Result<()> {
        let devices = self.scratch.devices()?;
        let size = devices.iter().map(|it| device::size(it)).sum::<io::Result<Bytes>>()?;
        let has_grown = std::mem::replace(&mut self.size, size) < size;
        // Only growth can reach a bound, but time can lift one.
        self.is_at_bound = (has_grown || self.is_at_bound)
            && self.supplier.bound(&self.scratch, self.wanted())?.is_some();
        if !has_grown || size > self.settings.max_size {
            return Ok(());
        }
        if let Err(reason) = self.scratch.fill_devices() {
            // No retry is scheduled: the device would keep growing, and the filesystem would not.
            self.give_up(&reason);
            return Ok(());
        }
        self.watcher.supplied(self.started.elapsed());
        (self.last_failure, self.blocked_since) = (None, None);
        let after = read(&self.scratch)?.capacity;
        let before = std::mem::replace(&mut self.capacity, after);
        if after > before {
            (self.say)(format!("grew from {before} to {after}"));
        }
        Ok(())
    }

    fn wanted(&self) -> Bytes {
        size_to_ask(SPACE, self.size, self.size, self.settings)
    }

    fn give_up(&mut self, reason: &io::Error) {
        if self.last_failure.replace(reason.to_string()) != self.last_failure {
            (self.say)(format!("cannot grow: {reason}"));
        }
        self.watcher.refused(reason.to_string());
    }
}
