//! An autoscaler for scientific workflows: the cheapest nodes on which tasks really fit.
//!
//! The library offers the planner: describe [`task`]s, pick a [`catalog`], and ask for a [`plan`].

pub mod catalog;
pub mod plan;
pub mod task;
pub mod units;

mod cli;

mod sim;

mod config;

mod report;

mod agent;

mod workload;

mod protocol;

mod cloud;

mod control;

mod driver;

mod engine;

mod growth;

mod host;

mod sheet;

mod ids;

pub use cli::main;
