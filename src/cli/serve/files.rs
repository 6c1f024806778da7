//! The token and the URL, which a server leaves in its state folder for commands on its machine.

use std::{
    env, fs, io,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::{
    host::{at, write_private},
    protocol::{state_folder, state_folder::TOKEN_VARIABLE},
};

pub(in crate::cli) struct Token {
    pub secret: String,
    /// Where a user finds the token.
    pub place: String,
}

impl Token {
    pub(in crate::cli) fn from_environment() -> anyhow::Result<Option<Self>> {
        let given = env::var_os(TOKEN_VARIABLE).filter(|text| !text.is_empty());
        given.map(|text| Self::new(&text.to_string_lossy(), TOKEN_VARIABLE.to_owned())).transpose()
    }

    /// Reads the token, or makes it at the first start. The caller holds the folder's lock.
    pub(in crate::cli) fn kept_in(folder: &Path) -> anyhow::Result<Self> {
        let file = state_folder::token_file(folder);
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut random = [0_u8; 32];
                getrandom::fill(&mut random)
                    .map_err(anyhow::Error::msg)
                    .context("cannot make a token")?;
                let text: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
                write_line(&file, &text)?;
                text
            }
            read => read.map_err(at(&file))?,
        };
        Self::new(&text, file.display().to_string())
    }

    fn new(text: &str, place: String) -> anyhow::Result<Self> {
        let secret = text.trim().to_owned();
        ensure!(
            !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "{place}: a token is one word of printable ASCII; correct it, or remove it to have one \
             made"
        );
        Ok(Self { secret, place })
    }
}

/// The file is removed when this is dropped.
pub(in crate::cli) struct UrlFile(PathBuf);

impl UrlFile {
    pub(in crate::cli) fn of(folder: &Path) -> Self {
        Self(state_folder::url_file(folder))
    }

    pub(in crate::cli) fn write(&self, url: &str) -> io::Result<()> {
        write_line(&self.0, url)
    }
}

impl Drop for UrlFile {
    fn drop(&mut self) {
        // A file that is left is harmless, as it is after a crash.
        let _ = fs::remove_file(&self.0);
    }
}

fn write_line(file: &Path, line: &str) -> io::Result<()> {
    write_private(file, format!("{line}\n").as_bytes())
}
