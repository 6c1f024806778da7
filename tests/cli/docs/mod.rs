//! Checks the READMEs, CONTRIBUTING.md and docs/ against what the program does.

mod commands;
mod links;
mod nextflow;
mod outputs;
mod page;
mod roles;
mod settings;

#[track_caller]
fn assert_no_faults(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<String> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
