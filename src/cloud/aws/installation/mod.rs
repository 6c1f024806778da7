//! An installation as one CloudFormation stack.

mod account;
mod buckets;
mod destroy;
mod machines;
mod plan;
mod stacks;
mod up;

pub(crate) use account::Installation;
pub(crate) use plan::{Plan, Wishes};
