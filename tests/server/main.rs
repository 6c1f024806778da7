//! `snugfit serve`, tested through its API and commands.

mod admin;
#[path = "../common/mod.rs"]
mod common;
mod durability;
#[expect(dead_code, reason = "only its network namespace and its Python are used here")]
#[path = "../clouds/mock.rs"]
mod mock;
mod observing;
mod security;
mod shortage;
mod support;
#[path = "../kernel/swap_lock.rs"]
mod swap_lock;
mod tes;
mod time_limits;
mod wall_clock;
