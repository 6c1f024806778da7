//! Task files, as the binary reads them.

use std::{env, fs::File, path::PathBuf};

use serde_json::Value;

use crate::support::{Outcome, Sandbox, assert_has, entries};

fn task_count(plan: &Value) -> u64 {
    let count = |entry: &Value| entry["count"].as_u64().expect("a count");
    let sum = |list| entries(list).iter().map(count).sum::<u64>();
    let placed = entries(&plan["nodes"]).iter().map(|node| count(node) * sum(&node["tasks"]));
    placed.sum::<u64>() + sum(&plan["waiting"]) + sum(&plan["unfit"])
}

#[test]
fn the_format_is_told_from_the_content_and_notices_go_to_standard_error() {
    let trace = "name\tstatus\trealtime\tpeak_rss\nA\tCOMPLETED\t1s\t1 GB\nB\tCACHED\t1s\t1 GB\n";
    let planned = Sandbox::new().run_with_input("plan - --json", trace).exits(0);
    assert_eq!(task_count(&planned.json()), 1);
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
#[ignore = "needs the published traces under SNUGFIT_TEST_DATA"]
fn published_traces_are_planned_in_full_on_every_catalog() {
    let data = PathBuf::from(env::var_os("SNUGFIT_TEST_DATA").expect("SNUGFIT_TEST_DATA is set"));
    for (file, tasks) in [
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
    ] {
        for catalog in ["aws", "gcp", "azure"] {
            let sandbox = Sandbox::new();
            let mut command = sandbox.command(&format!("plan --json --catalog {catalog}"));
            let planned = Outcome::of(command.arg(data.join("traces").join(file))).exits(0);
            assert_eq!(task_count(&planned.json()), tasks, "{file} on {catalog}");
        }
    }
}
