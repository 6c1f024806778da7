//! Holds the source to the rules in docs/internals/architecture.md.

mod circles;
mod layers;
mod parse;
mod portability;
mod source;
mod type_spread;
