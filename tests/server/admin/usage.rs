//! What tasks asked for, had reserved, used and cost.

use rustix::process::geteuid;

use super::*;
use crate::support::Setup;

const NODES: &str =
    "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\nsmall,3,900,800,0.5\n";
const MIB: u64 = 1 << 20;

#[test]
#[ignore = "needs root and bubblewrap"]
fn the_listing_why_and_tes_agree_on_what_was_reserved_used_and_spent() {
    assert!(geteuid().is_root(), "this test needs root");
    let options = "--runtime host --catalog nodes.csv --set scale.batch_window=0s \
                   --set sizing.enabled=true";
    let server = Setup::new(options).file("nodes.csv", NODES).start();
    // The time is the input here: a task that mostly sleeps uses a part of a cpu.
    let line = "head -c 40M /dev/zero | tail -n 1 > /dev/null; sleep 2";
    let ids = ["one", "two"].map(|name| server.create(&shell_task(name, line)));
    let [shown, _] = ids.each_ref().map(|id| server.await_state(id, "COMPLETE"));
    server.await_state(&submit(&server, "unfit", "other", 64), "SYSTEM_ERROR");
    run(&server, "down").prints(&[]);

    let tasks = run(&server, "tasks --json").json()["tasks"].take();
    let (unfit, task) = (&tasks[0], &tasks[2]);
    let figures = ["reserved_cpus", "reserved_memory_bytes", "cpus_used", "memory_used_bytes"];
    assert_eq!(figures.map(|key| unfit.get(key)), [Some(&Value::Null); 4]);
    let [reserved_cpus, reserved_memory, cpus, memory] =
        figures.map(|key| task[key].as_f64().unwrap_or_else(|| panic!("no {key} in {task:#}")));
    // With nothing known of its kind, a task reserves all of its first cpu.
    assert_eq!(reserved_cpus, 1.0, "{task:#}");
    assert!(reserved_memory < (256 * MIB) as f64, "{task:#}");
    assert!(cpus < 0.9 && (40 * MIB..200 * MIB).contains(&(memory as u64)), "{task:#}");
    assert_eq!([&task["restarts"], &task["node_type"]], [&json!(0), &json!("small")]);

    let metadata = &shown["logs"][0]["metadata"];
    assert_eq!(metadata["reserved_cpus"], reserved_cpus.to_string());
    assert_eq!(metadata["cpus_used"], cpus.to_string());
    run(&server, "why one").prints(&["of memory reserved", "cpus on average"]);
    assert_eq!(run(&server, "why one --json").json()["cost"]["total"], task["cost"]);

    let micros = |dollars: &Value| (dollars.as_f64().expect("dollars") * 1e6).round() as u64;
    let bill = run(&server, "cost --json").json();
    let rows = bill["rows"].as_array().expect("a list").iter().filter(|row| row["tasks"] != 0);
    let of_tasks: u64 = each(&tasks, "cost").iter().map(micros).sum();
    assert!(
        of_tasks > 0 && of_tasks == rows.map(|row| micros(&row["total"])).sum::<u64>(),
        "{bill:#}"
    );
    assert_has(&server.get("/metrics").text, &["task_restarts_total{cause=\"straggler\"} 0"]);
}
