//! Why a task can never fit, or has to wait: typed reasons, and their wording.
//!
//! A reason is cheap to find and to compare. The nearest types and the remedies are worked out only
//! when it is displayed, and every sentence is in [`wording`].

mod need;
mod offer_index;
mod remedy;
#[cfg(test)]
mod tests;
mod unfit;
mod wait;
mod wording;

pub use unfit::Unfit;
pub use wait::Wait;
