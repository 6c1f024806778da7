//! The README shows what the commands really print.

use crate::support::{Outcome, Sandbox};

#[test]
fn the_outputs_in_the_readme_are_current() {
    let blocks: Vec<&str> =
        include_str!("../../README.md").split("```console\n$ snugfit ").skip(1).collect();
    assert_eq!(blocks.len(), 2);
    for block in blocks {
        let (line, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
        let mut command = Sandbox::new().command(line);
        let printed = Outcome::of(command.current_dir(env!("CARGO_MANIFEST_DIR"))).stdout;
        assert!(
            printed.ends_with(shown.trim_start_matches("…\n")),
            "`{line}` now prints:\n{printed}"
        );
    }
}
