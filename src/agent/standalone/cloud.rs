//! Space for a filesystem on a cloud's machine, bought with that machine's own role.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use super::{
    loops::backing_file,
    supplier::{SPACE, Supplier},
};
use crate::{
    agent::devices::{CLOUD_DELIVERY, CloudDevices, detect_provider},
    catalog::{Enlarging, Provider, VolumeType},
    cloud::Guest,
    growth::{Bound, Growable, GrowableVolume, GrowthSettings, Move, next_move},
    host::{device, device::Uuid, scratch::ScratchBackend},
    model::{CloudError, VolumeId, VolumeSpec},
    protocol::DeviceName,
    rest::Deadline,
    units::{Bytes, Dollars},
};

/// How long a call that was throttled or went unanswered is retried.
const RETRY_TIMEOUT: Duration = Duration::from_mins(10);
/// This is more than the devices that one filesystem can have.
const IDS_PER_FILESYSTEM: u64 = 1000;

/// The cloud to ask on behalf of `scratch`. Loop devices need none, even on a cloud's machine.
pub(crate) fn cloud_under(scratch: &ScratchBackend) -> io::Result<Option<Provider>> {
    let is_plain_loop = |device: &PathBuf| {
        backing_file(device).is_some() && CloudDevices::here().name_of(device).is_none()
    };
    let needs_none = scratch.devices()?.iter().all(is_plain_loop);
    Ok(detect_provider(Path::new("/")).filter(|_| !needs_none))
}

/// Enlarges a volume where the cloud allows it, and otherwise adds one to a pool or a btrfs.
pub(crate) struct CloudSupplier<'a> {
    guest: Box<dyn Guest>,
    volume_type: &'a VolumeType,
    settings: &'a GrowthSettings,
    hourly_limit: Option<Dollars>,
    stop: &'a AtomicBool,
    devices: CloudDevices,
    /// Only this process's enlargements. If earlier ones used up the allowance, the cloud refuses.
    enlarged_at: BTreeMap<DeviceName, Vec<Duration>>,
    started: Instant,
}

/// One of the filesystem's devices. A partition or a local disk has no name, and stays as it is.
struct Member {
    name: Option<DeviceName>,
    size: Bytes,
    may_enlarge: bool,
}

impl<'a> CloudSupplier<'a> {
    pub(crate) fn new(
        guest: Box<dyn Guest>,
        volume_type: &'a VolumeType,
        settings: &'a GrowthSettings,
        hourly_limit: Option<Dollars>,
        stop: &'a AtomicBool,
    ) -> Self {
        Self {
            guest,
            volume_type,
            settings,
            hourly_limit,
            stop,
            devices: CloudDevices::here(),
            enlarged_at: BTreeMap::new(),
            started: Instant::now(),
        }
    }

    fn members(&self, scratch: &ScratchBackend) -> io::Result<Vec<Member>> {
        let member = |device: &PathBuf| {
            let name = self.devices.name_of(device);
            Ok(Member { may_enlarge: name.is_some(), name, size: device::size(device)? })
        };
        scratch.devices()?.iter().map(member).collect()
    }

    /// A volume's id in the move is its position in `members`.
    fn choose(&self, members: &[Member], can_attach: bool, wanted: Bytes) -> Result<Move, Bound> {
        let volume = |(member, index): (&Member, _)| {
            let times = member.name.as_ref().and_then(|name| self.enlarged_at.get(name));
            GrowableVolume {
                id: VolumeId(index),
                size: member.size,
                enlarged_at: times.map_or(&[], Vec::as_slice),
                may_enlarge: member.may_enlarge,
            }
        };
        let bought = members.iter().filter(|member| member.name.is_some());
        let price = bought.map(|member| self.volume_type.hourly_price(member.size)).sum();
        let growable = Growable {
            space: SPACE,
            local_disk: Bytes::ZERO,
            volumes: members.iter().zip(0..).map(volume).collect(),
            // Only the cloud knows how many slots the machine has left, and says so by refusing.
            free_attachments: if can_attach { u64::MAX } else { 0 },
            dollars_left: self.hourly_limit.unwrap_or(Dollars::new(u64::MAX)) - price,
        };
        next_move(&growable, wanted, self.volume_type, self.settings, self.started.elapsed())
    }

    fn attach(&self, scratch: &ScratchBackend, position: usize, size: Bytes) -> io::Result<()> {
        // The id is the same after a crash, so an interrupted attachment is not bought twice.
        let id = VolumeId(scratch.id()? % 1_000_000 * IDS_PER_FILESYSTEM + position as u64);
        let name = self.retry(|| self.guest.attach(VolumeSpec::new(id, size))).map_err(refusal)?;
        let device =
            self.devices.await_volume(&name, self.volume_type.min_size, || self.is_running())?;
        // No device has this UUID, so only a blank device is accepted.
        scratch.grow_onto(&device, &Uuid::random())
    }

    fn retry<T>(&self, call: impl Fn() -> Result<T, CloudError>) -> Result<T, CloudError> {
        let mut last_error = CloudError::Throttled;
        let answer = Deadline::after(RETRY_TIMEOUT).poll(|| match call() {
            Err(error @ (CloudError::Throttled | CloudError::OutcomeUnknown(_)))
                if self.is_running() =>
            {
                last_error = error;
                Ok(None)
            }
            outcome => outcome.map(Some),
        });
        answer?.ok_or(last_error)
    }

    fn is_running(&self) -> bool {
        !self.stop.load(Ordering::Relaxed)
    }
}

impl Supplier for CloudSupplier<'_> {
    fn delivery(&self) -> Duration {
        CLOUD_DELIVERY
    }

    fn obstacle(&self, scratch: &ScratchBackend) -> io::Result<Option<String>> {
        let cause = if scratch.can_add_devices() {
            return Ok(None);
        } else if self.members(scratch)?.iter().all(|member| member.name.is_none()) {
            "it is not on a whole volume of the cloud"
        } else if self.volume_type.enlarging == Enlarging::Never {
            "volumes are not enlarged here without cloud.azure.live_resize"
        } else {
            return Ok(None);
        };
        Ok(Some(format!(
            "{cause}, and only a thin scratch or btrfs can take another; enlarge the device, and the filesystem \
             will follow"
        )))
    }

    fn bound(&self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<Option<Bound>> {
        Ok(self.choose(&self.members(scratch)?, scratch.can_add_devices(), wanted).err())
    }

    fn supply(&mut self, scratch: &ScratchBackend, wanted: Bytes) -> io::Result<()> {
        let (mut members, can_attach) = (self.members(scratch)?, scratch.can_add_devices());
        loop {
            let (member, to) = match self.choose(&members, can_attach, wanted) {
                Ok(Move::Enlarge { volume, to }) => (&mut members[volume.0 as usize], to),
                Ok(Move::Attach { size }) => return self.attach(scratch, members.len(), size),
                Err(Bound::Attachments) => return Err(io::Error::other(CANNOT_ENLARGE)),
                Err(bound) => return Err(io::Error::other(bound)),
            };
            member.may_enlarge = false;
            let Some(name) = member.name.clone() else { continue };
            match self.retry(|| self.guest.enlarge(&name, to)) {
                Ok(()) => {
                    self.enlarged_at.entry(name.clone()).or_default().push(self.started.elapsed());
                    return self.devices.await_volume(&name, to, || self.is_running()).map(drop);
                }
                // Whatever the error, attaching a new volume may still work.
                Err(_) if can_attach && self.is_running() => {}
                Err(CloudError::Unsupported) => return Err(io::Error::other(CANNOT_ENLARGE)),
                Err(error) => return Err(refusal(error)),
            }
        }
    }
}

const CANNOT_ENLARGE: &str = "its volume is as large as it may be, or has been enlarged as often \
    as the cloud allows for now, and only a thin scratch or btrfs can take another";

fn refusal(error: CloudError) -> io::Error {
    io::Error::other(format!("the cloud answered: {error}"))
}
