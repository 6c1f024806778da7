//! `snugfit up`, `connect` and `destroy`.

mod account;
mod machine;
mod policies;
mod stack;
