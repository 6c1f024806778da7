//! Advice from a server, and from its listings saved as files.

use serde_json::{Value, json};

use super::{await_answer, each, run, submit};
use crate::support::{Server, TASKS, shell_task};

const MIB: u64 = 1 << 20;

#[test]
fn every_page_of_ended_tasks_is_read() {
    let server = Server::dry_run();
    run(&server, "advise").prints(&["nothing to advise on"]);
    for _ in 0..1001 {
        submit(&server, "huge", "rna", 5000);
    }
    await_answer(&server, "tasks?state=failed&page_size=1", |page| page["count"] == 1001);
    run(&server, "advise").notes(&["the server: 1001 tasks skipped, having ended without a start"]);
}

#[test]
#[ignore = "needs root, cgroups and bubblewrap"]
fn a_server_and_its_listings_give_the_same_advice_from_real_use() {
    let server = Server::on_host();
    // `tail` holds a line with no end in memory.
    let mut task = shell_task("hold (1)", "(head -c 100M /dev/zero; sleep 2) | tail >/dev/null");
    task["resources"] = json!({"cpu_cores": 2, "ram_gb": 2, "disk_gb": 0.25});
    server.await_state(&server.create(&task), "COMPLETE");

    let from_server = run(&server, "advise --json").json();
    let kind = &from_server["kinds"][0];
    assert_eq!(each(&from_server["kinds"], "kind"), ["hold"]);
    let peak = kind["memory_used_bytes"].as_u64().expect("a peak");
    assert!((100 * MIB..200 * MIB).contains(&peak), "{kind}");
    assert_eq!([&kind["advised_cpus"], &kind["advised_memory_bytes"]], [1, 512 * MIB]);

    let from_file = |listing: Value| {
        std::fs::write(server.setup.path("listing.json"), listing.to_string()).expect("a file");
        run(&server, "advise listing.json --json")
    };
    assert_eq!(from_file(run(&server, "tasks --json").json()).json(), from_server);
    let from_tes = from_file(server.get(&format!("{TASKS}?view=FULL")).ok()).json();
    for field in ["kind", "cpus", "memory_bytes", "memory_used_bytes", "advised_cpus"] {
        assert_eq!(from_tes["kinds"][0][field], kind[field], "{field}");
    }
    from_file(server.get(TASKS).ok()).is_refused(&["MINIMAL", "view=FULL"]);
}

#[test]
#[ignore = "needs root, cgroups and bubblewrap"]
fn a_task_that_was_killed_for_memory_is_advised_more() {
    let server = Server::on_host();
    let id = server.create(&shell_task("greedy", "tail /dev/zero"));
    server.await_state(&id, "EXECUTOR_ERROR");
    let kind = &run(&server, "advise --json").json()["kinds"][0];
    assert_eq!([&kind["killed_for_memory"], &kind["memory_change"]], [&json!(1), &json!("raise")]);
}
