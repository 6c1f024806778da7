//! `snugfit history`.

use rustix::process::Signal;

use super::*;
use crate::support::Setup;

const GIB: u64 = 1 << 30;
const HEADER: &str = "name,cpus,memory,duration,cpus_used,memory_used\n";
const IMPORT: &str = "/api/v1/history/import";

/// A dry run, with a file of 40 tasks that use an eighth of the 4 cpus and 16 GiB that they ask for.
fn with_an_earlier_run(options: &str) -> Server {
    let rows = (0..40).map(|sample| format!("align ({sample}),4,16GiB,1h,0.5,2GiB\n"));
    let table = HEADER.to_owned() + &rows.collect::<String>() + "QC:STATS,1,1GiB,1m,1,1GiB\n";
    let line = format!("--dry-run --cloud aws --set scale.batch_window=0s {options}");
    Setup::new(&line).file("earlier.csv", table).start()
}

/// The cpus and bytes that are kept for a new task of the kind `align`.
fn reserved_for_a_task(server: &Server) -> [f64; 2] {
    let mut task = shell_task("align (new)", "true");
    task["resources"] = json!({"cpu_cores": 4, "ram_gb": 16});
    let id = server.create(&task);
    server.await_dry_run_node(&id);
    let reserved = server.get("/api/v1/overview").ok()["reserved"].take();
    server.cancel(&id);
    ["cpus", "memory_bytes"].map(|key| reserved[key].as_f64().expect("a number"))
}

fn kinds(server: &Server) -> Vec<Value> {
    each(&run(server, "history --json").json()["kinds"], "kind")
}

#[test]
fn an_import_lowers_reservations_until_its_kind_is_forgotten_and_both_outlast_a_kill() {
    let mut server = with_an_earlier_run("");
    run(&server, "history").prints(&["Nothing has been learned", "history import"]);
    let cold = reserved_for_a_task(&server);
    run(&server, "history import earlier.csv").prints(&["41 tasks of 2 kinds"]);
    let warm = reserved_for_a_task(&server);
    assert!(warm[0] < 0.7 * cold[0] && warm[1] < 0.7 * cold[1], "{warm:?} after {cold:?}");
    run(&server, "history show").prints(&["align", "4 cpus, 16 GiB", "0.5 cpus, 2 GiB"]);

    let history = run(&server, "history --json").json();
    let align = &history["kinds"][1];
    assert_eq!([&align["tasks"], &align["highest_memory_bytes"]], [40, 2 * GIB]);
    assert!(align["reserved_memory_bytes"].as_u64().is_some_and(|it| it < 8 * GIB), "{align:#}");
    server.end(Signal::KILL);
    server.restart();
    assert_eq!(run(&server, "history --json").json(), history);
    assert_eq!(reserved_for_a_task(&server), warm);

    assert_eq!(run(&server, "history forget align --json").json(), json!({"forgotten": "align"}));
    assert_eq!(reserved_for_a_task(&server), cold);
    server.end(Signal::KILL);
    server.restart();
    assert_eq!(kinds(&server), ["QC:STATS"]);
}

#[test]
fn an_unknown_kind_is_refused_with_the_nearest() {
    let server = with_an_earlier_run("--as-requested");
    let imported = run(&server, "history import earlier.csv --json").json();
    assert_eq!(imported, json!({"tasks": 41, "kinds": 2}));
    run(&server, "history forget stats").is_refused(&["did you mean `QC:STATS`?"]);
    run(&server, "history forget ../call").is_refused(&["`../call`; `snugfit history` lists"]);
    run(&server, "history").prints(&["align", "QC:STATS", "sizing is off"]);
}

#[test]
fn a_file_says_what_it_lacks_and_a_bad_one_stops_the_whole_import() {
    let server = with_an_earlier_run("");
    let write = |name, text: &str| std::fs::write(server.setup.path(name), text).unwrap();
    write("asked.csv", "name,cpus\nsort,2\n");
    write("timed.csv", "name,duration\nsort,5m\n");
    write("long.csv", &format!("{HEADER}{},1,1GiB,1m,1,1GiB\n", "x".repeat(5000)));
    for (file, fault) in
        [("asked.csv", "no task's duration"), ("none.csv", ""), ("long.csv", "4096")]
    {
        run(&server, &format!("history import earlier.csv {file}")).is_refused(&[file, fault]);
    }
    run(&server, "history import earlier.csv --measured-on abacus").is_refused(&["--measured-on"]);
    assert_eq!(kinds(&server), [""; 0]);

    let imported = run(&server, "history import timed.csv --measured-on 2").prints(&["1 task"]);
    imported.notes(&["timed.csv gives no use of cpus or memory"]);
    let sort = run(&server, "history --json").json()["kinds"][0].take();
    let seconds = sort["run_seconds"].as_f64().unwrap();
    assert!((600.0..900.0).contains(&seconds) && sort["cpus_used"].is_null(), "{sort:#}");
}

#[test]
fn a_large_file_goes_in_batches_and_the_number_of_kinds_stays_bounded() {
    let server = with_an_earlier_run("");
    let path = "PIPELINE:".repeat(10);
    let rows = (0..12_000).map(|step| format!("{path}STEP{step}X (s1),2,4GiB,1m,1,1GiB\n"));
    let table = HEADER.to_owned() + &rows.collect::<String>();
    assert!(table.len() > 1 << 20);
    std::fs::write(server.setup.path("large.csv"), table).unwrap();
    run(&server, "history import large.csv").prints(&["12,000 tasks of 12,000 kinds"]);
    assert!((9000..=10_000).contains(&kinds(&server).len()));
}

#[test]
fn the_route_refuses_impossible_figures_and_survives_the_extremes_that_it_accepts() {
    let mut server = with_an_earlier_run("");
    let task = json!({"kind": "align", "cpus": 1, "memory_bytes": GIB, "run_seconds": 60});
    let with = |changes: Value| {
        let mut task = task.clone();
        task.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        task
    };
    for (field, value) in [
        ("cpus", json!(-1)),
        ("cpus_used", json!(1e30)),
        ("memory_used_bytes", json!(u64::MAX)),
        ("run_seconds", json!(1e12)),
    ] {
        let tasks = json!({"tasks": [task, with(json!({field: value}))]});
        server.post(IMPORT, &tasks).is_refused(400, &[&format!("tasks[1].{field}")]);
    }
    server.post(IMPORT, &json!({"tasks": [with(json!({"cpu": 1}))]})).is_refused(400, &["`cpu`"]);
    server.post(IMPORT, &json!({"tasks": vec![&task; 20_000]})).is_refused(413, &["1 MiB"]);
    assert_eq!(kinds(&server), [""; 0]);

    let most = 100_u64 << 50;
    let extremes =
        [(0, 0, 0), (0, most, 3e8 as u64), (1_000_000, 0, 0), (1_000_000, most, 3e8 as u64)];
    let tasks = extremes.into_iter().flat_map(|(cpus, bytes, seconds)| {
        let used = json!({"cpus_used": cpus, "memory_used_bytes": bytes, "run_seconds": seconds});
        [json!({"cpus": 0, "memory_bytes": 0}), json!({"cpus": 4, "memory_bytes": 16 * GIB})].map(
            |mut all| {
                all.as_object_mut().unwrap().extend(used.as_object().unwrap().clone());
                with(all)
            },
        )
    });
    server.post(IMPORT, &json!({"tasks": Vec::from_iter(tasks)})).ok();
    let history = run(&server, "history --json").json();
    server.restart();
    assert_eq!(run(&server, "history --json").json(), history);
    assert!(reserved_for_a_task(&server)[0] <= 4.0);
}
