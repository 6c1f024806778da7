//! An autoscaler for scientific workflows: the cheapest nodes on which tasks really fit.
//!
//! The library offers the planner: describe [`task`]s, pick a [`catalog`], and ask for a [`plan`].
//!
//! ```
//! use snugfit::{
//!     catalog::{Catalog, Provider},
//!     plan::{Policy, plan},
//!     task::{Request, Task},
//!     units::{Bytes, Millicores},
//! };
//!
//! let request = Request::new(Millicores::cpus(16), Bytes::gib(49), Bytes::gib(389));
//! let tasks = [Task::new("align", 8, request)];
//! let plan = plan(&Catalog::built_in(Provider::Aws), &Policy::default(), &tasks)?;
//! assert!(plan.unfit.is_empty());
//! println!("{} an hour", plan.hourly_cost());
//! # Ok::<(), snugfit::plan::PolicyError>(())
//! ```

// Shared code has parts that only the clouds or the Kubernetes engine call.
#![cfg_attr(not(all(feature = "clouds", feature = "kubernetes")), allow(unused))]

pub mod catalog;
pub mod plan;
pub mod task;
pub mod units;

mod advise;
mod agent;
mod cli;
mod client;
mod cloud;
mod config;
mod control;
mod engine;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gateway;
mod growth;
mod host;
mod model;
mod protocol;
mod report;
mod rest;
mod runner;
mod server;
mod service;
mod sheet;
mod sim;
mod store;
mod tes;
mod workload;

pub use cli::main;
/// For the binary only, so that a program that uses the library keeps its own allocator.
#[doc(hidden)]
pub use host::memory::Allocator;
