//! The command line: parse arguments, call one thing, print.

mod advise;
mod agent;
mod batch_task;
mod catalog;
#[cfg(feature = "test-hooks")]
mod cloud;
mod cluster_task;
mod compare;
mod doctor;
mod down;
mod fleet;
mod hints;
mod images;
mod installation;
mod keep;
mod logging;
mod manual;
mod memory;
mod model;
mod operate;
mod orphan;
mod output;
mod plan;
mod question;
mod run;
mod runner;
mod runtime;
mod serve;
mod signals;
mod simulate;
mod slurm_node;
mod slurm_task;
mod status;
mod task_files;
mod thin_volume;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::status::{BAD_INPUT, TASK_FAILED};

/// Gives workflow tasks the cheapest nodes on which they really fit.
#[derive(Debug, Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  snugfit plan tasks.csv --catalog gcp     The cheapest nodes, and their price
  snugfit simulate trace.txt --html r.html What a past run would have cost
  snugfit compare trace.txt                Its bill on each cloud
  snugfit advise trace.txt                 What its tasks should ask for
  snugfit run --disk 10GiB -- ./job.sh     One command, with scratch that grows
  snugfit catalog --node-types 'm7*'       Sizes and prices
  snugfit serve --allow-path \"$PWD\"        A TES server for workflow engines
  snugfit up --region R --allow-from CIDR  That server in an AWS account

Exit status: 0 success; 1 a task failed or can never fit; 2 bad input or usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Plan(plan::Args),
    Run(run::Args),
    Simulate(simulate::Args),
    Compare(compare::Args),
    Advise(advise::Args),
    Catalog(catalog::Args),
    Serve(serve::Args),
    #[command(flatten)]
    Operate(operate::Command),
    Down(down::Args),
    Up(installation::up::Args),
    Connect(installation::connect::Args),
    Destroy(installation::destroy::Args),
    #[cfg(feature = "test-hooks")]
    Cloud(cloud::Args),
    #[command(name = crate::host::keeper::SUBCOMMAND)]
    Keep(keep::Args),
    #[command(name = crate::protocol::Job::SUBCOMMAND)]
    Runner(runner::Args),
    #[command(name = crate::protocol::slurm::SUBCOMMAND)]
    SlurmTask(slurm_task::Args),
    SlurmNode(slurm_node::Args),
    Orphan(orphan::Args),
    Images(images::Args),
    #[command(name = crate::host::thin::helper::SUBCOMMAND)]
    ThinVolume(thin_volume::Args),
    #[command(name = crate::engine::azure_batch::SUBCOMMAND)]
    BatchTask(batch_task::Args),
    #[command(name = crate::engine::slurm::SUBCOMMAND)]
    ClusterTask(cluster_task::Args),
    Agent(agent::Args),
    Doctor(doctor::Args),
    Completions(manual::CompletionArgs),
    Man(manual::ManArgs),
}

/// Runs the `snugfit` command with this process's arguments.
pub fn main() -> ExitCode {
    crate::host::names::use_built_in_resolvers();
    let outcome = match Cli::parse().command {
        Command::Plan(args) => plan::main(args),
        Command::Run(args) => run::main(args),
        Command::Simulate(args) => simulate::main(args),
        Command::Compare(args) => compare::main(args),
        Command::Advise(args) => advise::main(&args),
        Command::Operate(command) => operate::main(command),
        Command::Down(args) => down::main(args),
        Command::Up(args) => installation::up::main(args),
        Command::Connect(args) => installation::connect::main(&args),
        Command::Destroy(args) => installation::destroy::main(&args),
        #[cfg(feature = "test-hooks")]
        Command::Cloud(args) => cloud::main(args),
        Command::Keep(args) => Ok(keep::main(args)),
        Command::Runner(args) => Ok(runner::main(&args)),
        Command::Catalog(args) => catalog::main(args),
        Command::Serve(args) => serve::main(args),
        Command::SlurmTask(args) => slurm_task::main(&args),
        Command::SlurmNode(args) => slurm_node::main(args),
        Command::Orphan(args) => orphan::main(args),
        Command::ThinVolume(args) => thin_volume::main(&args),
        Command::Images(args) => images::main(args),
        Command::BatchTask(args) => batch_task::main(&args),
        Command::ClusterTask(args) => cluster_task::main(&args),
        Command::Agent(args) => agent::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Completions(args) => manual::completions(&args, &Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::from(BAD_INPUT)
    })
}
