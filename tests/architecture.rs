//! Holds the source to the table of modules in docs/internals/architecture.md.

use std::{
    fs,
    path::{Path, PathBuf},
};

const ARCHITECTURE: &str = include_str!("../docs/internals/architecture.md");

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

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).expect("a folder").map(|entry| entry.expect("a file").path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Each file's module, path and code, without its comments and tests.
fn sources() -> impl Iterator<Item = (String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    files_in(&root).into_iter().filter_map(move |path| {
        let relative = path.strip_prefix(&root).ok()?.to_str()?.strip_suffix(".rs")?;
        let module = relative.split('/').next().filter(|name| !["lib", "main"].contains(name))?;
        let text = fs::read_to_string(&path).ok().filter(|_| !relative.contains("/tests"))?;
        let product = text.split("#[cfg(test)]\nmod tests {").next()?;
        let code = product.lines().filter(|line| !line.trim_start().starts_with("//"));
        Some((module.to_owned(), path.clone(), code.collect::<Vec<_>>().join("\n")))
    })
}

/// The first word of each path in `code` that starts at `root`, also inside `root::{a::b, c}`.
fn imports<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let word =
        |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next();
    let mut found = Vec::new();
    for rest in code.split(root).skip(1) {
        let mut depth = 0;
        found.extend(word(rest));
        for (position, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => found.extend(word(&rest[position + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|word| !word.is_empty());
    found
}

#[test]
fn nested_imports_are_found() {
    let code = "use crate::{a::{B, C}, d,\n e::F}; crate::g::h(x, y);";
    assert_eq!(imports(code, "crate::"), ["a", "d", "e", "g"]);
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    for (module, path, code) in sources() {
        for import in imports(&code, "crate::").into_iter().filter(|&import| import != module) {
            assert!(row_of(import) > row_of(&module), "{} imports `{import}`", path.display());
        }
    }
}

#[test]
fn only_one_file_in_host_makes_calls_that_other_systems_lack() {
    for (_, path, code) in sources().filter(|(_, path, _)| !path.ends_with("system/linux.rs")) {
        let knows_the_system = path.ends_with("host/system/mod.rs");
        assert_eq!(code.contains("target_os"), knows_the_system, "{}", path.display());
        let from_rustix = imports(&code, "rustix::");
        let modules = ["mount", "thread"].into_iter().filter(|name| from_rustix.contains(name));
        let names = ["os::linux", "openat2", "OFlags::PATH", "memfd", "pidfd", "mknodat", "syncfs"]
            .into_iter()
            .filter(|name| code.contains(name));
        let found: Vec<_> = modules.chain(names).collect();
        assert!(found.is_empty(), "{} uses {found:?}", path.display());
    }
}

/// A build for Linux never reads the other file.
#[test]
fn each_call_of_linuxs_has_a_twin_for_other_systems() {
    let functions = |code: &'static str| imports(code, "pub(crate) fn ");
    let linux = functions(include_str!("../src/host/system/linux.rs"));
    assert!(linux.contains(&"require_linux"));
    assert_eq!(linux, functions(include_str!("../src/host/system/other.rs")));
}

#[test]
fn decisions_use_no_files_processes_threads_clock_or_randomness() {
    for (_, path, code) in sources().filter(|(module, ..)| row_of(module) >= row_of("control")) {
        let from_std = imports(&code, "std::");
        let modules = ["fs", "net", "process", "thread", "env"]
            .into_iter()
            .filter(|name| from_std.contains(name));
        let names = ["Instant", "SystemTime", "fastrand", "RandomState", "async "]
            .into_iter()
            .filter(|name| code.contains(name));
        let found: Vec<_> = modules.chain(names).collect();
        assert!(found.is_empty(), "{} uses {found:?}", path.display());
    }
}
