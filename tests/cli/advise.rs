//! `snugfit advise`, from files.

use serde_json::{Value, json};

use crate::support::{GIB, Outcome, Sandbox, assert_has, entries, real_traces};

const TABLE: &str = "name,count,duration,cpus,memory,cpus_used,memory_used,workflow\n\
                     sort,4,10m,1,2GiB,1,3GiB,rna\n\
                     call,100,1h,6,36GiB,3.1,5.1GiB,dna\n\
                     zip,1,1s,2,4GiB,,,dna\n";
const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/traces");

fn table() -> Sandbox {
    Sandbox::new().with("t.csv", TABLE)
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

fn each<'a>(advice: &'a Value, field: &str) -> Vec<&'a Value> {
    entries(&advice["kinds"]).iter().map(|kind| &kind[field]).collect()
}

#[test]
fn kinds_come_dearest_first_with_what_they_asked_used_and_should_ask() {
    let advice = table().run("advise t.csv --json").exits(0).json();
    assert_eq!(each(&advice, "kind"), ["call", "sort", "zip"]);
    assert_eq!(each(&advice, "memory_change"), ["lower", "raise", "unmeasured"]);
    assert_eq!(each(&advice, "advised_memory_bytes"), [7 * GIB, 5 * GIB, 4 * GIB]);
    let call = &advice["kinds"][0];
    let expected = json!({"tasks": 100, "cpus": 6, "cpus_used": 3.1, "advised_cpus": 4,
                          "memory_bytes": 36 * GIB, "memory_used_bytes": 5_476_083_303_u64});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&call[field], value, "{field}");
    }
    for field in ["cost", "advised_cost"] {
        let sum: f64 = each(&advice, field).into_iter().map(number).sum();
        assert!((sum - number(&advice[field])).abs() < 1e-9);
    }
    assert!(number(&call["advised_cost"]) < 0.7 * number(&call["cost"]));

    let text = table().run("advise t.csv").exits(0).stdout;
    let remarks = ["sort: a task used more than it asked for", "zip: no use was measured"];
    assert_has(&text, &remarks);
    assert_has(&text, &["as advised, which saves", "Method"]);
}

#[test]
fn the_fleets_options_set_the_prices() {
    let cost = |options: &str| {
        number(&table().run(&format!("advise t.csv --json {options}")).exits(0).json()["cost"])
    };
    assert!(cost("--node-types r5.4xlarge") > cost(""));
    assert!(cost("--catalog gcp --spot") < cost("--catalog gcp"));
    let unfit = table().run("advise t.csv --node-types m5.large").exits(0);
    assert_has(&unfit.stdout, &["call: no node type fits"]);
}

#[test]
fn processes_with_one_name_are_told_apart_by_their_paths() {
    let table = "name\nPIPELINE:CALL_SOMATIC:CALL\nPIPELINE:CALL_GERMLINE:CALL\nPIPELINE:CALL_GERMLINE:SORT\n";
    let text = Sandbox::new().run_with_input("advise -", table).exits(0).stdout;
    assert_has(&text, &["\nSOMATIC:CALL ", "\nGERMLINE:CALL ", "\nSORT "]);
}

#[test]
fn one_workflow_can_be_chosen() {
    let advice = table().run("advise t.csv --workflow rna --json").exits(0).json();
    assert_eq!(each(&advice, "kind"), ["sort"]);
    table().run("advise t.csv --workflow rnb").is_refused(&["--workflow", "`rnb`"]);
}

#[test]
fn a_cached_tasks_peak_holds_the_advice_up() {
    let trace = "name,status,realtime,cpus,memory,peak_rss\n\
                 A (1),CACHED,1h,1,64 GB,20 GB\nA (2),COMPLETED,1h,1,64 GB,1 GB\n";
    let advice = Sandbox::new().run_with_input("advise - --json", trace).exits(0).json();
    assert_eq!(
        (each(&advice, "tasks")[0], each(&advice, "advised_memory_bytes")[0]),
        (&json!(1), &json!(32 * GIB))
    );
}

#[test]
fn settings_hold_only_what_changes() {
    let settings =
        |dialect| table().run(&format!("advise t.csv --format {dialect}")).exits(0).stdout;
    let nextflow = settings("nextflow");
    assert_has(
        &nextflow,
        &[
            "withName: 'call' {\n        cpus = 4\n        memory = { 7.GB * task.attempt }\n",
            "withName: 'sort' {\n        memory = { 5.GB * task.attempt }\n",
        ],
    );
    assert_has(&settings("WDL"), &["# \"call\"\nruntime {\n  cpu: 4\n  memory: \"7 GiB\"\n}\n"]);
    let profile = "set-threads:\n  \"call\": 4\nset-resources:\n  \"call\":\n    mem_mb: 7517\n";
    assert_has(&settings("snakemake"), &[profile]);
    assert!(!nextflow.contains("zip"));
    let advice = table().run("advise t.csv --format nextflow --json").exits(0).json();
    assert_eq!(advice["settings"], nextflow);
    table().run("advise t.csv --format cwl").is_refused(&["nextflow", "wdl", "snakemake"]);
}

#[test]
fn names_stay_text_in_settings() {
    let table =
        "name,cpus,cpus_used\n\"!a'${b}\\\n|.\"\"é\",4,1\nx:y=exit(),4,1\nnf-A_B_(s1),4,1\n";
    let settings = |dialect| {
        Sandbox::new()
            .run_with_input(&format!("advise - --format {dialect}"), table)
            .exits(0)
            .stdout
    };
    let selector =
        r"'\\x{21}a\\x{27}\\x{24}\\x{7b}b\\x{7d}\\x{5c}\\x{a}\\x{7c}[.:]\\x{22}\\x{e9}' {";
    assert_has(&settings("nextflow"), &[selector, "'A[_:]B' {"]);
    let comment = r#"# "!a'${b}\\\U0000000a|.\"\U000000e9""#;
    assert_has(&settings("wdl"), &[&format!("\n{comment}\n")]);
    let profile = settings("snakemake");
    let set: Vec<_> = profile.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(set, ["set-threads:", "  \"A_B\": 1"]);
    assert_has(&profile, &[&format!("{comment} is left out")]);
}

#[test]
fn every_command_takes_every_record_of_a_run_alone_or_together() {
    let files = [
        ("sacct", 6),
        ("cromwell", 4),
        ("benchmark", 2),
        ("benchmark-lines", 2),
        ("listing", 2),
        ("tes-listing", 3),
        ("wfformat-1.0", 2),
        ("older", 2),
    ];
    let run = |command: &str, files: &[(&str, usize)]| {
        let paths = files.iter().map(|(file, _)| format!("{SEEDS}/{file}"));
        Outcome::of(Sandbox::new().command(&format!("{command} --json")).args(paths))
            .exits(0)
            .json()
    };
    for file in files {
        assert_eq!(entries(&run("simulate", &[file])["tasks"]).len(), file.1, "{}", file.0);
        assert!(number(&run("advise", &[file])["cost"]) > 0.0, "{}", file.0);
    }
    assert_eq!(entries(&run("simulate", &files)["tasks"]).len(), 23);
    assert!(!entries(&run("plan", &files)["nodes"]).is_empty());
    assert!(number(&run("compare", &files)["cells"][0]["cost"]) > 0.0);
    // One Slurm job and one TES task have not ended.
    assert_eq!(each(&run("advise", &files), "tasks").into_iter().map(number).sum::<f64>(), 21.0);
}

#[test]
fn with_no_file_and_no_server_both_are_named() {
    Sandbox::new().run("advise --state-dir absent").is_refused(&["no FILE", "server"]);
}

#[test]
#[ignore = "needs the published traces under SNUGFIT_TEST_DATA"]
fn advice_on_published_traces_is_safe_and_saves() {
    let mut savings = 0;
    for trace in real_traces() {
        let run = |options: &str| {
            Outcome::of(Sandbox::new().command(&format!("advise {options}")).arg(&trace)).exits(0)
        };
        let advice = run("--json").json();
        for kind in entries(&advice["kinds"]) {
            let (advised, peak) = (&kind["advised_memory_bytes"], &kind["memory_used_bytes"]);
            let is_set = ["lower", "raise", "set"].iter().any(|it| kind["memory_change"] == *it);
            let margin = if is_set { 1.2 } else { 1.0 };
            assert!(number(advised) >= margin * peak.as_f64().unwrap_or(0.0), "{kind}");
            assert_eq!(number(&kind["advised_cpus"]).fract(), 0.0, "{kind}");
            assert_eq!(kind["unpriced"], 0, "{kind}");
        }
        assert!(each(&advice, "cost").into_iter().map(number).rev().is_sorted());
        assert!(run("").stdout.lines().count() <= 45, "{}", trace.display());
        savings += usize::from(number(&advice["advised_cost"]) < 0.9 * number(&advice["cost"]));
    }
    assert!(savings >= 3, "only {savings} traces save a tenth");
}
