//! Task files, as the binary reads them.

use std::fs::File;

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_has, entries, real_traces, total_count};

fn placed_count(plan: &Value) -> u64 {
    let on_nodes =
        |nodes: &Value| nodes["count"].as_u64().expect("a count") * total_count(&nodes["tasks"]);
    entries(&plan["nodes"]).iter().map(on_nodes).sum()
}

#[test]
fn the_format_is_detected_from_the_content_and_notices_go_to_standard_error() {
    let trace = "name\tstatus\trealtime\tpeak_rss\nA\tCOMPLETED\t1s\t1 GB\nB\tCACHED\t1s\t1 GB\n";
    let planned = Sandbox::new().run_with_input("plan - --json", trace).exits(0);
    assert_eq!(placed_count(&planned.json()), 1);
    assert_has(&planned.stderr, &["standard input", "1 cached task", "measured peak"]);
}

#[test]
fn what_is_no_task_file_is_refused() {
    let sandbox = Sandbox::new();
    let huge = File::create(sandbox.path().join("huge.csv")).expect("a file");
    huge.set_len(3 << 30).expect("a sparse file");
    sandbox.run("plan huge.csv").is_refused(&["huge.csv", "limit of 2 GiB"]);
    sandbox.run("plan /dev/zero").is_refused(&["/dev/zero", "not UTF-8 text"]);
    sandbox.run("plan absent.csv").is_refused(&["absent.csv", "No such file"]);
    sandbox.run("plan .").is_refused(&["directory"]);
    sandbox.run("plan -").is_refused(&["standard input", "empty"]);
}

#[test]
fn json_under_a_comment_or_in_a_code_fence_is_named_as_such() {
    let task = "{\n  \"name\": \"a\",\n  \"executors\": [{\"command\": [\"true\"]}]\n}\n";
    for text in [format!("# mine\n{task}"), format!("```json\n{task}```\n")] {
        Sandbox::new().with("t.json", text).run("plan t.json").is_refused(&["all but the JSON"]);
    }
    Sandbox::new().run_with_input("plan -", "# mine\n[2] draft\nname,cpus\na,1\n").exits(0);
}

#[test]
#[ignore = "needs the published traces under SNUGFIT_TEST_DATA"]
fn published_traces_are_planned_in_full_on_every_catalog() {
    let task_counts = [
        ("cws-ampliseq.csv", 144),
        ("cws-chipseq.csv", 598),
        ("ichnos-fastqc.csv", 4),
        ("makeflow-blast-large.json", 103),
        ("nextflow-rnaseq.json", 197),
        ("openproblems.txt", 1368),
        ("pegasus-1000genome-22ch.json", 902),
        ("pegasus-montage-2mass-04d.json", 1312),
        ("sarek-human-requests.txt", 9),
        ("sarek-wgs-calling.tsv", 1587),
        ("sarek-wgs-fastp12.tsv", 307),
        // 60 of its 4,519 rows are cached.
        ("sarek-wgs-intervals40.tsv", 4459),
    ];
    let traces = real_traces();
    for (file, _) in task_counts {
        assert!(traces.iter().any(|trace| trace.ends_with(file)), "{file} is missing");
    }
    for trace in &traces {
        let placed = ["aws", "gcp", "azure"].map(|catalog| {
            let run = |json| {
                let line = format!("plan --catalog {catalog} {json}");
                Outcome::of(Sandbox::new().command(&line).arg(trace)).exits(0)
            };
            assert!(run("").stdout.lines().count() <= 45, "{} on {catalog}", trace.display());
            let plan = run("--json").json();
            assert_eq!(total_count(&plan["waiting"]) + total_count(&plan["unfit"]), 0);
            placed_count(&plan)
        });
        let known = task_counts.iter().find(|(file, _)| trace.ends_with(file));
        let tasks = known.map_or(placed[0], |&(_, tasks)| tasks);
        assert!(tasks > 0 && placed == [tasks; 3], "{}: {placed:?}", trace.display());
    }
}
