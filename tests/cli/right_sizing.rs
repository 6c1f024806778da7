//! `snugfit simulate` with figures of use: right-sizing, `--history`, and stragglers.

use std::fmt::Write;

use serde_json::Value;

use crate::support::{Sandbox, assert_has, entries};

const MEASURED: &str = "\
name,count,cpus,memory,submit,duration,cpus_used,memory_used
align,12,8,32GiB,0s,1h,2,4GiB
";

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

fn simulate(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.run(&format!("simulate tasks.csv --json {options}")).exits(0).json()
}

#[test]
fn sizing_is_on_by_default_and_a_history_saves_more() {
    let sandbox = Sandbox::new().with("tasks.csv", MEASURED);
    let [as_requested, cold, warm] = ["--as-requested", "", "--history tasks.csv"]
        .map(|options| number(&simulate(&sandbox, options)["cost"]));
    assert!(cold < 0.9 * as_requested && warm < 0.4 * as_requested, "{as_requested} {cold} {warm}");
}

#[test]
fn a_file_with_no_figures_of_use_runs_as_requested_with_a_note() {
    let sandbox =
        Sandbox::new().with("tasks.csv", "name,count,cpus,memory,duration\nalign,12,8,32GiB,1h\n");
    assert_has(&sandbox.run("simulate tasks.csv").exits(0).stderr, &["run as requested"]);
    assert_eq!(simulate(&sandbox, "")["cost"], simulate(&sandbox, "--as-requested")["cost"]);
}

#[test]
fn a_history_with_nothing_to_learn_is_refused_with_its_name() {
    let sandbox =
        Sandbox::new().with("tasks.csv", MEASURED).with("old.csv", "name,cpus\nalign,8\n");
    let refusal = sandbox.run("simulate tasks.csv --history old.csv").exits(2).stderr;
    assert_has(&refusal, &["--history", "old.csv", "`duration`"]);
}

#[test]
fn stragglers_in_a_steady_kind_cost_little_more_than_a_node_per_task() {
    for hours in [8, 24] {
        for (cpus, gib) in [(1, 2), (1, 4), (2, 8), (4, 15)] {
            let mut table =
                format!("name,count,cpus,memory,submit,duration\ncall,500,{cpus},{gib}GiB,0s,5m\n");
            for _ in 0..5 {
                writeln!(
                    table,
                    "call,99,{cpus},{gib}GiB,30m,5m\ncall,1,{cpus},{gib}GiB,30m,{hours}h"
                )
                .unwrap();
            }
            for options in ["", "--as-requested", "--catalog gcp"] {
                let run = simulate(&Sandbox::new().with("tasks.csv", &table), options);
                let ratio = number(&run["cost"]) / number(&run["node_per_task_cost"]);
                assert!(ratio <= 1.3, "{ratio} for {cpus} cpus, {gib} GiB, {hours} h {options}");
                assert!(entries(&run["tasks"]).iter().all(|task| number(&task["attempts"]) <= 2.0));
            }
        }
    }
}
