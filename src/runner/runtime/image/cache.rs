//! Evicting the images that tasks have pulled, which would otherwise fill the disk.
//!
//! Each image has a lock file. A task holds a shared lock on it while it needs the image, and
//! writes a record of the image into it if it pulls. So an image that came with the node, or that a
//! task still needs, is never removed.

use std::{
    cmp::Reverse,
    env, fs,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use uuid::Uuid;

use crate::{
    host::{
        at,
        file::{cache_folder, entries, try_lock},
    },
    protocol::{Job, RunnerSettings, Runtime},
};

const EXTENSION: &str = "image";

pub(in crate::runner::runtime) struct Cache {
    /// The folder of the lock files. With `None`, no image is ever removed.
    folder: Option<PathBuf>,
    needed: Vec<File>,
}

impl Cache {
    pub(in crate::runner::runtime) fn new(runtime: Runtime, settings: &RunnerSettings) -> Self {
        let of_user = || Some(cache_folder().filter(|_| settings.prunes_images)?.join("images"));
        let folder = env::var_os(Job::IMAGES_VARIABLE).map(PathBuf::from).or_else(of_user);
        Self { folder: folder.map(|it| it.join(<&str>::from(runtime))), needed: Vec::new() }
    }

    /// Protects the image from eviction until this cache is dropped. It need not have been pulled
    /// yet.
    pub(in crate::runner::runtime) fn pin(&mut self, name: &str) -> io::Result<()> {
        let Some(path) = self.file(name) else { return Ok(()) };
        self.folder.iter().try_for_each(fs::create_dir_all).map_err(at(&path))?;
        let file = File::options().create(true).append(true).open(&path).map_err(at(&path))?;
        file.lock_shared()?;
        file.set_modified(SystemTime::now())?;
        self.needed.push(file);
        Ok(())
    }

    /// Marks a pinned image as pulled by a task. Its eviction is given `record`.
    pub(in crate::runner::runtime) fn record(&self, name: &str, record: &str) -> io::Result<()> {
        self.file(name).map_or(Ok(()), |file| fs::write(&file, record).map_err(at(&file)))
    }

    /// Calls `remove` with the records of the least recently used images. It returns whether the
    /// image is gone.
    pub(in crate::runner::runtime) fn evict(
        &self,
        remove: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut idle: Vec<_> = entries(folder).filter_map(|path| idle_image(&path)).collect();
        idle.sort_by_key(|&(used_at, ..)| Reverse(used_at));
        for (_, record, file) in idle.into_iter().skip(Job::SPARE_IMAGES) {
            if remove(&record) {
                file.set_len(0)?;
            }
        }
        Ok(())
    }

    /// The image's own folder, for a runtime that can be told where to keep its downloads.
    pub(in crate::runner::runtime) fn folder_for(&self, name: &str) -> Option<PathBuf> {
        let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes());
        Some(self.folder.as_ref()?.join(id.simple().to_string()))
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder_for(name)?.with_extension(EXTENSION))
    }
}

/// For a pulled image that no task needs: when it was last needed, its record, and its lock file,
/// now locked against new users.
fn idle_image(path: &Path) -> Option<(SystemTime, String, File)> {
    path.extension().filter(|&it| it == EXTENSION)?;
    let file = File::options().write(true).open(path).ok()?;
    try_lock(&file).ok().filter(|&is_free| is_free)?;
    let record = fs::read_to_string(path).ok().filter(|record| !record.is_empty())?;
    Some((file.metadata().ok()?.modified().ok()?, record, file))
}
