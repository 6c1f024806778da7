//! The commands that are clients of a server.

mod disk;
mod fleet;
mod history;
mod options;
mod preferences;
mod tasks;

pub(super) use options::ClientOptions;

use std::process::ExitCode;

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
    History(history::Args),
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
        Command::History(args) => history::main(args),
        Command::Pause(args) => fleet::pause(&args),
        Command::Resume(args) => fleet::resume(&args),
    }?;
    Ok(ExitCode::SUCCESS)
}
