//! A `console` block shows what its commands really print.

use std::{os::unix::fs::symlink, path::Path};

use super::{
    assert_no_faults,
    page::{ROOT, pages},
};
use crate::support::{Outcome, Sandbox};

/// What the other commands print depends on the machine or the moment.
const REPEATABLE: [&str; 5] = ["plan", "simulate", "compare", "advise", "catalog"];
/// A line that stands for any number of lines.
const ELISION: &str = "…";

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [ELISION, rest @ ..] => (0..=printed.len()).any(|cut| matches(rest, &printed[cut..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

/// Each repeatable command of a block, with what is shown and what it prints. `cat` makes a file.
fn replay(block: &str) -> Vec<(String, String, String)> {
    let mut sandbox = Sandbox::new();
    for folder in ["examples", "bench"] {
        symlink(Path::new(ROOT).join(folder), sandbox.path().join(folder)).expect("a link");
    }
    let mut replayed = Vec::new();
    for step in format!("\n{}", block.trim_end()).split("\n$ ").skip(1) {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        let words = shlex::split(line).unwrap_or_default();
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["cat", file] => sandbox = sandbox.with(file, shown),
            ["snugfit", "catalog", "refresh", ..] => {}
            ["snugfit", name, rest @ ..] if REPEATABLE.contains(name) => {
                let Outcome { stdout, stderr, .. } = Outcome::of(sandbox.command(name).args(rest));
                // Pages leave out notices, and show standard error only for a refused command.
                let printed = if stdout.is_empty() { stderr } else { stdout };
                replayed.push((line.to_owned(), shown.to_owned(), printed));
            }
            _ => {}
        }
    }
    replayed
}

#[test]
fn every_repeatable_output_is_current() {
    let (mut faults, mut compared) = (Vec::new(), 0);
    for page in pages() {
        let blocks = page.blocks.iter().filter(|block| block.language == "console");
        for (line, shown, printed) in blocks.flat_map(|block| replay(&block.text)) {
            compared += 1;
            if !matches(&Vec::from_iter(shown.lines()), &Vec::from_iter(printed.lines())) {
                faults.push(page.fault(format!("`{line}` now prints:\n{printed}")));
            }
        }
    }
    assert_no_faults(faults);
    assert!(compared >= 7, "only {compared} outputs were found");
}

#[test]
fn only_an_elision_stands_for_other_lines() {
    assert!(matches(&["a", ELISION, "d"], &["a", "b", "c", "d"]));
    assert!(!matches(&["a", ELISION, "c"], &["a", "b", "c", "d"]));
    assert!(!matches(&["a", "c"], &["a", "b", "c"]));
}
