//! Holds the source to the table of modules in docs/internals/architecture.md.

use crate::source::Source;

const ARCHITECTURE: &str = include_str!("../../docs/internals/architecture.md");

/// The modules of each row, from the top.
fn rows() -> Vec<Vec<&'static str>> {
    let section = ARCHITECTURE.split("\n## ").find(|section| section.starts_with("Modules"));
    let cells =
        section.expect("a section on modules").lines().filter_map(|line| line.strip_prefix("| `"));
    cells.filter_map(|row| Some(row.split_once("` |")?.0.split("`, `").collect())).collect()
}

fn row_of(module: &str) -> usize {
    let row = rows().iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("docs/internals/architecture.md has no row for `{module}`"))
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    for (path, module) in Source::of_library().modules() {
        let Some(top) = path.first() else { continue };
        for import in module.names_below("crate").into_iter().filter(|import| import != top) {
            assert!(row_of(import) > row_of(top), "{} imports `{import}`", module.file);
        }
    }
}

#[test]
fn decisions_use_no_files_processes_threads_clock_or_randomness() {
    let source = Source::of_library();
    let decides = |top: &String| row_of(top) >= row_of("control");
    for (_, module) in source.modules().filter(|(path, _)| path.first().is_some_and(decides)) {
        let from_std = module.names_below("std");
        let modules = ["fs", "net", "process", "thread", "env"];
        let words = ["Instant", "SystemTime", "fastrand", "RandomState", "async "];
        let mut found = source.words_in(module, &words);
        found.extend(modules.into_iter().filter(|name| from_std.contains(name)));
        assert!(found.is_empty(), "{} uses {found:?}", module.file);
    }
}
