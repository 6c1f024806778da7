//! `snugfit plan`: its input, its output and its exit status.

use crate::support::{GIB, Sandbox, assert_has, entries};

#[test]
fn a_dash_reads_standard_input() {
    let tasks = "name,cpus,memory,disk\nalign,2,3GiB,30GiB\n";
    let outcome = Sandbox::new().run_with_input("plan - --json", tasks).exits(0);
    assert_has(&outcome.stderr, &["aws catalog"]);
    let plan = outcome.json();
    assert_eq!(entries(&plan["nodes"]).len(), 1);
    assert!(plan["nodes"][0]["scratch_bytes"].as_u64() >= Some(30 * GIB));
}

#[test]
fn a_missing_file_is_bad_input() {
    Sandbox::new().with("other.csv", "").run("plan absent.csv").is_refused(&["absent.csv"]);
}
