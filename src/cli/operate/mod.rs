//! The commands that are clients of a server.

mod disk;
mod fleet;
mod preferences;
mod tasks;

use std::{
    env, io,
    io::{BufWriter, StdoutLock},
    path::PathBuf,
    process::ExitCode,
};

use serde::Serialize;

use super::output;
use crate::{
    client::{Address, Client, ClientError, SERVER_VARIABLE},
    protocol::{state_folder, state_folder::TOKEN_VARIABLE},
    report::admin::write_json,
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    Tasks(tasks::ListArgs),
    Nodes(fleet::NodesArgs),
    Why(tasks::WhyArgs),
    Logs(tasks::LogsArgs),
    Cancel(tasks::CancelArgs),
    Disk(disk::Args),
    Preferences(preferences::Args),
    Cost(fleet::CostArgs),
    Pause(fleet::PauseArgs),
    Resume(fleet::ResumeArgs),
}

pub(super) fn main(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Tasks(args) => tasks::list(args),
        Command::Nodes(args) => fleet::nodes(&args),
        Command::Why(args) => tasks::why(&args),
        Command::Logs(args) => tasks::logs(&args),
        Command::Cancel(args) => tasks::cancel(args),
        Command::Disk(args) => disk::main(args),
        Command::Preferences(args) => preferences::main(args),
        Command::Cost(args) => fleet::cost(args),
        Command::Pause(args) => fleet::pause(&args),
        Command::Resume(args) => fleet::resume(&args),
    }?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Debug, clap::Args)]
pub(super) struct ClientOptions {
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
    #[arg(long, global = true, env = "SNUGFIT_CA_CERT", hide_env_values = true)]
    #[arg(value_name = "FILE", help_heading = "Server")]
    ca_cert: Option<PathBuf>,
}

impl ClientOptions {
    /// A variable that is set to nothing names none.
    pub(super) fn named_server(&self) -> Option<&str> {
        self.server.as_deref().filter(|server| !server.is_empty())
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.state_dir.clone().or_else(state_folder::default_path)
    }

    pub(super) fn connect(&self) -> Result<Client, ClientError> {
        let (token, folder) = (env::var(TOKEN_VARIABLE).ok(), self.folder());
        let address = Address::find(self.named_server(), token, folder.as_deref())?;
        Client::new(address, self.ca_cert.as_deref())
    }

    /// Prints `document`, or for people what `write` makes of it, folded to the terminal.
    pub(super) fn show(
        &self,
        document: &impl Serialize,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.show_verbatim(document, |out| output::width().write_folded(out, write))
    }

    /// For text whose lines must stay as they are.
    fn show_verbatim(
        &self,
        document: &impl Serialize,
        write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        output::print(|out| if self.json { write_json(out, document) } else { write(out) })
    }
}
