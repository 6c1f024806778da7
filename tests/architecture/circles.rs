//! No files import each other, directly or through other files.
//!
//! A file imports the files that define the items that it names. A `mod` line or a re-export
//! imports nothing, but a parent that uses its child's item does import that child.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::source::Source;

/// For each file, the files that it imports, and the names that it takes from each.
type Imports<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<String>>>;

fn imports(source: &Source) -> Imports<'_> {
    let mut imports = Imports::new();
    for (path, module) in source.modules() {
        let imported = imports.entry(&module.file).or_default();
        let used = module.names.mentions.iter().flat_map(|it| source.definitions(path, it));
        for item in used.filter(|item| item.file != module.file) {
            imported.entry(item.file).or_default().insert(item.name);
        }
    }
    imports
}

/// The files of a shortest circle through `start`, with `start` at both ends.
fn shortest_circle<'a>(imports: &Imports<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut routes = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(route) = routes.pop_front() {
        for &next in imports[route.last()?].keys().filter(|&&next| seen.insert(next)) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            routes.push_back(longer);
        }
    }
    None
}

/// Describes enough circles to show every file that is in one, with a line for each import.
fn circles(source: &Source) -> Vec<String> {
    let imports = imports(source);
    let describe = |pair: &[&str]| {
        let names = Vec::from_iter(imports[pair[0]][pair[1]].iter().cloned());
        format!("{} -> {}: {}\n", pair[0], pair[1], names.join(", "))
    };
    let mut shown = BTreeSet::<&str>::new();
    let mut circles = Vec::new();
    for &file in imports.keys() {
        if !shown.contains(file)
            && let Some(circle) = shortest_circle(&imports, file)
        {
            circles.push(circle.windows(2).map(describe).collect());
            shown.extend(circle);
        }
    }
    circles
}

#[test]
fn no_files_import_each_other() {
    let circles = circles(&Source::of_library());
    assert!(circles.is_empty(), "these files import each other:\n\n{}", circles.join("\n"));
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    for re_export in ["pub use inner::Inner as A;", "pub use inner::*; pub use self::Inner as A;"] {
        let source = Source::of_texts(&[
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", &format!("mod inner; {re_export}")),
            ("a/inner.rs", "pub struct Inner(crate::b::B);"),
            ("b.rs", "use crate::a; pub struct B; fn f() { assert!(a::A::is_ok()); }"),
        ]);
        assert_eq!(circles(&source), ["a/inner.rs -> b.rs: B\nb.rs -> a/inner.rs: Inner\n"]);
    }
}

fn circles_in_family(parent: &str, child: &str) -> Vec<String> {
    let parent = format!("mod run; mod other; pub use run::run; {parent}");
    circles(&Source::of_texts(&[
        ("lib.rs", "mod a;"),
        ("a/mod.rs", &parent),
        ("a/run.rs", &format!("pub(in crate::a) fn run() {{ {child} }}")),
        ("a/other.rs", "pub struct Other;"),
    ]))
}

#[test]
fn a_parent_and_child_that_use_each_other_are_a_circle() {
    for limit in ["const LIMIT: u8 = 1;", "constant!(LIMIT);"] {
        let found = circles_in_family(&format!("{limit} fn f() {{ run() }}"), "super::LIMIT;");
        assert_eq!(found, ["a/mod.rs -> a/run.rs: run\na/run.rs -> a/mod.rs: LIMIT\n"]);
    }
}

#[test]
fn a_plain_parent_with_children_is_no_circle() {
    for (parent, child) in [
        ("const LIMIT: u8 = 1;", "super::LIMIT;"),
        ("pub use other::Other; fn f() { run() }", "super::Other;"),
        ("const LIMIT: u8 = 1; fn f() { assert!(x.run()) }", "super::LIMIT;"),
        ("const LIMIT: u8 = 1; #[cfg(test)] mod tests { use super::run; }", "super::LIMIT;"),
    ] {
        assert_eq!(circles_in_family(parent, child), [""; 0], "{parent}");
    }
}
