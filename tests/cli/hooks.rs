//! What only this package's tests may use is not in the binary that users build.

use std::fs;

use crate::support::Sandbox;

#[test]
fn the_simulated_engine_and_the_cloud_command_exist_only_with_their_feature() {
    let has_hooks = cfg!(feature = "test-hooks");
    let binary = fs::read(env!("CARGO_BIN_EXE_snugfit")).unwrap();
    assert_eq!(memchr::memmem::find(&binary, b"SNUGFIT_TEST_ENGINE").is_some(), has_hooks);
    Sandbox::new().run("cloud --help").exits(if has_hooks { 0 } else { 2 });
}
