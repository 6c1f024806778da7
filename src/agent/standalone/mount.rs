//! Finding or making the scratch that a standalone agent watches.

use std::{
    fs, io, path,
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
        thin::VolumeName,
    },
};

/// Opens what is mounted on `mount`. If nothing is, a scratch is made there on `devices`.
///
/// The scratch is known by the folder's path, so a later agent finds it with no record.
pub(crate) fn open_mount(
    mount: &Path,
    devices: &[PathBuf],
    settings: &GrowthSettings,
) -> io::Result<ScratchBackend> {
    let mount = &real_folder(mount, !devices.is_empty())?;
    let devices: Vec<PathBuf> = devices.iter().map(|it| real(it)).collect::<io::Result<_>>()?;
    let thin = ScratchPlace { kind: BackendKind::Thin, uuid: &Uuid::of_path(mount), mount };
    let Some(found) = find(thin, !devices.is_empty())? else {
        let kind = if thin.has_begun() { thin.kind } else { scratch::choose(settings.backend)? };
        let place = ScratchPlace { kind, ..thin };
        return place.make(&devices, settings.max_size).and_then(|()| place.open());
    };
    let own = found.devices()?;
    match devices.iter().find(|device| !own.contains(device)) {
        Some(other) => Err(at(mount)(io::Error::other(format!(
            "it is mounted already, and not on {}; leave --device out, or choose another folder",
            other.display()
        )))),
        None => Ok(found),
    }
}

/// What is mounted at the place of `thin`. `None` if a scratch is to be made there.
fn find(thin: ScratchPlace<'_>, may_make: bool) -> io::Result<Option<ScratchBackend>> {
    let Ok(pool) = thin.open() else {
        // An agent that died while making a pool may have mounted it already.
        if may_make && (thin.has_begun() || !mounts::is_mount_point(thin.mount)?) {
            return Ok(None);
        }
        return Filesystem::at(thin.mount).map(ScratchBackend::Plain).map(Some);
    };
    if pool.sampler().is_some_and(|it| it.pool().has_volume(VolumeName::Shared)) {
        Ok(Some(pool))
    } else if may_make {
        thin.remove().map(|()| None)
    } else {
        let failed = "its scratch has been failed; give --device to make a new one";
        Err(at(thin.mount)(io::Error::other(failed)))
    }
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
