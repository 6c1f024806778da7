//! The options by which a command finds its server and prints the answer.

use std::{
    env, io,
    io::{BufWriter, StdoutLock},
    path::PathBuf,
};

use serde::Serialize;

use crate::{
    cli::output,
    client::{Address, Client, ClientError, Connection, SERVER_VARIABLE},
    protocol::{state_folder, state_folder::TOKEN_VARIABLE},
    report::admin::write_json,
};

const AUTHORITY_VARIABLE: &str = "SNUGFIT_CA_CERT";

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct ClientOptions {
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,

    /// The server's URL; its token is SNUGFIT_TOKEN [default: the one running in the state folder]
    #[arg(long, global = true, env = SERVER_VARIABLE, hide_env_values = true)]
    #[arg(value_name = "URL", help_heading = "Server")]
    server: Option<String>,

    /// The state folder of a server on this machine [default: ~/.local/state/snugfit]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Server")]
    pub state_dir: Option<PathBuf>,

    /// Trust the authorities in this PEM file, for a server with a private certificate
    #[arg(long, global = true, env = AUTHORITY_VARIABLE, hide_env_values = true)]
    #[arg(value_name = "FILE", help_heading = "Server")]
    ca_cert: Option<PathBuf>,
}

impl ClientOptions {
    /// For a command that has no options for a server.
    pub(in crate::cli) fn of_environment(state_dir: PathBuf) -> Self {
        let (server, ca_cert) = (env::var(SERVER_VARIABLE).ok(), env::var_os(AUTHORITY_VARIABLE));
        Self { json: false, server, state_dir: Some(state_dir), ca_cert: ca_cert.map(Into::into) }
    }

    /// An empty value, as from an empty environment variable, names no server.
    pub(in crate::cli) fn named_server(&self) -> Option<&str> {
        self.server.as_deref().filter(|server| !server.is_empty())
    }

    pub(in crate::cli) fn folder(&self) -> Option<PathBuf> {
        self.state_dir.clone().or_else(state_folder::default_path).map(Connection::or_state_folder)
    }

    pub(in crate::cli) fn connect(&self) -> Result<Client, ClientError> {
        let (token, folder) = (env::var(TOKEN_VARIABLE).ok(), self.folder());
        let address = Address::find(self.named_server(), token, folder.as_deref())?;
        Client::new(address, self.ca_cert.as_deref())
    }

    /// Prints `document`, or for people what `write` makes of it, folded to the terminal.
    pub(in crate::cli) fn show(
        &self,
        document: &impl Serialize,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.show_verbatim(document, |out| output::width().write_folded(out, write))
    }

    /// For text whose lines must stay as they are.
    pub(super) fn show_verbatim(
        &self,
        document: &impl Serialize,
        write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        output::print(|out| if self.json { write_json(out, document) } else { write(out) })
    }
}
