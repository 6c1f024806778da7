use super::*;

/// Each task's submit time and duration, in milliseconds.
fn times(workload: &Workload) -> Vec<(u128, u128)> {
    let times = |task: &Details| (task.submit.as_millis(), task.duration.unwrap().as_millis());
    workload.details.iter().map(times).collect()
}

#[test]
fn raw_and_human_units_give_the_same_tasks() {
    let header = "name\tstatus\tsubmit\tduration\trealtime\tcpus\tmemory\tdisk\tpeak_rss\n";
    let raw = workload(&format!(
        "{header}MAP_2 (b)\tCOMPLETED\t1700000061500\t900000\t62000\t4\t6442450944\t-\t1000\n\
        INDEX\tCOMPLETED\t1700000000000\t5000\t850\t1\t536870912\t107374182400\t0\n"
    ));
    let human = workload(&format!(
        "{header}MAP_2 (b)\tCOMPLETED\t2023-11-15 00:00:31.500\t15m\t1m 2s\t4\t6 GB\t-\t1000 B\n\
        INDEX\tCOMPLETED\t2023-11-14 23:59:30.000\t5s\t850ms\t1\t512 MB\t100 GB\t0\n"
    ));
    assert_eq!(sizes(&raw), [(4.0, 6144), (1.0, 512)]);
    assert_eq!(times(&raw), [(61_500, 62_000), (0, 850)]);
    assert_eq!(kinds(&raw), ["MAP_2", "INDEX"]);
    assert!(raw.notices.is_empty());
    assert_eq!((raw.tasks, raw.details), (human.tasks, human.details));
}

#[test]
fn a_date_with_one_meaning_is_read_in_other_spellings() {
    for (date, submit) in [
        ("2024/02/01 00:00:31.500", 61_500),
        ("01.02.2024 00:00:31.500", 61_500),
        ("1 Feb 2024 00:00:31.500", 61_500),
        ("1.2.2024 0:00:31", 61_000),
    ] {
        let read = workload(&format!("name,submit,realtime\nA,2024-01-31 23:59:30,5\nB,{date},5"));
        assert_eq!(times(&read), [(0, 5), (submit, 5)], "{date}");
    }
}

#[test]
fn use_comes_from_the_counters_of_storage_and_not_of_characters() {
    let read =
        workload("name,%cpu,peak_rss,rchar,wchar,read_bytes,write_bytes\nA,250.5,7,90,80,9,8\n");
    let [memory, bytes_read, bytes_written] = [7, 9, 8].map(|it| Some(Bytes::new(it)));
    let cpus = Some(Millicores::new(2505));
    assert_eq!(read.details[0].used, Use { cpus, memory, bytes_read, bytes_written });
    let default_fields = workload("name,%cpu,rchar,wchar\nA,250.5,90,80\n");
    assert_eq!(default_fields.details[0].used.disk_traffic(), None);
}

#[test]
fn a_tasks_end_is_the_earliest_that_the_trace_allows() {
    let read = workload(
        "name,submit,complete,duration,realtime\n\
        A,1000,9000,7777,5\nB,1000,-,5m 18s,5\nC,1000,-,16.2s,5\nD,1000,-,-,4321\n\
        E,1000,900,0,0\nF,1000,-,-,-\nG,-,9000,10,5\nH,5321,-,-,-\n",
    );
    let ends: Vec<_> = read.details.iter().map(|it| Some(it.traced_end?.as_millis())).collect();
    let known = [8000, 317_500, 16_150, 4321, 1].map(Some);
    assert_eq!((&ends[..5], &ends[5..]), (&known[..], &[None; 3][..]));
    assert_has(&read.assumptions[0], "1 of 8 tasks wait for every task that had ended");
    assert_has(&read.assumptions[1], "no `submit` time is given for 1 of 8 tasks");
    assert_has(&read.assumptions[2], "no `complete` or `duration` is given for 3 of 8 tasks");
}

#[test]
fn a_negative_count_of_bytes_is_unknown() {
    let used = workload("name,realtime,read_bytes,write_bytes\nA,5,-1,7\n").details[0].used;
    assert_eq!((used.bytes_read, used.bytes_written), (None, Some(Bytes::new(7))));
}

#[test]
fn missing_requests_come_from_peaks_then_siblings_then_defaults() {
    let read = workload(
        "name,status,realtime,%cpu,peak_rss\n\
        A (1),FAILED,1s,-,-\nA (2),COMPLETED,1s,250.3%,1.1 GB\nA (3),COMPLETED,1s,0.0%,0\n\
        B,FAILED,1s,-,-\n",
    );
    assert_eq!(sizes(&read), [(3.0, 1280), (3.0, 1280), (1.0, 256), (1.0, 2048)]);
    assert_has(&read.notices.join("\n"), "measured peak, rounded up to 256 MiB, for 2 tasks");
}

#[test]
fn cached_tasks_are_skipped_and_failed_ones_kept() {
    let read = workload(
        "process,status,submit,realtime\nA,CACHED,1000,9\nB,FAILED,90000,7\nB,COMPLETED,91000,8\n",
    );
    assert_eq!(times(&read), [(0, 7), (1000, 8)]);
    assert_has(&read.notices[0], "1 cached task skipped");
    assert_has(&read.notices[1], "1 failed task included");
}

#[test]
fn unquoted_separators_in_a_tag_do_not_shift_the_columns() {
    for text in [
        "tag;name;status;cpus;realtime\nk:1;m:2;CUT (k:1;m:2);COMPLETED;6;20\n",
        "name;tag;status;cpus;realtime\nCUT (k:1;m:2);k:1;m:2;COMPLETED;6;20\n",
        "name;status;cpus;realtime\nCUT (k:1;m:2);COMPLETED;6;20\n",
    ] {
        let read = workload(text);
        assert_eq!((&*read.tasks[0].name, sizes(&read)[0].0), ("CUT (k:1;m:2)", 6.0));
        assert_has(&read.notices[0], "line 2: the unquoted separators");
    }
}

#[test]
fn a_damaged_trace_is_refused() {
    for (text, cause) in [
        ("name,cpus,realtime\nA (1),2,5,20", "the row has 4 cells"),
        ("name,submit,realtime\nA,01/02/2024 10:00,5", "spreadsheets rewrite dates"),
        ("name,submit,realtime\nA,01/02/2024 10:00:05,5", "spreadsheets rewrite dates"),
        ("name,submit,realtime\nA,01/02/24 10:00:05,5", "spreadsheets rewrite dates"),
        ("name,submit,realtime\nA,01.02.2024 10:00,5", "spreadsheets rewrite dates"),
        ("name,submit,realtime\nA,1.7E+12,5", "spreadsheets rewrite dates"),
        ("name,memory,realtime\nA,8192,5", "a bare number in a trace is bytes"),
        ("name,status,realtime\nA,DONE,5", "`DONE` is not a status"),
        ("task_id,hash,workdir_bytes\n1,ab/123456,99", "is not a header that names a known column"),
    ] {
        assert_has(&refusal(text.as_bytes()), cause);
    }
}

#[test]
fn older_traces_have_other_headings() {
    let read = workload(
        "name\tstatus\trealtime\t%cpu\trss\tvmem\nA (1)\tCOMPLETED\t9s\t3.8%\t4 GB\t7 GB\n",
    );
    assert_eq!(uses(&read), [(Some(0.038), Some(4096))]);
    let read =
        workload("hash,name,status,exit_status,wall_time,run_time\nab/12,A,FAILED,137,9s,7s\n");
    assert_eq!((seconds(&read), endings(&read)), (vec![Some(7)], vec![Ending::OutOfMemory]));
    assert_eq!(uses(&workload("name,rss,peak_rss\nA,1 GB,2 GB\n")), [(None, Some(2048))]);
}

#[test]
fn a_task_too_short_to_be_sampled_has_no_peak() {
    let read = workload("name,realtime,peak_rss\nA,9s,0\nB,0ms,3 MB\nC,9s,3 MB\nD,500ms,1 GB\n");
    assert_eq!(uses(&read), [None, None, Some(3), Some(1024)].map(|peak| (None, peak)));
}

#[test]
fn only_tasks_that_completed_are_learned_from() {
    let read = workload("name,status,realtime\nA,FAILED,1s\nA,RUNNING,2s\nA,COMPLETED,9s\n");
    assert_eq!(Numbered::new(read).unwrap().observations(crate::units::Speed::ONE).count(), 1);
}
