//! A TES document, checked and turned into what the runner will do. Nothing here touches a file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    files::check_allowed,
    location::{Location, Place},
    nextflow,
    nextflow::Selection,
    paths,
    paths::Pattern,
    redact,
};
use crate::{protocol::RunnerSettings, tes, tes::FileType, units::excerpt};

/// Linux refuses to start a program with a longer argument or environment variable.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const MAX_IMAGE_BYTES: usize = 1024;
const MAX_IN_PLACE: usize = 16;
pub(super) const FILE_TO_FOLDER: &str = "a file's URL cannot end in `/`; add the file's name";

pub(super) struct Plan<'a> {
    pub inputs: Vec<Input<'a>>,
    pub volumes: Vec<PathBuf>,
    pub steps: Vec<Step<'a>>,
    pub outputs: Vec<Output>,
    /// Whether the client declares optional outputs like any other, and checks for them itself.
    pub has_optional_outputs: bool,
    /// The output from which the client's engine learns that the task is done.
    pub status_file: Option<PathBuf>,
    /// Whether Nextflow's globs also match inputs that the task has not changed.
    pub includes_inputs: bool,
}

pub(super) struct Input<'a> {
    /// The input's position in the TES document.
    pub index: usize,
    pub path: PathBuf,
    pub source: Source<'a>,
    pub file_type: Option<FileType>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Source<'a> {
    Content(&'a str),
    Stored(Box<Location>),
}

pub(super) struct Output {
    pub path: PathBuf,
    pub file_type: Option<FileType>,
    pub to: Location,
    /// If set, `path` is a pattern, and each match is stored below `to`.
    pub wildcards: Option<Wildcards>,
    /// The folder that is created for this output before the task starts.
    pub folder: PathBuf,
    /// False for a file that the client needs but does not list as an output.
    pub is_declared: bool,
}

pub(super) enum Wildcards {
    /// TES wildcards. `prefix` is removed from the path of each match.
    Posix { pattern: Pattern, prefix: String },
    /// A Nextflow glob, matched relative to the output's `folder`.
    Nextflow(Selection),
}

/// One executor.
pub(super) struct Step<'a> {
    pub image: &'a str,
    pub command: &'a [String],
    pub env: BTreeMap<&'a str, &'a str>,
    pub workdir: Option<PathBuf>,
    pub stdin: Option<PathBuf>,
    pub stdout: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
    pub ignores_error: bool,
}

/// The workflow engines whose outputs depart from TES. Each is recognised by those outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Client {
    Cromwell,
    Nextflow,
    Other,
}

impl Client {
    pub(super) fn of(outputs: &[tes::Output]) -> Self {
        let has = |name: &str| outputs.iter().any(|output| output.path.ends_with(name));
        let is_script = |output: &tes::Output| output.name.as_deref() == Some("commandScript");
        if nextflow::work_folder(outputs).is_some() {
            Self::Nextflow
        } else if has("/rc") && outputs.iter().any(is_script) {
            Self::Cromwell
        } else {
            Self::Other
        }
    }

    /// The output in which the engine's script leaves its command's status.
    pub(super) fn status_file(self, outputs: &[tes::Output]) -> Option<&Path> {
        let name = match self {
            Self::Cromwell => "rc",
            Self::Nextflow => nextflow::STATUS_FILE,
            Self::Other => return None,
        };
        let paths = outputs.iter().map(|output| Path::new(&output.path));
        // A file of the user's can have the same name, in a folder below.
        paths.filter(|path| path.ends_with(name)).min_by_key(|path| path.components().count())
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        document: &'a tes::Document,
        settings: &RunnerSettings,
    ) -> Result<Self, String> {
        if document.executors.is_empty() {
            return Err("executors: there are none; give at least one".to_owned());
        }
        let outputs = document.outputs.as_deref().unwrap_or_default();
        let client = Client::of(outputs);
        let inputs = document.inputs.as_deref().unwrap_or_default();
        let volumes = document.volumes.as_deref().unwrap_or_default();
        Ok(Self {
            inputs: deduplicate(each("inputs", inputs, |index, one| input(index, one, settings))?)?,
            volumes: each("volumes", volumes, |_, path| field("", path, paths::in_container))?,
            steps: each("executors", &document.executors, |_, one| step(one))?,
            outputs: self::outputs(outputs, settings)?,
            has_optional_outputs: client != Client::Other,
            status_file: client.status_file(outputs).map(Path::to_owned),
            includes_inputs: nextflow::includes_inputs(document),
        })
    }

    /// Removes and returns the inputs that are mounted in place, and writable, instead of being
    /// copied.
    ///
    /// Toil gives its job store as a DIRECTORY input at its own path, declares no outputs, and
    /// writes its results into the store. A task with outputs, or more files there, expects a copy.
    pub(super) fn take_in_place(&mut self) -> Vec<PathBuf> {
        if !self.outputs.is_empty() {
            return Vec::new();
        }
        let is_alone = |folder: &PathBuf| {
            let overlaps = |path: &&Path| path.starts_with(folder) || folder.starts_with(path);
            let mut workdirs = self.steps.iter().filter_map(|step| step.workdir.as_ref());
            self.files().filter(overlaps).count() == 1
                && !self.volumes.iter().any(|volume| volume.starts_with(folder))
                && !workdirs.any(|workdir| workdir.starts_with(folder) && workdir != folder)
        };
        let candidates = self.inputs.iter().filter(|input| input.is_folder_at_own_path());
        let candidates = candidates.take(MAX_IN_PLACE).map(|input| input.path.clone());
        let in_place: Vec<_> = candidates.filter(is_alone).collect();
        self.inputs.retain(|input| !in_place.contains(&input.path));
        in_place
    }

    /// The paths of the inputs and of the executors' streams, which the runner itself opens.
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        let streams = self.steps.iter().flat_map(|step| [&step.stdin, &step.stdout, &step.stderr]);
        self.inputs.iter().map(|input| &input.path).chain(streams.flatten()).map(PathBuf::as_path)
    }

    /// The folders that the task expects to find, and to write in.
    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        let workdirs = self.steps.iter().filter_map(|step| step.workdir.as_deref());
        let volumes = self.volumes.iter().map(PathBuf::as_path);
        volumes.chain(workdirs).chain(self.outputs.iter().map(|output| output.folder.as_path()))
    }
}

impl Input<'_> {
    /// Where the input is fetched from. `None` for inline content.
    pub(super) fn place(&self) -> Option<&Place> {
        let Source::Stored(location) = &self.source else { return None };
        Some(&location.place)
    }

    fn is_folder_at_own_path(&self) -> bool {
        self.file_type == Some(FileType::Directory)
            && matches!(self.place(), Some(Place::Local(path)) if *path == self.path)
    }
}

fn each<'a, T, U>(
    list: &str,
    items: &'a [T],
    read: impl Fn(usize, &'a T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    let placed =
        |(index, item)| read(index, item).map_err(|fault| format!("{list}[{index}]{fault}"));
    items.iter().enumerate().map(placed).collect()
}

fn field<T>(
    name: &str,
    text: &str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    read(text).map_err(|fault| {
        let shown: String = redact::url(text).chars().take(300).collect();
        format!("{name} `{}`: {fault}", shown.replace(char::is_control, "?"))
    })
}

/// Protobuf clients send an empty string for what they leave out.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn input<'a>(
    index: usize,
    input: &'a tes::Input,
    settings: &RunnerSettings,
) -> Result<Input<'a>, String> {
    let path = field(".path", &input.path, paths::in_container)?;
    let is_folder = input.file_type == Some(FileType::Directory);
    let stored = |url: &str| match location(url, settings)? {
        Location { place: Place::Web(_), .. } if is_folder => {
            Err("http has no folders; list each file as an input".to_owned())
        }
        location => Ok(Source::Stored(Box::new(location))),
    };
    let source = match (given(&input.content), given(&input.url)) {
        (None, Some(url)) => field(".url", url, stored)?,
        _ if input.content.is_none() => return Err(": give a `url` or `content`".to_owned()),
        _ if is_folder => return Err(": `content` makes a FILE, not a DIRECTORY".to_owned()),
        (content, _) => Source::Content(content.unwrap_or_default()),
    };
    Ok(Input { index, path, source, file_type: input.file_type })
}

/// Drops repeated inputs, since Cromwell lists a file as often as a task names it. Two different
/// inputs at one path are an error, since either could win.
fn deduplicate(inputs: Vec<Input<'_>>) -> Result<Vec<Input<'_>>, String> {
    let (mut positions, mut kept) = (BTreeMap::new(), Vec::<Input<'_>>::new());
    for input in inputs {
        match kept.get(*positions.entry(input.path.clone()).or_insert(kept.len())) {
            None => kept.push(input),
            Some(first) if first.source == input.source => {}
            Some(first) => {
                let (index, path) = (input.index, excerpt(&input.path.to_string_lossy()));
                return Err(format!(
                    "inputs[{index}].path `{path}`: inputs[{}] puts something else there; give \
                     each its own path",
                    first.index
                ));
            }
        }
    }
    Ok(kept)
}

/// Plans the outputs. The declared ones come first, each at its position in the document.
pub(super) fn outputs(
    declared: &[tes::Output],
    settings: &RunnerSettings,
) -> Result<Vec<Output>, String> {
    let (client, work) = (Client::of(declared), nextflow::work_folder(declared));
    let mut outputs = each("outputs", declared, |_, one| {
        let in_work = work.map(|work| nextflow_output(one, work, settings)).transpose()?;
        in_work.flatten().map_or_else(|| output(one, client, settings), Ok)
    })?;
    let status = client.status_file(declared).filter(|_| client == Client::Nextflow);
    let status = declared.iter().find(|one| Some(Path::new(&one.path)) == status);
    let url = status.and_then(|status| nextflow::folder_url(&status.url, nextflow::STATUS_FILE));
    if let Some((work, url)) = work.zip(url) {
        let (folder, top) = (paths::in_container(&work.to_string_lossy())?, Location::parse(url)?);
        for name in nextflow::UNDECLARED.map(Path::new) {
            let (path, to, folder) = (folder.join(name), top.join(name)?, folder.clone());
            let file_type = Some(FileType::File);
            outputs.push(Output {
                path,
                file_type,
                to,
                wildcards: None,
                folder,
                is_declared: false,
            });
        }
    }
    Ok(outputs)
}

/// Plans an output as Nextflow means it. `None` if Nextflow's plugin would not have written it this
/// way, in which case it is read as plain TES.
fn nextflow_output(
    output: &tes::Output,
    work: &Path,
    settings: &RunnerSettings,
) -> Result<Option<Output>, String> {
    let Some(name) = nextflow::name_in(work, &output.path) else { return Ok(None) };
    let url = match given(&output.path_prefix) {
        Some(prefix) => (Path::new(prefix) == work && output.path.contains(['*', '?']))
            .then_some(output.url.as_str()),
        None => nextflow::folder_url(&output.url, &name),
    };
    let Some(url) = url else { return Ok(None) };
    // A script may `mkdir` any folder below this one.
    let folder = field(".path", &work.to_string_lossy(), paths::in_container)?;
    let (selection, file_type) = (Selection::of(&name), output.file_type);
    let path = field(".path", &output.path, |text| match selection {
        // A glob with braces may be longer than a file name can be, so only the total is limited.
        Some(_) if text.len() <= paths::MAX_PATH_BYTES => {
            paths::refuse_parent_steps(text).map(|()| folder.join(&name))
        }
        _ => paths::in_container(text),
    })?;
    let to = field(".url", &output.url, |_| match selection {
        Some(_) => destination(url, settings),
        None => destination(url, settings)?.join(Path::new(&name)),
    })?;
    let wildcards = selection.map(Wildcards::Nextflow);
    Ok(Some(Output { path, file_type, to, wildcards, folder, is_declared: true }))
}

fn destination(url: &str, settings: &RunnerSettings) -> Result<Location, String> {
    match location(url, settings)? {
        Location { place: Place::Web(_), .. } => {
            Err("http is for inputs only; write to a path, S3, GCS or Azure Blob".to_owned())
        }
        location => Ok(location),
    }
}

fn output(
    output: &tes::Output,
    client: Client,
    settings: &RunnerSettings,
) -> Result<Output, String> {
    let path = field(".path", &output.path, paths::in_container)?;
    let to = field(".url", &output.url, |url| destination(url, settings))?;
    let wildcards = match given(&output.path_prefix) {
        Some(prefix) if output.path.contains(['*', '?', '[']) => {
            let pattern = field(".path", &output.path, |_| Pattern::parse(&path))?;
            let prefix = field(".path_prefix", prefix, |prefix| checked_prefix(prefix, &path))?;
            Some((pattern, prefix))
        }
        // Without a prefix, brackets are taken as part of a name.
        None if output.path.contains(['*', '?']) => {
            let cure = "add `path_prefix`, the part to remove from each match";
            return Err(format!(".path `{}` has wildcards; {cure}", excerpt(&output.path)));
        }
        _ => None,
    };
    // A client that calls everything a FILE may still end a folder's path in a slash.
    let is_file = output.file_type == Some(FileType::File) && !output.path.ends_with('/');
    if is_file && wildcards.is_none() && to.ends_in_slash() {
        return field(".url", &output.url, |_| Err(FILE_TO_FOLDER.to_owned()));
    }
    let folder = match (&wildcards, output.file_type) {
        (Some((pattern, _)), _) => pattern.base.clone(),
        // Cromwell's script creates an output folder itself, and complains if it exists.
        (None, Some(FileType::Directory)) if client != Client::Cromwell => path.clone(),
        _ => path.parent().unwrap_or(&path).to_owned(),
    };
    let wildcards = wildcards.map(|(pattern, prefix)| Wildcards::Posix { pattern, prefix });
    Ok(Output { path, file_type: output.file_type, to, wildcards, folder, is_declared: true })
}

fn checked_prefix(prefix: &str, path: &Path) -> Result<String, String> {
    let prefix = paths::absolute(prefix)?.to_string_lossy().into_owned();
    match path.to_string_lossy().starts_with(&prefix) && !prefix.contains(['*', '?']) {
        true => Ok(prefix),
        false => Err("it must be the start of `path`, before any wildcard".to_owned()),
    }
}

fn location(url: &str, settings: &RunnerSettings) -> Result<Location, String> {
    let location = Location::parse(url)?;
    if let Place::Local(path) = &location.place {
        check_allowed(path, &settings.allowed_paths, &settings.hidden_paths)?;
    }
    Ok(location)
}

fn step(executor: &tes::Executor) -> Result<Step<'_>, String> {
    field(".image", &executor.image, check_image)?;
    if executor.command.first().is_none_or(String::is_empty) {
        return Err(".command: it is empty; give the program and its arguments".to_owned());
    }
    each(".command", &executor.command, |_, argument| check_argument(argument, 0))?;
    let env = executor.env.iter().flatten().map(|(name, value)| {
        field(".env", name, check_variable)?;
        check_argument(value, name.len() + 1).map_err(|f| format!(".env.{}{f}", excerpt(name)))?;
        Ok((name.as_str(), value.as_str()))
    });
    let workdir = |text: &str| match paths::absolute(text)? {
        root if root.parent().is_none() => Ok(root),
        _ => paths::in_container(text),
    };
    // A stream with no path is still tailed, so /dev/null is the same as no path.
    let file = |name, path: &Option<String>| match path.as_deref() {
        Some("/dev/null") => Ok(None),
        _ => given(path).map(|path| field(name, path, paths::in_container)).transpose(),
    };
    Ok(Step {
        image: &executor.image,
        command: &executor.command,
        env: env.collect::<Result<_, String>>()?,
        workdir: given(&executor.workdir).map(|p| field(".workdir", p, workdir)).transpose()?,
        stdin: file(".stdin", &executor.stdin)?,
        stdout: file(".stdout", &executor.stdout)?,
        stderr: file(".stderr", &executor.stderr)?,
        ignores_error: executor.ignore_error == Some(true),
    })
}

/// A basic check only. The other rules for a name depend on the runtime, which checks them when it
/// pulls.
fn check_image(image: &str) -> Result<(), String> {
    let is_invalid = image.starts_with('-') || image.contains(char::is_control);
    match image.is_empty() || image.len() > MAX_IMAGE_BYTES || is_invalid {
        true => Err("it is not an image's name, such as ubuntu:24.04".to_owned()),
        false => Ok(()),
    }
}

fn check_argument(text: &str, beside: usize) -> Result<(), String> {
    if text.len() + beside > MAX_ARGUMENT_BYTES {
        return Err(": it is over Linux's limit of 128 KiB; pass it as an input".to_owned());
    }
    if text.contains('\0') {
        Err(": it has a NUL character; remove that".to_owned())
    } else {
        Ok(())
    }
}

fn check_variable(name: &str) -> Result<(), String> {
    match name.is_empty() || name.contains(['=', '\0']) {
        true => Err("a variable's name cannot be empty, or hold `=` or NUL".to_owned()),
        false => Ok(()),
    }
}
