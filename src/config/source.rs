//! Where values come from: a TOML file, `--set`, or an option.

use std::{
    fs::File,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use super::ConfigError;
use crate::units::Bytes;

pub(super) const MAX_CATALOG_FILE: Bytes = Bytes::mib(64);
const MAX_CONFIG_FILE: Bytes = Bytes::mib(1);

/// A later kind of source overrides an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    File(PathBuf),
    Set,
    /// An option, by its long name.
    Option(&'static str),
    /// Changed while a server ran.
    Preference,
}

impl Source {
    /// A path in a settings file is relative to that file.
    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        match self {
            Self::File(config) => config.with_file_name("").join(path),
            _ => path.to_owned(),
        }
    }

    /// How messages point to `key`, as the user wrote it.
    pub(super) fn place(&self, key: &str) -> String {
        match self {
            Self::File(path) => format!("{}: {key}", path.display()),
            Self::Set => format!("--set {key}"),
            Self::Option(name) => format!("--{name}"),
            Self::Preference => format!("preference {key}"),
        }
    }
}

/// One value for one dotted key.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub key: String,
    pub value: Value,
    pub source: Source,
}

impl Assignment {
    /// Reads the argument of `--set`. A value needs no quotes, but may be written as in TOML.
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let (key, value) = text.split_once('=').ok_or_else(|| {
            let cure = "write KEY=VALUE, like task.default.memory=4GiB";
            ConfigError(format!("--set {text}: there is no value; {cure}"))
        })?;
        let value = value.trim();
        let as_toml = value.starts_with(['[', '{', '"', '\'']).then(|| value.parse().ok());
        let value = as_toml.flatten().unwrap_or_else(|| value.into());
        Ok(Self { key: key.trim().to_owned(), value, source: Source::Set })
    }
}

pub(super) fn read_file(
    path: &Path,
    is_setting: fn(&str) -> bool,
) -> Result<Vec<Assignment>, ConfigError> {
    let refuse = |fault: String| ConfigError(format!("{}: {fault}", path.display()));
    let bytes = read_up_to(path, MAX_CONFIG_FILE)
        .map_err(|error| refuse(format!("cannot read the settings: {error}")))?;
    let text = String::from_utf8(bytes).map_err(|_| refuse("save the file as UTF-8".into()))?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&&byte| byte == b'\n').count();
        let hint = "in TOML, sizes, durations and names need quotes: memory = \"8GiB\"";
        refuse(format!("line {line}: {}\n  {hint}", error.message()))
    })?;
    let mut assignments = Vec::new();
    flatten("", table, &Source::File(path.to_owned()), is_setting, &mut assignments);
    Ok(assignments)
}

/// Descends through tables until a key is a setting's, or holds a plain value.
fn flatten(
    prefix: &str,
    table: Table,
    source: &Source,
    is_setting: fn(&str) -> bool,
    assignments: &mut Vec<Assignment>,
) {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        match value {
            Value::Table(inner) if !is_setting(&key) => {
                flatten(&format!("{key}."), inner, source, is_setting, assignments);
            }
            value => assignments.push(Assignment { key, value, source: source.clone() }),
        }
    }
}

pub(super) fn read_up_to(path: &Path, limit: Bytes) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit.get() + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit.get() {
        return Err(io::Error::other(format!("it is larger than the limit of {limit}")));
    }
    Ok(bytes)
}
