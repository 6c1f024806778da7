//! No type has its methods spread over many files.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::{Definition, Source};

const MAX_FILES: usize = 8;

fn files_with_methods(source: &Source) -> BTreeMap<Definition<'_>, BTreeSet<&str>> {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for (path, module) in source.modules() {
        for owner in &module.names.implemented {
            // A type that does not resolve is another crate's, or is defined by a macro here.
            let here = || Definition { file: &module.file, name: owner.join("::") };
            let owner = source.definitions(path, owner).pop().unwrap_or_else(here);
            files.entry(owner).or_default().insert(module.file.as_str());
        }
    }
    files
}

#[test]
fn no_type_has_methods_in_more_than_eight_files() {
    let source = Source::of_library();
    let spread: Vec<String> = files_with_methods(&source)
        .into_iter()
        .filter(|(_, files)| files.len() > MAX_FILES)
        .map(|(owner, files)| format!("{} of {} has methods in {files:?}", owner.name, owner.file))
        .collect();
    assert!(spread.is_empty(), "{}", spread.join("\n"));
}

#[test]
fn methods_are_counted_by_type_and_not_by_name() {
    let source = Source::of_texts(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use a::T;"),
        ("a.rs", "pub struct T; impl T { fn f() {} } impl T { fn g() {} }"),
        ("b.rs", "use crate::T as U; impl Drop for U { fn drop(&mut self) {} }"),
        ("c.rs", "struct T; impl T { fn f() {} }"),
        ("d.rs", "impl crate::T { #[cfg(test)] fn h() {} }"),
    ]);
    let found = files_with_methods(&source).into_values().map(Vec::from_iter);
    assert_eq!(Vec::from_iter(found), [vec!["a.rs", "b.rs"], vec!["c.rs"]]);
}
