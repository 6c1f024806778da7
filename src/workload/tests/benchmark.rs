use std::fs;

use super::*;

const EXTENDED: &str = include_str!("../../../fuzz/seeds/traces/benchmark");
const LINES: &str = include_str!("../../../fuzz/seeds/traces/benchmark-lines");
const HEADER: &str =
    "s\th:m:s\tmax_rss\tmax_vms\tmax_uss\tmax_pss\tio_in\tio_out\tmean_load\tcpu_time\n";

#[test]
fn an_extended_benchmark_gives_the_rule_and_request_as_a_table_or_as_lines() {
    let read = workload(EXTENDED);
    assert_eq!((kinds(&read), sizes(&read)), (vec!["align"; 2], vec![(4.0, 7630); 2]));
    assert_eq!(uses(&read), [(Some(2.5), Some(1500)), (None, None)]);
    assert_eq!(read.details[0].used.disk_traffic(), Some(Bytes::mib(30)));
    assert_eq!(read.tasks[0].request.disk, Bytes::new(5_000_000_000));
    assert!(read.notices.is_empty(), "{:?}", read.notices);
    assert_eq!(workload(LINES).details, read.details);
}

#[test]
fn the_oldest_benchmarks_give_only_a_time() {
    let read = workload("s\th:m:s\n93784.5\t1 day, 2:03:04.500000\n");
    assert_eq!((seconds(&read), uses(&read)), (vec![Some(93_784)], vec![(None, None)]));
}

#[test]
fn a_folders_jobs_take_their_rules_from_their_paths_and_sizes_from_each_other() {
    let folder = tempfile::tempdir().unwrap();
    for (path, row) in [
        ("benchmarks/align/a.tsv", "60.00\t0:01:00\t900.50\t1\t1\t1\t0\t0\t150.00\t80.00"),
        ("benchmarks/align/b.tsv", "0.01\t0:00:00\t-\t-\t-\t-\t-\t-\t0.00\t0.00"),
        ("benchmarks/a.sort.benchmark.txt", "0.40\t0:00:00\t3.10\t7\t1\t1\t0\t0\t0.00\t0.00"),
        (".snakemake/old.tsv", "1\t0:00:01\t1\t1\t1\t1\t0\t0\t0\t0"),
    ] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{HEADER}{row}\n")).unwrap();
    }
    fs::write(folder.path().join("samples.csv"), "name,cpus\na,1\n").unwrap();
    let read = super::read(folder.path(), &TaskDefaults::default()).unwrap();
    assert_eq!(kinds(&read), ["sort", "align", "align"]);
    assert_eq!(sizes(&read), [(1.0, 256), (2.0, 1024), (2.0, 1024)]);
    assert_eq!(uses(&read), [(None, None), (Some(1.5), Some(900)), (None, None)]);
    assert_has(&read.notices[0], "1 file skipped, being no Snakemake benchmark");
    assert_has(&read.notices[1], "guessed from the files' paths (`align`, `sort`)");
}

#[test]
fn files_that_are_named_one_by_one_keep_the_folders_in_which_they_differ() {
    let folder = tempfile::tempdir().unwrap();
    let paths =
        ["logs/align/liver.tsv", "logs/align/../sort/liver.tsv"].map(|it| folder.path().join(it));
    for path in &paths {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "s\th:m:s\n60\t0:01:00\n").unwrap();
    }
    assert_eq!(kinds(&read_all(&paths, &TaskDefaults::default()).unwrap()), ["align", "sort"]);
}
