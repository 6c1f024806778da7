//! Paths as tasks write them, and the wildcards in them.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};

/// The most components in a path, and the greatest depth to which a folder is staged.
pub(super) const MAX_DEPTH: usize = 100;
pub(super) const MAX_PATH_BYTES: usize = 3072;
const MAX_NAME_BYTES: usize = 255;

const CLASSES: [(&str, &str); 12] = [
    ("[:alnum:]", "0-9A-Za-z"),
    ("[:alpha:]", "A-Za-z"),
    ("[:blank:]", " \t"),
    ("[:cntrl:]", "\x01-\x1f\x7f"),
    ("[:digit:]", "0-9"),
    // The `a` comes first, because a leading `!` would negate the class.
    ("[:graph:]", "a!-~"),
    ("[:lower:]", "a-z"),
    ("[:print:]", " -~"),
    ("[:punct:]", ":-@!-/[-`{-~"),
    ("[:space:]", " \t-\r"),
    ("[:upper:]", "A-Z"),
    ("[:xdigit:]", "0-9A-Fa-f"),
];

/// An absolute path, without `.` or doubled and trailing slashes.
pub(super) fn absolute(text: &str) -> Result<PathBuf, String> {
    if !text.starts_with('/') {
        return Err("it is a relative path; start it with `/`".to_owned());
    }
    if text.contains('\0') {
        return Err("it has a NUL character in it; remove that".to_owned());
    }
    refuse_parent_steps(text)?;
    let path: PathBuf = Path::new(text).components().collect();
    let has_long_name = path.iter().any(|name| name.len() > MAX_NAME_BYTES);
    let names = path.iter().skip(1).count();
    if text.len() > MAX_PATH_BYTES || has_long_name || names > MAX_DEPTH {
        return Err(format!(
            "it is over the limit of {MAX_PATH_BYTES} bytes, {MAX_DEPTH} names or \
             {MAX_NAME_BYTES} bytes a name; shorten it"
        ));
    }
    Ok(path)
}

pub(super) fn refuse_parent_steps(text: &str) -> Result<(), String> {
    match text.split('/').any(|name| name == "..") {
        true => Err("it has `..` in it; write the path in full".to_owned()),
        false => Ok(()),
    }
}

/// A path in the task's container.
pub(super) fn in_container(text: &str) -> Result<PathBuf, String> {
    let path = absolute(text)?;
    if path.parent().is_none() {
        return Err("it is the container's root; name something below it".to_owned());
    }
    match ["/proc", "/sys", "/dev"].into_iter().find(|reserved| path.starts_with(reserved)) {
        Some(folder) => Err(format!("{folder} belongs to the kernel; use another folder")),
        None => Ok(path),
    }
}

/// An output's path with wildcards.
#[derive(Debug)]
pub(super) struct Pattern {
    /// The folder above the first wildcard.
    pub base: PathBuf,
    pub parts: Vec<Part>,
}

/// A pattern for one component of a path.
#[derive(Debug)]
pub(super) struct Part {
    glob: GlobMatcher,
    is_dotted: bool,
}

impl Pattern {
    pub(super) fn parse(path: &Path) -> Result<Self, String> {
        let names: Vec<_> = path.iter().map(OsStr::to_string_lossy).collect();
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '\\'])).count();
        let part = |name: &str| Ok(Part { glob: glob(name)?, is_dotted: name.starts_with('.') });
        let parts = names[plain..].iter().map(|name| part(name)).collect::<Result<_, String>>()?;
        Ok(Self { base: path.iter().take(plain).collect(), parts })
    }
}

impl Part {
    /// As in a shell, only a dot matches a leading dot.
    pub(super) fn matches(&self, name: &OsStr) -> bool {
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        (self.is_dotted || !is_hidden) && self.glob.is_match(name)
    }
}

fn glob(name: &str) -> Result<GlobMatcher, String> {
    let text = escape_braces(name);
    let mut text = CLASSES.iter().fold(text, |text, (class, range)| text.replace(class, range));
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    let mut builder = GlobBuilder::new(&text);
    let glob = builder.allow_unclosed_class(true).build();
    let glob = glob.map_err(|error| format!("its wildcards are malformed: {}", error.kind()))?;
    Ok(glob.compile_matcher())
}

fn escape_braces(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if matches!(character, '{' | '}') && !escaped.ends_with('\\') {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_class_of_posix_is_known_and_braces_are_plain() {
        for (pattern, matched, unmatched) in [
            ("[[:graph:]]", "!", " "),
            ("[[:print:]]", " ", "\t"),
            ("[[:cntrl:]]", "\t", "c"),
            ("[![:digit:]]", "a", "1"),
            ("{a,b}[[:punct:]]", "{a,b}_", "a_"),
        ] {
            let glob = glob(pattern).unwrap();
            assert!(glob.is_match(matched) && !glob.is_match(unmatched), "{pattern}");
        }
    }
}
