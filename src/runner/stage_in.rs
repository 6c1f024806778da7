//! Putting a task's inputs and folders in its tree.

use std::{io, io::Write, path::Path};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;

use super::{
    files::{AllowedFolders, Found, OWN_PREFIX, PathScope, Tree, join, walk},
    location::{Bucket, Place},
    plan::{Input, Plan, Source},
    report::{Reporter, SharedReporter},
    stop,
    storage::{Fetched, Storage},
    unchanged::StagedInputs,
};
use crate::{host::at, tes::FileType};

const DOWNLOADS_AT_ONCE: usize = 8;

pub(super) fn stage_in(
    plan: &Plan<'_>,
    tree: &Tree,
    allowed: &AllowedFolders,
    reporter: &mut Reporter,
) -> Result<(), String> {
    reporter.share(|reporter| fetch_all(plan, tree, allowed, reporter))
}

fn fetch_all(
    plan: &Plan<'_>,
    tree: &Tree,
    allowed: &AllowedFolders,
    reporter: &SharedReporter,
) -> Result<(), String> {
    let storage = &Storage::new(reporter)?;
    // Shallower paths come first, so that an input inside a folder input replaces the folder's
    // copy.
    let depth = |input: &&Input<'_>| input.path.iter().count();
    let mut inputs: Vec<_> = plan.inputs.iter().collect();
    // A local copy blocks the thread and stalls every download, so the copies come first.
    inputs.sort_by_key(|input| (depth(input), !matches!(input.place(), Some(Place::Local(_)))));
    for level in inputs.chunk_by(|one, other| depth(one) == depth(other)) {
        let fetches = stream::iter(level).map(|input| async move {
            let fetched = stop::or_stopped(fetch(input, tree, allowed, storage)).await;
            fetched.map_err(|error| failure(input, &error))
        });
        let notes = storage.wait(fetches.buffer_unordered(DOWNLOADS_AT_ONCE).try_concat())?;
        notes.into_iter().for_each(|note| reporter.borrow_mut().note(note));
    }
    let untyped = plan.inputs.iter().filter(|input| input.file_type.is_none());
    let found = |input: &Input<'_>| Some((input.index, tree.find(&input.path).ok()?.file_type()));
    reporter.borrow_mut().report.types.inputs = untyped.filter_map(found).collect();
    for folder in plan.folders() {
        let made = tree.folder(folder);
        made.map_err(|error| format!("cannot make the folder `{}`: {error}", folder.display()))?;
    }
    StagedInputs::save(plan, tree);
    Ok(())
}

fn failure(input: &Input<'_>, error: &io::Error) -> String {
    let path = input.path.display();
    match &input.source {
        Source::Content(_) => format!("cannot write the input `{path}`: {error}"),
        Source::Stored(location) => format!("cannot fetch `{location}` to `{path}`: {error}"),
    }
}

/// Fetches one input, and returns notes for the report. Only a local file has an executable bit to
/// copy, so every other input is made executable.
async fn fetch(
    input: &Input<'_>,
    tree: &Tree,
    allowed: &AllowedFolders,
    storage: &Storage<'_>,
) -> io::Result<Vec<String>> {
    let path = &input.path;
    let location = match &input.source {
        Source::Content(content) => {
            return tree.create(path, true)?.write_all(content.as_bytes()).map(|()| Vec::new());
        }
        Source::Stored(location) => location,
    };
    match &location.place {
        Place::Local(from) => copy(allowed, from, tree, path),
        Place::Web(url) => {
            storage.fetch(url, || tree.create(path, true)).await.map(|()| Vec::new())
        }
        Place::Object { bucket, key } => {
            // Nextflow calls every input a FILE.
            let may_be_file = input.file_type != Some(FileType::Directory) && !key.is_root();
            let fetched = match may_be_file {
                true => storage.download(bucket, key, || tree.create(path, true)).await?,
                false => Fetched::Missing,
            };
            if fetched == Fetched::File {
                return Ok(Vec::new());
            }
            match download_folder(storage, bucket, key, tree, path).await? {
                0 if fetched == Fetched::Folder => Ok(Vec::new()),
                0 if may_be_file => Err(io::Error::other("there is no such object")),
                0 => Ok(vec![format!("`{location}` has no objects, so its folder is empty")]),
                _ => Ok(Vec::new()),
            }
        }
    }
}

fn copy(allowed: &AllowedFolders, from: &Path, tree: &Tree, to: &Path) -> io::Result<Vec<String>> {
    let mut notes = Vec::new();
    for (relative, found) in walk(allowed, from)?.into_iter().filter(|(it, _)| !is_temporary(it)) {
        let (from, to) = (join(from, &relative), join(to, &relative));
        match found {
            Found::Folder => drop(tree.folder(&to)?),
            Found::Skipped(why) => notes.push(format!("`{}` is left out: {why}", from.display())),
            Found::File => {
                let entry = allowed.find(&from).map_err(at(&from))?;
                let mut file = tree.create(&to, entry.is_executable()).map_err(at(&to))?;
                entry.copy_to(&mut file).map_err(at(&from))?;
            }
        }
    }
    Ok(notes)
}

/// Whether `path` is a temporary file of another task that is storing its outputs in an input's
/// folder. That task will soon remove the file.
fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix(OWN_PREFIX));
    name.is_some_and(|name| {
        [".record", ".upload", ".old", ".new"].iter().any(|it| name.ends_with(it))
    })
}

/// Downloads every object below `prefix`, and returns how many there were.
async fn download_folder(
    storage: &Storage<'_>,
    bucket: &Bucket,
    prefix: &Key,
    tree: &Tree,
    to: &Path,
) -> io::Result<usize> {
    let objects = storage.list(bucket, prefix).await?;
    tree.folder(to)?;
    let below =
        objects.iter().filter(|(below, _)| !below.as_os_str().is_empty() && !is_temporary(below));
    let downloads = stream::iter(below).map(|(below, size)| async move {
        let (path, key) = (to.join(below), format!("{prefix}/{}", below.display()));
        let key = Key::parse(key).map_err(io::Error::other)?;
        match storage.download(bucket, &key, || tree.create(&path, true)).await? {
            Fetched::File => Ok(()),
            // A folder's marker may end in a slash, which the listing drops.
            _ if *size == 0 => tree.folder(&path).map(drop),
            _ => Err(io::Error::other(format!("`{key}` has gone"))),
        }
    });
    downloads.buffer_unordered(DOWNLOADS_AT_ONCE).try_collect::<()>().await?;
    Ok(objects.len())
}
