//! Tests of the `snugfit` binary that need no root.

mod support;

mod inputs;
mod plan;
