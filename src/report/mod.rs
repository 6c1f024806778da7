//! What the commands print: tables for people, JSON for programs, and a page with a timeline.

pub(crate) mod admin;
mod advice;
mod catalog;
mod comparison;
mod doctor;
mod json;
mod plan;
mod run;
mod text;

pub(crate) use advice::{AdviceReport, Dialect};
pub(crate) use catalog::CatalogReport;
pub(crate) use comparison::{Comparison, ComparisonRow, NoBill};
pub(crate) use doctor::{DoctorReport, Finding, Health};
pub(crate) use plan::PlanReport;
pub(crate) use run::{Delays, Estimate, FixedDisk, RunReport, Simulation, interruptions};
pub(crate) use text::{Width, counted, parts_of_sum, printable_lines};
