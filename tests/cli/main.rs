//! Tests of the `snugfit` binary that need no root.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod advise;
mod agent;
mod catalog;
mod compare;
mod docs;
mod doctor;
mod fleet;
mod hooks;
mod inputs;
mod installation;
mod manual;
mod memory;
mod plan;
mod prices;
mod right_sizing;
mod run;
mod settings;
mod simulate;
mod sizing;
mod terminal;
mod work_price;
