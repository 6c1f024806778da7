//! What passes through the setup bucket. dist/server/first-boot.sh is the other side.

use sha2::{Digest, Sha256};

use super::Program;

const UNIT: &str = include_str!("../../../dist/systemd/snugfit.service");

/// The files that a server's machine installs, each with its hash.
pub(crate) struct Release {
    files: [File; 3],
}

struct File {
    name: &'static str,
    bytes: Vec<u8>,
    /// Its line in the manifest, as `sha256sum` prints it.
    line: String,
}

impl Release {
    pub(crate) const MANIFEST_KEY: &str = "release/SHA256SUMS";
    pub(crate) const SETTINGS_KEY: &str = "release/snugfit.toml";

    pub(crate) fn new(program: Program, settings: String) -> Self {
        let files = [
            ("snugfit", program.bytes),
            ("snugfit.service", UNIT.into()),
            ("snugfit.toml", settings.into()),
        ];
        let file = |(name, bytes): (_, Vec<u8>)| File {
            line: format!("{}  {name}\n", sha256(&bytes)),
            name,
            bytes,
        };
        Self { files: files.map(file) }
    }

    pub(crate) fn manifest(&self) -> String {
        self.files.iter().map(|file| file.line.as_str()).collect()
    }

    /// The key and content of each file that the `earlier` manifest does not list.
    pub(crate) fn changed_since(&self, earlier: &str) -> impl Iterator<Item = (String, &[u8])> {
        let changed = self.files.iter().filter(move |file| !earlier.contains(&file.line));
        changed.map(|file| (format!("release/{}", file.name), file.bytes.as_slice()))
    }

    /// Reads a machine's status. There is none if it is about another release.
    pub(crate) fn status_in(&self, text: &str) -> Option<ServerStatus> {
        let (first, log) = text.split_once('\n').unwrap_or((text, ""));
        let (state, release) = first.split_once(' ')?;
        (release == sha256(self.manifest().as_bytes())).then(|| match state {
            "running" => ServerStatus::Running,
            _ => ServerStatus::Failed { log: log.trim_end().to_owned() },
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ServerStatus {
    Running,
    Failed { log: String },
}

impl ServerStatus {
    pub(crate) const KEY: &str = "server/status";
    /// The machine writes these two before it says that it runs.
    pub(crate) const TOKEN_KEY: &str = "server/token";
    pub(crate) const AUTHORITY_KEY: &str = "server/ca.pem";
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
