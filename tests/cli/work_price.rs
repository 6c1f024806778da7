//! Nodes are bought by the price of the work, with disks to suit, inside limits on the whole bill.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Sandbox, assert_has, entries, fleet};

/// `fast` costs half as much again as `slow` by the hour, and half as much for the work.
const TYPES: &str = "name,vcpus,memory_mib,price_on_demand,price_spot,speed\n\
    slow,4,16384,0.2,,1\nfast,4,16384,0.3,0.18,3\n";
const ON_TYPES: &str = "--catalog types.csv";

fn run(types: &str, tasks: &str, line: &str) -> Value {
    let sandbox = Sandbox::new().with("types.csv", types).with("tasks.csv", tasks);
    sandbox.run(&format!("{line} tasks.csv --json")).exits(0).json()
}

fn plan(tasks: &str, options: &str) -> Value {
    run(TYPES, tasks, &format!("plan {options}"))
}

fn simulate(types: &str, tasks: &str, options: &str) -> Value {
    run(types, tasks, &format!("simulate {ON_TYPES} {options}"))
}

fn figure(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// One field of the nodes that were launched at this hour or later.
fn launched_from<'a>(report: &'a Value, hour: f64, field: &str) -> BTreeSet<&'a str> {
    let late =
        entries(&report["nodes"]).iter().filter(|it| figure(&it["launched_at"]) >= hour * 3600.0);
    late.map(|node| node[field].as_str().expect("text")).collect()
}

#[test]
fn a_plan_takes_the_lowest_price_for_the_work_unless_the_hourly_price_is_preferred() {
    let tasks = "cpus,memory\n16,49GiB\n";
    let node = |options| plan(tasks, &format!("--catalog aws {options}"))["nodes"][0].clone();
    let (by_work, by_hour) = (node(""), node("--prefer hourly-price"));
    assert_eq!(by_hour["type"], "m5a.4xlarge");
    assert!(figure(&by_work["hourly_cost"]) > figure(&by_hour["hourly_cost"]));
    assert!(figure(&by_work["work_cost"]) < 0.5 * figure(&by_hour["work_cost"]));
    let expected = figure(&by_work["hourly_cost"]) / figure(&by_work["speed"]);
    assert!((figure(&by_work["work_cost"]) - expected).abs() < 1e-6);
}

#[test]
fn a_tie_goes_to_the_faster_in_a_plan_and_in_a_run() {
    let header = "name,vcpus,memory_mib,price_on_demand,speed\n";
    for rows in ["a,4,16384,0.1,1\nz,4,16384,0.3,3\n", "z,4,16384,0.1,1.1\na,4,16384,0.1,1.0\n"] {
        let plan =
            run(&format!("{header}{rows}"), "count,cpus\n3,4\n", &format!("plan {ON_TYPES}"));
        assert_eq!(plan["nodes"][0]["type"], "z");
    }
    let equal = format!("{header}a,4,16384,0.1,1\nz,4,16384,0.1,2\n");
    let sleepers = "name,cpus,cpus_used,submit\nnap,4,0,0h\nnap,4,0,1h\n";
    assert_eq!(launched_from(&simulate(&equal, sleepers, ""), 0.0, "type"), ["z"].into());
}

#[test]
fn an_hourly_limit_stays_hourly() {
    let bought = |limit| {
        let plan =
            plan("count,cpus,disk\n4,4,0\n", &format!("{ON_TYPES} --max-hourly-cost {limit}"));
        ["fast", "slow"].map(|name| fleet(&plan).get(name).copied().unwrap_or_default())
    };
    assert_eq!(["1.2", "1", "0.8"].map(bought), [[4, 0], [2, 2], [0, 4]]);
}

#[test]
fn a_backlog_under_an_hourly_limit_runs_on_the_nodes_that_get_most_done() {
    let report = simulate(TYPES, "count,cpus,disk,duration\n40,4,0,1h\n", "--max-hourly-cost 1.2");
    assert_eq!(launched_from(&report, 0.0, "type"), ["fast"].into());
}

#[test]
fn a_kind_that_only_sleeps_goes_back_to_the_cheapest_node_by_the_hour() {
    let waves = (1..=5).map(|hour| format!("nap,8,2,6GiB,0.01,10m,{hour}h\n")).collect::<String>();
    let tasks = format!(
        "name,count,cpus,memory,cpus_used,duration,submit\nnap,1,2,6GiB,0.01,10m,0h\n{waves}"
    );
    for catalog in ["aws", "gcp", "azure"] {
        let cost = |prefer| {
            figure(
                &run("", &tasks, &format!("simulate --catalog {catalog} --prefer {prefer}"))["cost"],
            )
        };
        let (by_work, by_hour) = (cost("work"), cost("hourly-price"));
        assert!(by_work <= 1.05 * by_hour, "{catalog}: {by_work} against {by_hour}");
    }
}

#[test]
fn each_kind_gets_the_speed_that_pays_for_it() {
    let later = |cpus_used, duration| {
        let row = |hour| format!("step,4,{cpus_used},{duration},{hour}h\n");
        let tasks = format!("name,cpus,cpus_used,duration,submit\n{}{}", row(0), row(2));
        let report = simulate(TYPES, &tasks, "");
        launched_from(&report, 1.0, "type").into_iter().collect::<String>()
    };
    assert_eq!(later("0.8", "30m"), "fast");
    assert_eq!(later("0.3", "30m"), "slow");
    // Nearly all of this one's bill is for its node's boot.
    assert_eq!(later("4", "5s"), "slow");
}

#[test]
fn throughput_follows_the_tasks_up_to_the_machines_limit_and_is_priced_in() {
    let types = "name,vcpus,memory_mib,price_on_demand,disk_mib_s\nbig,64,262144,3,1000\n";
    let node = |tasks: &str, options| {
        let tasks = format!("count,cpus,disk\n{tasks}\n");
        run(types, &tasks, &format!("plan {ON_TYPES} {options}"))["nodes"][0].clone()
    };
    let throughput = |tasks| node(tasks, "")["scratch_mib_s"].clone();
    assert_eq!(["1,1,1GiB", "48,1,1GiB", "48,1,90GiB"].map(throughput), [125, 384, 1000]);
    assert_eq!(throughput("1,1,0"), Value::Null);

    let (fast, plain) =
        (node("48,1,90GiB", ""), node("48,1,90GiB", "--set scratch.throughput=125"));
    assert_eq!(plain["scratch_mib_s"], 125);
    let more = figure(&fast["hourly_cost"]) - figure(&plain["hourly_cost"]);
    assert!((more - (875.0 * 0.04 + 1000.0 * 0.005) / 730.0).abs() < 2e-6, "{more}");

    let limit = format!("--max-hourly-cost {}", plain["hourly_cost"]);
    assert_eq!(node("48,1,90GiB", &limit), plain, "no task waits for the price of throughput");
    let limit = format!("--max-hourly-cost {}", figure(&plain["hourly_cost"]) + 0.02);
    let affordable = figure(&node("48,1,90GiB", &limit)["scratch_mib_s"]);
    assert!((400.0..=490.0).contains(&affordable), "{affordable}");
}

#[test]
fn a_small_task_with_a_vast_disk_gets_a_machine_that_can_fill_it() {
    let types = "name,vcpus,memory_mib,price_on_demand,disk_mib_s\n\
        narrow,1,4096,0.05,20\nwide,4,16384,0.2,300\n";
    for (disk, name) in [("20GiB", "narrow"), ("2TiB", "wide")] {
        let tasks = format!("cpus,disk\n1,{disk}\n");
        assert_eq!(run(types, &tasks, &format!("plan {ON_TYPES}"))["nodes"][0]["type"], name);
        assert_eq!(simulate(types, &tasks, "")["nodes"][0]["type"], name);
    }
}

#[test]
fn under_a_limit_kinds_that_wait_and_kinds_that_compute_each_get_their_own_type() {
    let rows = |count, hour| format!("nap,{count},4,0,30m,{hour}h\nsum,{count},4,4,30m,{hour}h\n");
    let tasks = format!("name,count,cpus,cpus_used,duration,submit\n{}{}", rows(1, 0), rows(3, 2));
    let report = simulate(TYPES, &tasks, "--max-nodes 5 --as-requested");
    let type_of = |task: &Value| {
        let node = entries(&report["nodes"]).iter().find(|node| node["id"] == task["node"]);
        node.expect("a node")["type"].clone()
    };
    let first_round = entries(&report["tasks"]).iter().filter(|it| it["started_at"] == 7260);
    let computing =
        first_round.filter(|it| it["name"].as_str().is_some_and(|it| it.starts_with("sum")));
    assert_eq!(computing.map(type_of).collect::<Vec<_>>(), ["fast", "fast"]);
    assert_eq!(launched_from(&report, 1.0, "type"), ["fast", "slow"].into());
}

/// Two tasks that each move 900 GiB in an hour at best, the second after the first has ended.
fn heavy_io(types: &str, options: &str) -> (Value, f64) {
    let row = |hour| format!("sort,4,1,20GiB,1h,450GiB,450GiB,{hour}h\n");
    let header = "name,cpus,cpus_used,disk,duration,bytes_read,bytes_written,submit\n";
    let report = simulate(types, &format!("{header}{}{}", row(0), row(10)), options);
    let last = &report["tasks"][1];
    let hours = (figure(&last["ended_at"]) - figure(&last["started_at"])) / 3600.0;
    (report, hours)
}

#[test]
fn a_kind_that_waited_for_its_disk_gets_a_faster_one() {
    let header =
        "name,vcpus,memory_mib,price_on_demand,disk_mib_s,local_disk_gib,local_disk_mib_s\n";
    let narrow = "narrow,4,16384,0.20,50,,\n";
    for (other, name) in
        [("wide,4,16384,0.24,900,,\n", "wide"), ("nvme,4,16384,0.24,50,200,900\n", "nvme")]
    {
        let (report, hours) = heavy_io(&format!("{header}{narrow}{other}"), "");
        assert_eq!(report["nodes"][0]["type"], "narrow");
        assert_eq!(launched_from(&report, 10.0, "type"), [name].into());
        assert!((hours - 1.0).abs() < 0.01, "{hours}");
    }
}

#[test]
fn a_volume_whose_throughput_follows_its_size_is_made_larger_for_measured_io() {
    let types = "name,vcpus,memory_mib,price_on_demand\nn2-standard-4,4,16384,2\n";
    let hours = |options| heavy_io(types, &format!("--cloud gcp {options}")).1;
    assert!((hours("") - 1.0).abs() < 0.01);
    assert!(hours("--node-storage 30") > 1.5);
}

#[test]
fn spot_is_bought_only_while_it_is_cheaper_after_the_work_that_it_loses() {
    let markets = |duration| {
        let tasks = format!(
            "name,count,cpus,duration,submit\nrun,4,4,{duration},0h\nrun,4,4,{duration},500h\n"
        );
        let report = simulate(TYPES, &tasks, "--spot");
        launched_from(&report, 500.0, "market").into_iter().collect::<String>()
    };
    assert_eq!([markets("30m"), markets("100h")], ["spot", "on-demand"]);
}

#[test]
fn day_long_tasks_on_an_unreliable_cloud_cost_no_more_for_being_allowed_spot() {
    let tasks = "count,cpus,memory,duration\n200,4,8GiB,24h\n";
    let cost =
        |spot| figure(&run("", tasks, &format!("simulate --catalog gcp --faults {spot}"))["cost"]);
    assert!(cost("--spot") <= cost(""));
}

#[test]
fn boot_disks_and_addresses_are_inside_the_price_and_the_limit() {
    let on = |options: &str| plan("cpus,disk\n2,0\n", options);
    let extras = |options: &str| figure(&on(options)["extras_hourly_cost"]);
    for (options, monthly, address) in [
        ("--catalog aws", 30.0 * 0.08, 0.005),
        ("--catalog aws --set cloud.aws.public_ip=false --set cloud.aws.boot_disk=100", 8.0, 0.0),
        ("--catalog gcp --node-types n2-standard-2 --set cloud.gcp.public_ip=true", 3.0, 0.005),
        ("--catalog gcp --node-types n4-standard-2", 2.4, 0.0),
        ("--catalog azure --set cloud.azure.boot_disk=33", 4.8, 0.0),
        ("--catalog types.csv --cloud aws", 2.4, 0.005),
        (ON_TYPES, 0.0, 0.0),
    ] {
        assert!((extras(options) - monthly / 730.0 - address).abs() < 2e-6, "{options}");
    }
    let limited = |limit| on(&format!("--node-types m5.large --max-hourly-cost {limit}"));
    assert_eq!(limited("0.1")["waiting"][0]["reason"], "hourly-cost");
    assert_eq!(limited("0.105")["hourly_cost"], 0.104_288);
}

#[test]
fn the_catalog_lists_types_by_the_preferred_price_and_shows_both() {
    let sandbox = Sandbox::new().with("types.csv", TYPES);
    let first = |options| {
        sandbox.run(&format!("catalog {ON_TYPES} --json {options}")).exits(0).json()["node_types"]
            [0]
        .clone()
    };
    let fast = first("");
    assert_eq!((&fast["name"], &fast["speed"]), (&"fast".into(), &3.into()));
    assert_eq!([&fast["price_on_demand"], &fast["work_price_on_demand"]], [0.3, 0.1]);
    assert_eq!(first("--prefer hourly-price")["name"], "slow");
    assert_has(
        &sandbox.run(&format!("catalog {ON_TYPES}")).exits(0).stdout,
        &["$0.3000   3.00  $0.1000"],
    );
    let burstable = sandbox.run("catalog --json --node-types t3.large").exits(0).json();
    assert_eq!(burstable["node_types"][0]["speed"], Value::Null);
    sandbox.run("catalog --prefer speed").is_refused(&["--prefer", "work", "hourly-price"]);
}
