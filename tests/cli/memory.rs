//! Task files that are too large for the memory available.

use std::process::Command;

use crate::support::{Outcome, Sandbox};

/// Runs the command line `line` under `ulimit` with the option `limit`.
fn run_limited(sandbox: &Sandbox, limit: &str, line: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" {line}")]);
    Outcome::of(shell.arg(env!("CARGO_BIN_EXE_snugfit")).current_dir(sandbox.path()))
}

#[test]
fn too_many_tasks_are_refused_before_any_work() {
    let sandbox = Sandbox::new().with("tasks.csv", "name,count,command\na,10000000,true\n");
    for command in ["simulate", "run"] {
        for (limit, bound) in [("-v 3500000", "ulimit -v"), ("-d 3500000", "ulimit -d")] {
            let outcome = run_limited(&sandbox, limit, &format!("{command} tasks.csv"));
            outcome.is_refused(&["tasks.csv", "10000000 tasks need", bound, "split the file"]);
        }
    }
}

#[test]
fn a_file_that_outgrows_memory_as_it_is_read_is_refused() {
    let rows = format!("name,command\n{}", "a,true\n".repeat(1_000_000));
    let sandbox = Sandbox::new().with("tasks.csv", rows);
    for command in ["plan", "simulate", "run"] {
        let outcome = run_limited(&sandbox, "-d 30000", &format!("{command} tasks.csv"));
        outcome.is_refused(&["tasks.csv", "need more memory", "ulimit -d", "split the file"]);
    }
}

#[test]
fn what_fits_under_a_limit_is_not_refused() {
    let sandbox = Sandbox::new().with("tasks.csv", "name,count,duration\na,1000,1m\n");
    for command in ["plan", "simulate"] {
        run_limited(&sandbox, "-d 30000", &format!("{command} tasks.csv")).exits(0);
    }
}

#[test]
fn the_tasks_of_a_run_do_not_inherit_its_cap() {
    let sandbox = Sandbox::new().with("tasks.csv", "name,command\na,ulimit -d > limit\n");
    sandbox.run("run tasks.csv --set cloud.local.isolate=false").exits(0);
    let own = Outcome::of(Command::new("sh").args(["-c", "ulimit -d"])).stdout;
    assert_eq!(std::fs::read_to_string(sandbox.path().join("limit")).unwrap(), own);
}
