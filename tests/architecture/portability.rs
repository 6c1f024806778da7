//! Calls that only Linux has stay in one file, which has a twin for other systems.

use crate::source::Source;

const LINUX: &str = "host/system/linux.rs";

#[test]
fn only_one_file_in_host_makes_calls_that_other_systems_lack() {
    let source = Source::of_library();
    for (_, module) in source.modules().filter(|(_, module)| module.file != LINUX) {
        let knows_the_system = !source.words_in(module, &["target_os"]).is_empty();
        assert_eq!(knows_the_system, module.file == "host/system/mod.rs", "{}", module.file);
        let from_rustix = module.names_below("rustix");
        let words = ["os::linux", "openat2", "OFlags::PATH", "memfd", "pidfd", "mknodat", "syncfs"];
        let mut found = source.words_in(module, &words);
        found.extend(["mount", "thread"].into_iter().filter(|name| from_rustix.contains(name)));
        assert!(found.is_empty(), "{} uses {found:?}", module.file);
    }
}

/// A build for Linux never reads the other file.
#[test]
fn each_call_of_linuxs_has_a_twin_for_other_systems() {
    let source = Source::of_library();
    let functions = |file: &str| {
        let modules = source.modules().filter(|(_, module)| module.file == file);
        Vec::from_iter(modules.flat_map(|(_, module)| module.names.shared_functions.clone()))
    };
    let linux = functions(LINUX);
    assert!(linux.iter().any(|name| name == "require_linux"));
    assert_eq!(linux, functions("host/system/other.rs"));
}
