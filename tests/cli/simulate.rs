//! `snugfit simulate`.

use std::fs;

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_has, entries, real_traces};

const SCATTER: &str = "\
name,count,cpus,memory,submit,duration
align,6,8,30GiB,0s,40m
call,20,2,6GiB,41m,12m
";

fn with_tasks(table: &str) -> Sandbox {
    Sandbox::new().with("tasks.csv", table)
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

#[test]
fn the_bill_is_split_and_set_beside_a_node_per_task() {
    let outcome = with_tasks(SCATTER).run("simulate tasks.csv").exits(0);
    let parts = ["26 tasks complete", "compute", "disk", "idle", "a node per task would cost"];
    assert_has(&outcome.stdout, &parts);
    assert_has(
        &outcome.stdout,
        &["95th percentile", "Utilisation", "staging, image pulls, shared storage"],
    );
}

#[test]
fn every_task_runs_for_its_duration_on_a_node_that_has_booted() {
    let line = "simulate tasks.csv --boot-time 2m --node-types m5.* --json";
    let run = with_tasks(SCATTER).run(line).exits(0).json();
    assert_eq!(run["tasks"][6]["name"], "call (1)");
    assert_eq!(entries(&run["tasks"]).len(), 26);
    for task in entries(&run["tasks"]) {
        let node = entries(&run["nodes"]).iter().find(|node| node["id"] == task["node"]).unwrap();
        let (submit, duration) =
            if task["kind"] == "align" { (0.0, 2400.0) } else { (2460.0, 720.0) };
        let (start, end) = (number(&task["started_at"]), number(&task["ended_at"]));
        assert_eq!((number(&task["submitted_at"]), end - start), (submit, duration));
        assert_eq!(number(&node["ready_at"]) - number(&node["launched_at"]), 120.0);
        assert!(number(&node["ready_at"]) <= start && end <= number(&node["ended_at"]));
    }
}

#[test]
fn a_short_task_is_billed_for_its_clouds_minimum() {
    let sandbox = with_tasks("name,cpus,memory,disk,duration\nblink,1,1GiB,0,1s\n");
    // On both clouds the boot disk costs $2.40 a month, and on AWS there is an address too.
    let price = 0.096 + 2.4 / 730.0;
    for (catalog, node_type, price, seconds) in
        [("aws", "m5.large", price + 0.005, 60.0), ("azure", "Standard_D2s_v5", price, 300.0)]
    {
        let line = format!(
            "simulate tasks.csv --boot-time 10s --json --catalog {catalog} --node-types {node_type}"
        );
        let cost = number(&sandbox.run(&line).exits(0).json()["cost"]);
        assert!((cost - price * seconds / 3600.0).abs() < 2e-6, "{catalog}: {cost}");
    }
}

#[test]
fn a_type_that_turns_out_too_small_is_launched_once() {
    let sandbox = with_tasks("name,cpus,memory,duration\nsort,2,3GiB,5m\n");
    let line = "simulate tasks.csv --node-types t2.medium,t2.large --actual-memory t2.medium=2.7GiB --json";
    let run = sandbox.run(line).exits(0).json();
    let types: Vec<_> = entries(&run["nodes"]).iter().map(|node| &node["type"]).collect();
    assert_eq!(types, ["t2.medium", "t2.large"]);
}

#[test]
fn faults_follow_the_seed_and_every_task_still_completes() {
    let sandbox = with_tasks("name,count,cpus,memory,duration\ncall,200,4,12GiB,90m\n");
    let run = |seed| {
        sandbox
            .run(&format!("simulate tasks.csv --catalog gcp --spot --faults --seed {seed} --json"))
            .exits(0)
    };
    assert_eq!(run(1).stdout, run(1).stdout);
    assert_ne!(run(1).stdout, run(2).stdout);
    assert_has(&run(1).stdout, &["node-interrupted", "task-retried"]);
}

#[test]
fn growing_scratch_is_set_beside_a_fixed_disk() {
    let table = "name,count,cpus,memory,disk,disk_used,duration\nusual,20,8,16GiB,20GiB,10GiB,1h\nodd,1,8,16GiB,20GiB,400GiB,1h\n";
    let outcome = with_tasks(table).run("simulate tasks.csv --node-types m5.2xlarge").exits(0);
    assert_has(&outcome.stdout, &["21 tasks complete", "fixed", "417 GiB"]);
}

#[test]
fn a_task_that_fits_nothing_fails_the_run_while_the_others_complete() {
    let sandbox = with_tasks("name,cpus,memory,duration\nhuge,2,90TiB,5m\nfine,2,1GiB,5m\n");
    let run = sandbox.run("simulate tasks.csv --json").exits(1).json();
    assert_eq!([&run["tasks"][0]["state"], &run["tasks"][1]["state"]], ["unfit", "complete"]);
}

#[test]
fn a_missing_duration_is_assumed_with_a_notice() {
    let outcome = with_tasks("name,cpus\nsort,2\n").run("simulate tasks.csv").exits(0);
    assert_has(&outcome.stderr, &["no duration is given for 1 of 1 tasks", "10m"]);
}

#[test]
fn every_assumption_is_said_and_none_that_the_user_has_replaced() {
    let trace = "name,status,submit,duration,realtime\nA,COMPLETED,0,9,5\nB,COMPLETED,10,9,5\n";
    let notes =
        Sandbox::new().run_with_input("simulate - --catalog gcp --spot", trace).exits(0).stderr;
    let assumed = ["20 GiB is assumed", "1 of 2 tasks wait", "--measured-on", "run as requested"];
    assert_has(&notes, &assumed);
    assert_has(&notes, &["no disk slows them", "5% of spot nodes are assumed"]);
    let table = "cpus,memory,disk,duration,cpus_used,bytes_read\n1,1G,1G,1m,1,0\n";
    let options =
        "--catalog gcp --spot --measured-on m5.large --interruption-rate 2% --as-requested";
    assert_eq!(with_tasks(table).run(&format!("simulate tasks.csv {options}")).exits(0).stderr, "");
}

#[test]
fn run_times_are_those_of_the_type_that_they_were_measured_on() {
    let types = "name,vcpus,memory_mib,price_on_demand,speed\nfast,2,8192,0.1,2\n";
    let sandbox = with_tasks("name,duration\na,1000s\n").with("types.csv", types);
    for (measured_on, seconds) in [("M5.large", 500.0), ("fast", 1000.0), ("3", 1500.0)] {
        let line =
            format!("simulate tasks.csv --catalog types.csv --json --measured-on {measured_on}");
        let task = &sandbox.run(&line).exits(0).json()["tasks"][0];
        assert_eq!(number(&task["ended_at"]) - number(&task["first_started_at"]), seconds);
    }
    sandbox.run("simulate tasks.csv --measured-on m5.larg").is_refused(&["m5.large"]);
    sandbox.run("simulate tasks.csv --measured-on m5.*").is_refused(&["name one type"]);
}

#[test]
fn spot_nodes_are_interrupted_at_a_rate_that_the_user_can_set() {
    let sandbox = with_tasks("name,count,cpus,memory,duration\ncall,200,4,12GiB,90m\n");
    let run = |options: &str| {
        sandbox.run(&format!("simulate tasks.csv --catalog gcp --spot {options}")).exits(0).stdout
    };
    assert_has(&run(""), &["node-interrupted", "5% of spot nodes are assumed"]);
    assert_ne!(run(""), run("--seed 1"));
    assert!(!run("--interruption-rate 0% --faults").contains("node-interrupted"));
    sandbox.run("simulate tasks.csv --interruption-rate 0.5").is_refused(&["such as 5%"]);
}

#[test]
fn the_page_keeps_names_as_text() {
    let sandbox = with_tasks("name,duration\n<script>alert(1)</script>,5m\n");
    sandbox.run("simulate tasks.csv --html report.html").exits(0);
    let page = fs::read_to_string(sandbox.path().join("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script>alert"));
}

#[test]
fn bad_options_are_refused_with_their_cure() {
    let sandbox = with_tasks(SCATTER);
    sandbox.run("simulate tasks.csv --boot-time 60").is_refused(&["60s"]);
    sandbox.run("simulate tasks.csv --actual-memory t2.medium").is_refused(&["t2.medium=2.7GiB"]);
    sandbox.run("simulate tasks.csv --actual-memory t2.mediun=2GiB").is_refused(&["t2.medium"]);
    sandbox.run("simulate tasks.csv --actual-memory t2.medium=9GiB").is_refused(&["4 GiB"]);
    with_tasks("name,duration\nslow,3000d\n").run("simulate tasks.csv").is_refused(&["five years"]);
}

#[test]
#[ignore = "needs real traces in $SNUGFIT_TEST_DATA/traces"]
fn every_real_trace_completes_on_every_cloud_with_and_without_faults() {
    for trace in real_traces() {
        for options in ["--catalog aws", "--catalog azure", "--catalog gcp --spot --faults"] {
            Outcome::of(Sandbox::new().command(&format!("simulate {options}")).arg(&trace))
                .exits(0);
        }
    }
}

#[test]
fn a_task_ends_at_its_own_time_limit_or_else_at_the_default() {
    let table = "name,duration,Time limit,cpus_used\nown,3h,1h,0\nnone,3h,,0\nshort,1h,,0\n";
    let run = with_tasks(table).run("simulate tasks.csv --time-limit 2h --json").exits(1).json();
    let told = |task: &Value| {
        let hours = (number(&task["ended_at"]) - number(&task["started_at"])) / 3600.0;
        (task["state"].as_str().unwrap().to_owned(), hours.round() as u32)
    };
    let expected =
        [("failed", 1), ("failed", 2), ("complete", 1)].map(|(it, hours)| (it.to_owned(), hours));
    assert_eq!(entries(&run["tasks"]).iter().map(told).collect::<Vec<_>>(), expected);
    assert_has(&run["tasks"][0]["message"].to_string(), &["reached its time limit of 1h"]);
    with_tasks("name,time_limit\na,0s\n")
        .run("plan tasks.csv")
        .is_refused(&["line 2", "time_limit"]);
}

#[test]
fn a_slurm_node_has_a_scratch_for_images_even_if_its_tasks_have_their_own() {
    let sandbox = with_tasks("count,cpus,memory,disk\n1,1,1GiB,500GiB\n");
    let cost = |options: &str| {
        let plan = sandbox.run(&format!("plan tasks.csv --json --engine slurm {options}"));
        number(&plan.exits(0).json()["volume_hourly_cost"])
    };
    assert!(cost("") > cost("--set runner.image_allowance=0"));
}

#[test]
fn plan_and_simulate_round_as_the_engine_does() {
    let types = "name,vcpus,memory_mib,price_on_demand,gpus\ntwo,2,8192,0.1,0\ngpu,4,16384,1,1\n";
    let nodes = |row: &str, engine: &str| {
        let sandbox = with_tasks(&format!("count,cpus,memory,gpus,duration\n{row},1h\n"));
        let sandbox = sandbox.with("types.csv", types);
        let options = format!("tasks.csv --catalog types.csv --engine {engine} --json");
        let plan = sandbox.run(&format!("plan {options}")).exits(0).json();
        let run = sandbox.run(&format!("simulate {options}")).exits(0).json();
        let planned: f64 = entries(&plan["nodes"]).iter().map(|it| number(&it["count"])).sum();
        [planned as usize, entries(&run["nodes"]).len()]
    };
    assert_eq!(nodes("4,0.5,1GiB,0", "local"), [1, 1]);
    assert_eq!(nodes("4,0.5,1GiB,0", "slurm"), [2, 2]);
    assert_eq!(nodes("2,1,1GiB,0.5", "kubernetes"), [2, 2]);
}

#[test]
fn kinds_are_ranked_by_dollars_and_use_that_is_not_given_is_not_shown() {
    let sandbox =
        with_tasks("name,count,cpus,memory,duration\nwide,4,16,16GiB,1h\ndeep,4,4,480GiB,2h\n");
    let text = sandbox.run("simulate tasks.csv").exits(0).stdout;
    assert!(text.find("\ndeep ").zip(text.find("\nwide ")).is_some_and(|(a, b)| a < b), "{text}");
    assert_has(&text, &["use is not known"]);
    let report = sandbox.run("simulate tasks.csv --json").exits(0).json();
    let [deep, wide] = [0, 1].map(|rank| report["kinds"][rank]["cost"].as_f64().unwrap());
    assert!(deep > 5.0 * wide && (deep + wide - report["cost"].as_f64().unwrap()).abs() < 1e-9);
    assert!(report["kinds"][0]["memory_used_bytes"].is_null());
    assert!(report["utilisation"]["cpus_used"].is_null());
}
