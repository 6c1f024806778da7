//! The options that describe the fleet.

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_has, entries, fleet, total_count};

/// Three types of one shape, whose names do not sort by price.
const TYPES: &str = "name,vcpus,memory_mib,price_on_demand,price_spot\n\
                     c,4,16384,0.1,0.05\na,4,16384,0.2,0.06\nb,4,16384,0.3,0.07\n";
/// Each task takes a whole node.
const TASKS: &str = "name,count,cpus,disk\nwhole,10,4,1GiB\n";

fn run(options: &str) -> Outcome {
    let sandbox = Sandbox::new().with("types.csv", TYPES).with("tasks.csv", TASKS);
    sandbox.run(&format!("plan tasks.csv --catalog types.csv --json {options}"))
}

#[track_caller]
fn plan(options: &str) -> Value {
    run(options).exits(0).json()
}

#[track_caller]
fn assert_buys(options: &str, expected: &[(&str, u64)]) {
    assert_eq!(fleet(&plan(options)), expected.iter().copied().collect(), "{options}");
}

#[test]
fn toils_options_keep_counts_with_their_types_in_any_order() {
    let sandbox = Sandbox::new().with("tasks.csv", "name\nsmall\n");
    for (types, counts) in [("m4.4xlarge,m4.2xlarge", "10,3"), ("m4.2xlarge,m4.4xlarge", "3,10")] {
        let line = format!(
            "plan tasks.csv --json --provisioner aws --nodeTypes {types} --nodeStorage 500 \
             --minNodes {counts} --maxNodes {counts}"
        );
        let plan = sandbox.run(&line).exits(0).json();
        assert_eq!(fleet(&plan), [("m4.4xlarge", 10), ("m4.2xlarge", 3)].into());
    }
}

#[test]
fn types_of_the_same_shape_keep_their_own_counts() {
    assert_buys("--nodeTypes b,a --minNodes 10,3 --maxNodes 10,3", &[("b", 10), ("a", 3)]);
    assert_buys("--nodeTypes b --nodeTypes a --minNodes 10,3", &[("b", 10), ("a", 3)]);
}

#[test]
fn short_lists_pad_minimums_with_zero_and_maximums_with_the_first() {
    assert_buys("--node-types b,a,c --min-nodes 2", &[("b", 2), ("c", 8)]);
    assert_buys("--node-types c,a,b --max-nodes 2,1", &[("c", 2), ("a", 1), ("b", 2)]);
}

#[test]
fn no_maximum_is_implied() {
    assert_buys("--node-types c --min-nodes 25", &[("c", 25)]);
}

#[test]
fn counts_by_name_need_no_list_of_types() {
    assert_buys("--min-nodes b=1 --max-nodes c=4", &[("b", 1), ("c", 4), ("a", 5)]);
}

#[test]
fn types_joined_by_a_slash_share_a_count() {
    assert_buys("--node-types c/a,b --max-nodes 4,9", &[("c", 4), ("b", 6)]);
}

#[test]
fn a_price_means_spot_at_no_more_than_that() {
    let spot = plan("--node-types a:0.065 --max-nodes a=3");
    assert_eq!(fleet(&spot), [("a", 3)].into());
    assert!(entries(&spot["nodes"]).iter().all(|nodes| nodes["market"] == "spot"));
    assert_buys("--node-types a:0.01,b", &[("b", 10)]);
}

#[test]
fn a_lone_maximum_caps_the_fleet_and_waiting_is_no_failure() {
    let plan = plan("--max-nodes 6");
    assert_eq!(fleet(&plan), [("c", 6)].into());
    assert_eq!(total_count(&plan["waiting"]), 4);
    assert_eq!(plan["waiting"][0]["reason"], "max-nodes");
}

#[test]
fn the_hourly_limit_counts_volumes() {
    let plan = plan("--max-hourly-cost 0.5");
    assert_eq!(fleet(&plan), [("c", 4)].into());
    assert_eq!(plan["waiting"][0]["reason"], "hourly-cost");
}

#[test]
fn globs_select_and_exclude() {
    assert_buys("--exclude-node-types C,a*", &[("b", 10)]);
    assert_buys("--node-types {a,b} --max-nodes 3", &[("a", 3)]);
}

#[test]
fn malformed_or_contradictory_options_are_refused() {
    for (options, parts) in [
        ("--node-types a --min-nodes 3 --max-nodes 2", ["--min-nodes", "above the maximum of 2"]),
        ("--min-nodes a=3 --max-nodes 2", ["--min-nodes", "above the maximum of 2"]),
        ("--node-types a,b --max-nodes 1,2,3", ["--max-nodes", "3 counts"]),
        ("--max-nodes 1,2", ["--max-nodes", "--node-types"]),
        ("--min-nodes 2", ["--min-nodes", "--node-types"]),
        ("--node-types a,b --max-nodes 1,b=2", ["--max-nodes", "all by name"]),
        ("--max-nodes a=1,A=2", ["--max-nodes", "two counts"]),
        ("--max-nodes -1", ["--max-nodes", "`-1` is not a count"]),
        ("--node-types a:1:2", ["--node-types", "two prices"]),
        ("--node-types a/", ["--node-types", "empty name"]),
        ("--node-types a,,b", ["--node-types", "stray comma"]),
        ("--node-types aa", ["`aa`", "did you mean `a`"]),
        ("--allow old", ["--allow", "previous-generation"]),
        ("--engine sge", ["--engine", "slurm"]),
        ("--cloud ibm", ["--cloud", "azure"]),
        ("--node-storage 0", ["--node-storage", "more than zero"]),
        ("--max-hourly-cost lots", ["--max-hourly-cost", "dollars"]),
    ] {
        run(options).is_refused(&parts);
    }
}

#[test]
fn the_catalog_follows_the_cloud() {
    let sandbox = Sandbox::new().with("tasks.csv", TASKS);
    let outcome = sandbox.run("plan tasks.csv --provisioner gce").exits(0);
    assert_has(&outcome.stdout, &["gcp us-central1, prices of 20"]);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn another_region_than_the_catalogs_is_pointed_out() {
    let sandbox = Sandbox::new().with("tasks.csv", TASKS);
    let notices = |region| sandbox.run(&format!("plan tasks.csv --cloud aws --region {region}"));
    assert_has(&notices("eu-west-2").exits(0).stderr, &["us-east-1", "eu-west-2"]);
    assert_eq!(notices("us-east-1").exits(0).stderr, "");
}

#[test]
fn there_is_only_one_of_this_machine() {
    let sandbox = Sandbox::new().with("tasks.csv", "count,cpus,memory,disk\n9999,1,1MiB,1MiB\n");
    let plan = sandbox.run("plan tasks.csv --catalog local --json").exits(0).json();
    assert_eq!(fleet(&plan), [("local", 1)].into());
    assert!(total_count(&plan["waiting"]) > 0);
}

#[test]
fn spot_without_spot_prices_is_pointed_out_once() {
    let sandbox = Sandbox::new()
        .with("plain.csv", "name,duration\na,1m\nb,1m\n")
        .with("spot.csv", "name,duration,spot\na,1m,true\nb,1m,true\n");
    for command in ["plan", "simulate"] {
        for (options, notices) in [
            ("plain.csv --catalog aws --spot", 1),
            ("spot.csv --catalog azure", 1),
            ("plain.csv --catalog aws", 0),
            ("plain.csv --catalog gcp --spot", 0),
            ("spot.csv --catalog aws --node-types m5.large:0.05", 0),
        ] {
            let stderr = sandbox.run(&format!("{command} {options}")).exits(0).stderr;
            assert_eq!(stderr.matches("no spot prices").count(), notices, "{command} {options}");
        }
    }
}

#[test]
fn a_fixed_disk_larger_than_any_volume_is_refused() {
    run("--node-storage 65537").is_refused(&["--node-storage", "gp3 volume is 64 TiB", "65536"]);
    run("--node-storage 65536").exits(0);
}

#[test]
fn settings_of_the_scratch_are_said_to_have_no_effect_under_azure_batch() {
    let line = "plan - --engine azure-batch --node-storage 100000 --set scratch.backend=thin";
    let outcome = Sandbox::new().run_with_input(line, TASKS).exits(0);
    assert_has(&outcome.stderr, &["--node-storage has no effect", "scratch.backend has no effect"]);
}
