//! Why a task can never fit, or has to wait: typed reasons, and their wording.
//!
//! A reason is cheap to find and to compare. The nearest types and the cures are worked out only
//! when it is displayed, and every sentence is in [`wording`].

mod cure;
mod need;
mod offer_index;
#[cfg(test)]
mod tests;
mod unfit;
mod wait;
mod wording;

pub use unfit::Unfit;
pub use wait::Wait;
