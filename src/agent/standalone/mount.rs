//! Finding or making the scratch that a standalone agent watches.

use std::{
    fs,
    fs::File,
    io, path,
    path::{Path, PathBuf},
};

use crate::{
    growth::{BackendKind, GrowthSettings},
    host::{
        at,
        device::Uuid,
        filesystem::Filesystem,
        mounts, scratch,
        scratch::{ScratchBackend, ScratchPlace},
        thin::{Pool, VolumeName},
    },
};

/// What is at a folder. An earlier agent may have died at any step of making or removing a pool.
enum Found {
    Nothing,
    /// A pool whose shared volume has been failed, or is mounted nowhere.
    Leftovers,
    /// A pool whose shared volume is in use, but not ready at the folder.
    Unfinished,
    Pool,
    OtherFilesystem,
}

/// Opens what is mounted on `mount`. If nothing is, a scratch is made there on `devices`.
///
/// The scratch is known by the folder's path, so a later agent finds it with no record.
pub(crate) fn open_mount(
    mount: &Path,
    devices: &[PathBuf],
    settings: &GrowthSettings,
) -> io::Result<ScratchBackend> {
    let may_make = !devices.is_empty();
    let mount = &real_folder(mount, may_make)?;
    let devices: Vec<PathBuf> = devices.iter().map(|it| real(it)).collect::<io::Result<_>>()?;
    // A second agent must not take a pool that is being made for leftovers.
    let _making = devices.first().map(|device| lock(device).map_err(at(device))).transpose()?;
    let thin = ScratchPlace { kind: BackendKind::Thin, uuid: &Uuid::of_path(mount), mount };
    let make = |kind| {
        let place = ScratchPlace { kind, ..thin };
        place.make(&devices, settings.max_size).and_then(|()| place.open())
    };
    let opened = match (find(thin)?, may_make) {
        (Found::Nothing, true) => return make(scratch::choose(settings.backend)?),
        (Found::Leftovers, true) => {
            return thin.remove().and_then(|()| make(scratch::choose(settings.backend)?));
        }
        (Found::Unfinished, true) => return make(thin.kind),
        (Found::Leftovers, false) => {
            let gone = "its scratch has been failed or unmounted; give --device to make a new one";
            return Err(at(mount)(io::Error::other(gone)));
        }
        (Found::Pool | Found::Unfinished, _) => thin.open()?,
        (Found::OtherFilesystem | Found::Nothing, _) => {
            ScratchBackend::Plain(Filesystem::at(mount)?)
        }
    };
    let own = opened.devices()?;
    match devices.iter().find(|device| !own.contains(device)) {
        Some(other) => Err(at(mount)(io::Error::other(format!(
            "it is mounted already, and not on {}; leave --device out, or choose another folder",
            other.display()
        )))),
        None => Ok(opened),
    }
}

fn find(thin: ScratchPlace<'_>) -> io::Result<Found> {
    let (shared, is_mounted) = (VolumeName::Shared, mounts::is_mount_point(thin.mount)?);
    // A kernel with no device mapper has no pool.
    let pool = thin.pool().ok().flatten().filter(Pool::exists);
    Ok(match pool {
        None if is_mounted => Found::OtherFilesystem,
        None => Found::Nothing,
        Some(pool) if is_mounted && !pool.is_mounted()? => Found::OtherFilesystem,
        Some(pool) if !pool.has_volume(shared) || !is_mounted && !pool.is_open(shared) => {
            Found::Leftovers
        }
        Some(pool) if pool.check_made().is_err() => Found::Unfinished,
        Some(_) => Found::Pool,
    })
}

fn lock(device: &Path) -> io::Result<File> {
    let file = File::open(device)?;
    file.lock().map(|()| file)
}

fn real_folder(folder: &Path, may_make: bool) -> io::Result<PathBuf> {
    let folder: PathBuf = path::absolute(folder)?.components().collect();
    // The mount point of a scratch that has been failed cannot be examined.
    if mounts::is_mount_point(&folder)? {
        return Ok(folder);
    }
    if may_make {
        fs::create_dir_all(&folder).map_err(at(&folder))?;
    }
    real(&folder)
}

fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().map_err(at(path))
}
