//! A lock for tests that use swap. Swap serves the whole machine, so one test's tasks would use
//! another's.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) fn sole_use_of_swap() -> MutexGuard<'static, ()> {
    static SWAP: Mutex<()> = Mutex::new(());
    SWAP.lock().unwrap_or_else(PoisonError::into_inner)
}
