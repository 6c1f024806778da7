//! Reading and checking the settings of nodes, and the files that they name.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use reqwest::Certificate;
use toml::Value;
use url::Url;

use super::{
    ConfigError, NodeSettings,
    draft::Draft,
    source,
    value::{Outcome, entries, text},
};
use crate::{
    rest::is_loopback,
    units::{Arch, Bytes},
};

/// Far more than fits in a boot script, whose own check says by how much.
const LARGEST_FILE: Bytes = Bytes::mib(1);

pub(crate) fn server_url(value: &Value) -> Outcome<Url> {
    let text = text(value)?;
    let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("it is not an address such as https://snugfit.example.org:8000")?;
    if url.authority().contains('@') || url.query().is_some() || url.fragment().is_some() {
        return Err("give only a host, a port and a path: nodes bring their own tokens".into());
    }
    if url.scheme() == "http" && !is_loopback(&url) {
        return Err("nodes run as root what they fetch from there, so it must be https://".into());
    }
    Ok(url)
}

pub(super) fn binaries(value: &Value) -> Outcome<BTreeMap<Arch, PathBuf>> {
    let pair = |entry: String| {
        let (arch, file) = entry
            .split_once('=')
            .ok_or_else(|| format!("`{entry}` names no architecture; write arm64={entry}"))?;
        Ok((arch.trim().parse().map_err(|error| format!("{error}"))?, file.trim().into()))
    };
    entries(value)?.into_iter().map(pair).collect()
}

impl Draft {
    /// Reads the files that the settings name.
    pub(super) fn load_node(&self) -> Result<NodeSettings, ConfigError> {
        let NodeSettings { server_url, setup_script, join_script, binaries, .. } = &self.node;
        let script = |key, value: &Option<String>| value.as_ref().map(|it| self.script(key, it));
        let placed = |(&arch, file): (_, &PathBuf)| (arch, self.locate("node.binaries", file));
        Ok(NodeSettings {
            server_url: server_url.clone(),
            authority: self.ca_file.as_ref().map(|file| self.authority(file)).transpose()?,
            setup_script: script("node.setup_script", setup_script).transpose()?,
            join_script: script("engine.join_script", join_script).transpose()?,
            orphan_limit: self.node.orphan_limit,
            binaries: binaries.iter().map(placed).collect(),
        })
    }

    /// An absolute path is taken as a command, which runs a program in the node's image.
    fn script(&self, key: &str, value: &str) -> Result<String, ConfigError> {
        let is_file = value.ends_with(".sh")
            && !value.starts_with(['/', '$', '~'])
            && !value.contains(char::is_whitespace);
        let script = if is_file { self.read_text(key, value)? } else { value.to_owned() };
        if script.contains('\0') {
            return Err(self.refuse(key, "it holds a NUL character; save it as UTF-8 text"));
        }
        let script = script.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
        // A script that names no interpreter ends at its first failure.
        let interpreter = if script.starts_with("#!") { "" } else { "#!/bin/bash -e\n" };
        Ok(format!("{interpreter}{script}\n"))
    }

    /// Keeps only the certificates, since a key in the same file must not reach a node.
    fn authority(&self, file: &str) -> Result<String, ConfigError> {
        const KEY: &str = "server.ca_file";
        const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
        const END: &str = "-----END CERTIFICATE-----";
        let text = self.read_text(KEY, file)?.replace("\r\n", "\n");
        let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
        let pem: String = bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect();
        match Certificate::from_pem_bundle(pem.as_bytes()) {
            Ok(found) if !found.is_empty() => Ok(pem),
            _ => Err(self.refuse(KEY, format!("`{file}` holds no certificate; give a PEM file"))),
        }
    }

    fn read_text(&self, key: &str, name: &str) -> Result<String, ConfigError> {
        let path = self.locate(key, Path::new(name));
        let bytes = source::read_up_to(&path, LARGEST_FILE);
        let text = bytes.and_then(|bytes| std::io::read_to_string(bytes.as_slice()));
        text.map_err(|error| self.refuse(key, format!("cannot read `{}`: {error}", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::{Purpose, assemble};

    fn read(settings: &str, files: &[(&str, &str)]) -> Result<NodeSettings, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files.iter().chain(&[("snugfit.toml", settings)]) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let settings =
            assemble(Purpose::Estimate, Some(&folder.path().join("snugfit.toml")), vec![]);
        settings.map(|it| it.node).map_err(|error| error.to_string())
    }

    #[test]
    fn a_script_is_text_or_a_file_beside_the_settings_however_that_was_saved() {
        let settings = "node.setup_script = '/opt/mount.sh'\nengine.join_script = 'join.sh'";
        let node = read(settings, &[("join.sh", "\u{feff}#!/bin/sh\r\njoin\r\n")]).unwrap();
        assert_eq!(node.setup_script.unwrap(), "#!/bin/bash -e\n/opt/mount.sh\n");
        assert_eq!(node.join_script.unwrap(), "#!/bin/sh\njoin\n");
        assert!(read(settings, &[]).unwrap_err().contains("engine.join_script: cannot read"));
    }

    #[test]
    fn only_the_certificates_of_the_authoritys_file_are_kept() {
        let block = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
        let read = |text: &str| read("server.ca_file = 'ca.pem'", &[("ca.pem", text)]);
        let both = block("PRIVATE KEY") + &block("CERTIFICATE") + &block("PRIVATE KEY");
        assert_eq!(read(&both).unwrap().authority, Some(block("CERTIFICATE")));
        assert!(read(&block("PRIVATE KEY")).unwrap_err().contains("holds no certificate"));
    }

    #[test]
    fn nodes_are_sent_only_to_an_address_that_is_safe_to_run_a_program_from() {
        for (url, fault) in [
            ("http://10.0.0.5:8000", "must be https://"),
            ("10.0.0.5:8000", "not an address such as"),
            ("https://me:secret@server.test", "only a host, a port and a path"),
        ] {
            let message = server_url(&url.into()).unwrap_err();
            assert!(message.contains(fault) && !message.contains("secret"), "{message}");
        }
        assert!(server_url(&"http://127.0.0.1:8000".into()).is_ok());
    }
}
