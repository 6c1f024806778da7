//! The settings that go into the boot scripts of nodes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use url::Url;

use crate::units::Arch;

const OWN_PROGRAM: &str = "/proc/self/exe";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeSettings {
    /// `server.url`.
    pub server_url: Option<Url>,
    /// The certificates in `server.ca_file`, as PEM.
    pub authority: Option<String>,
    /// `node.setup_script`.
    pub setup_script: Option<String>,
    /// `engine.join_script`.
    pub join_script: Option<String>,
    /// `node.binaries`.
    pub binaries: BTreeMap<Arch, PathBuf>,
    /// `node.orphan_limit`.
    pub orphan_limit: Option<Duration>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        let (server_url, authority, setup_script, join_script, binaries) = Default::default();
        let orphan_limit = Some(Duration::from_mins(15));
        Self { server_url, authority, setup_script, join_script, binaries, orphan_limit }
    }
}

impl NodeSettings {
    /// The name or address in `server.url`, with no brackets.
    pub(crate) fn server_host(&self) -> Option<&str> {
        Some(self.server_url.as_ref()?.host_str()?.trim_matches(['[', ']']))
    }

    /// The snugfit that nodes of this architecture download, if there is one.
    pub(crate) fn binary(&self, arch: Arch) -> Option<&Path> {
        let is_own = std::env::consts::ARCH.parse().is_ok_and(|own: Arch| own == arch);
        self.binaries.get(&arch).map(PathBuf::as_path).or(is_own.then_some(Path::new(OWN_PROGRAM)))
    }
}
