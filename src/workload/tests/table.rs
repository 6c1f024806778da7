use std::time::Duration;

use super::*;
use crate::units::{Arch, Gpus};

const CLEAN: &str = "name,count,cpus,memory\nalign,1200,0.5,1.5GiB\nsort,4,2,8GiB\n";

#[test]
fn every_column_is_read() {
    let read = workload(
        "name,count,cpus,memory,disk,gpus,gpu_model,arch,spot,submit,duration,disk_used,image,command\n\
        call_7,3,500m,4G,1TiB,2,A100,aarch64,Yes,90s,1:30:00,5GiB,alpine,\"echo \"\"a,b\"\"\r\nls\"",
    );
    let (Task { name, count, request }, details) = (&read.tasks[0], &read.details[0]);
    assert_eq!((&**name, *count, &*details.kind), ("call_7", 3, "call"));
    assert_eq!((sizes(&read)[0], request.disk), ((0.5, 4096), Bytes::gib(1024 + 2)));
    assert_eq!((request.gpus, request.gpu_model.as_deref()), (Gpus::whole(2), Some("A100")));
    assert_eq!((request.arch, request.spot), (Some(Arch::Arm64), Some(true)));
    assert_eq!(details.submit, Duration::from_secs(90));
    assert_eq!(details.duration, Some(Duration::from_secs(5400)));
    assert_eq!((details.declares_disk, details.disk_used), (true, Some(Bytes::gib(5))));
    let program = details.program.as_deref().unwrap();
    assert_eq!(program.argv, ["/bin/sh", "-c", "echo \"a,b\"\nls"]);
    assert_eq!(program.image.as_deref(), Some("alpine"));
    assert!(read.notices.is_empty());
}

#[test]
fn a_table_as_people_save_or_type_it_gives_the_clean_result() {
    for text in [
        &CLEAN.replace(',', "\t"),
        &CLEAN.replace(',', " , "),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', ",,\n\n,,,,\n  \n"),
        &format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        &format!("sep=;\n{}", CLEAN.replace(',', ";")),
        &format!("# name, count and \"cpus\n{CLEAN}# the end"),
        &format!("#{CLEAN}"),
        &format!("```csv\n{}```", CLEAN.replace("align", ",-,-,-\n-----\nalign")),
        &format!("[draft] \"Tasks\",,,\nName,Q3 run\n\n{CLEAN}"),
        &format!("{CLEAN}Total,1204,2.5,\n"),
        &CLEAN.replace("sort", "name,count,cpus,memory\nsort"),
        "Task;Number;CPU cores;RAM (GB)\nalign;1.200;0,5;1,5\nsort;4;2;8",
        "NAME;COUNT;vCPUs;memMiB\nalign;1 200;0,5;1\u{a0}536\nsort;4;2;8 192",
        "name,count,cores,mem_mb\nalign,\"1,200\",.5,\"1,536\"\nsort,4.0,2.0,8192.0",
        ",name,count,cpus,memory\n0, \"align\", 1.2E+03, \"0,5\", 1536 M\n1,\"sort\" ,4,2,8 gb",
        "memory,notes,cpus,count,name,job\n1.5G,slow,0.5,1200,align,x\n8G,,2,4,sort",
    ] {
        assert_eq!(workload(text).tasks, workload(CLEAN).tasks, "{text}");
    }
}

#[test]
fn a_table_that_could_be_misread_is_refused_with_the_cause() {
    for (text, cause) in [
        ("name,memroy\na,8G", "line 1: unknown column `memroy`; did you mean `memory`?"),
        ("name,memory_gv\na,8", "did you mean `memory`?"),
        ("name,memroy (GB)\na,8", "did you mean `memory`?"),
        ("nmae,cpsu\na,8", "did you mean `cpus`?"),
        ("name,cpus,CPUs\na,1,2", "duplicate columns: `cpus` and `CPUs`"),
        ("align,4,8G\njob,2,4G", "line 1: `align,4,8G` is not a header"),
        ("name cpus memory\na 4 8G", "separated by commas, semicolons or tabs"),
        ("name,count,cpus\na,4", "line 2: the row has 2 cells but the header has 3"),
        ("name,command\na,echo 1,2", "put quotes round any cell that contains `,`"),
        ("name\t\tcpus\nalignment\t4\t", "line 2, column 2: `4` is in a column with no heading"),
        ("name,command\na,\"echo\nb,ls\n", "line 2: a quote is opened and never closed"),
        ("name,command\na,\"echo\nb,\"ls\"\n", "line 2: a cell starts with a quote"),
        ("name,command\na,\"my tool\" \"a b\"", "line 2: a cell starts with a quote"),
        ("name,memory\na,\"1,536 GiB\"", "`1,536` is ambiguous"),
        ("name;count\na;1.000", "write 1000 or 1.0000"),
        ("name,count\na,2.5", "`2.5` is not a whole number"),
        ("name,cpus\na,0", "column `cpus`: cpus must be more than 0"),
        ("name,cpus\na,#REF!", "`#REF!` is not a number of cpus"),
        ("name,duration\na,1:30", "give all three parts"),
        ("name,durations\na,90", "did you mean `duration`?"),
        ("name,duration\na,90", "write `90s` or `90min`"),
        ("name,spot\na,maybe", "`maybe` is not true or false"),
        ("name,cpus\na,\u{1b}[2J", "`\\u{1b}[2J`"),
        ("\n \n", "the file is empty"),
    ] {
        assert_has(&refusal(text.as_bytes()), cause);
    }
}

#[test]
fn a_bare_size_takes_its_headings_unit_or_is_refused() {
    assert_eq!(sizes(&workload("mem_mib\n8192")), [(1.0, 8192)]);
    assert_eq!(sizes(&workload("memory_gb\n8\n512MiB")), [(1.0, 8192), (1.0, 512)]);
    assert_eq!(
        refusal("memory\n8192".as_bytes()),
        "file, line 2, column `memory`: `8192` has no unit; write `8192MiB` or `8192GiB`, \
        or head the column `memory_mib` or `memory_gib`"
    );
}

#[test]
fn bad_rows_are_reported_together_by_their_real_lines_up_to_a_cap() {
    let message = refusal("name,cpus\r\n\r\n\"a\r\nb\",1\r\nc,x\r\n\r\nd,y\r\n".as_bytes());
    let places: Vec<_> = message.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(places, ["file, line 5, column `cpus`", "file, line 7, column `cpus`"]);
    let message = refusal(format!("name,cpus\n{}", "a,x\n".repeat(500)).as_bytes());
    assert_eq!(message.lines().count(), 11);
}

#[test]
fn text_in_another_encoding_is_refused_with_how_to_save_it() {
    for bytes in [&b"name,cpus\ncaf\xe9,1"[..], b"\xff\xfen\0a\0m\0e\0", b"PK\x03\x04\x14\0"] {
        assert_has(&refusal(bytes), "save the file as \"CSV UTF-8\"");
    }
}

#[test]
fn whatever_is_left_out_is_mentioned() {
    let read =
        workload("Run 7\nname,count,owner\na,1,x\n#b,1,x\nc,0,x\nd,2,x\nTotal,3,\n,,me\nnote,,");
    assert_eq!(kinds(&read), ["a", "d", "note"]);
    for part in [
        "column `owner`",
        "1: skipped as a title",
        "4: skipped as a comment",
        "5: skipped",
        "7: skipped",
        "8: skipped",
        "9: only a name",
    ] {
        assert_has(&read.notices.join("\n"), part);
    }
}

#[test]
fn a_task_called_total_is_still_a_task() {
    assert_eq!(kinds(&workload("name,count\na,4\nb,2\ntotal,1")), ["a", "b", "total"]);
    assert_eq!(workload("name,count,command\na,1,ls\nb,1,ls\nsum,2,wc").tasks.len(), 3);
}

#[test]
fn a_gpu_model_alone_means_one_gpu() {
    let read = workload("gpus,gpu_model\n,T4\n0,T4\n,none\n2,any\n-,N/A");
    let requests = read.tasks.iter().map(|task| &task.request);
    let gpus: Vec<_> = requests.map(|r| (r.gpus.as_f64(), r.gpu_model.as_deref())).collect();
    assert_eq!(gpus, [(1.0, Some("T4")), (0.0, None), (0.0, None), (2.0, None), (0.0, None)]);
}

#[test]
fn unnamed_rows_are_numbered_and_of_different_kinds() {
    assert_eq!(kinds(&workload("cpus\n1\n64")), ["task-1", "task-2"]);
}

#[test]
fn a_header_alone_is_an_empty_workload() {
    assert_eq!(workload("name,cpus\n").notices, ["there are no tasks"]);
}

#[test]
fn rows_with_the_same_digits_in_other_cells_are_told_apart() {
    let read = workload("name,count,cpus\na,1,12\nb,11,2\nc,,112\nd,112,\ne,1,12\nf,\"11\", 2");
    let amounts = read.tasks.iter().map(|task| (task.count, task.request.cpus.as_cpus()));
    let expected = [(1, 12.0), (11, 2.0), (1, 112.0), (112, 1.0), (1, 12.0), (11, 2.0)];
    assert_eq!(amounts.collect::<Vec<_>>(), expected);
}

#[test]
fn use_is_read_under_its_usual_headings() {
    let used = Use {
        cpus: Some(Millicores::new(1250)),
        memory: Some(Bytes::mib(512)),
        bytes_read: Some(Bytes::gib(2)),
        bytes_written: Some(Bytes::ZERO),
    };
    for text in [
        "name,cpus_used,memory_used,bytes_read,bytes_written\na,1.25,512MiB,2147483648,0",
        "name;CPU used;Used memory (MB);Bytes read (GiB);write_bytes\na;1,25;512;2;0",
    ] {
        let read = workload(text);
        assert_eq!((read.details[0].used, read.notices.len()), (used, 0), "{text}");
    }
    assert_has(&refusal("name,memory_used\na,512".as_bytes()), "`512` has no unit");
    assert_has(&refusal("name,cpus_used\na,9999999".as_bytes()), "column `cpus_used`");
}

#[test]
fn defaults_are_counted_for_a_simulations_notes() {
    let read = workload("name,count,cpus,disk\na,3,2,\nb,1,2,5G");
    assert_eq!(read.assumptions.len(), 2);
    assert_has(&read.assumptions[0], "no memory request is given for 4 of 4 tasks, so 2 GiB");
    assert_has(&read.assumptions[1], "no disk request is given for 3 of 4 tasks, so 20 GiB");
}

#[test]
fn a_row_names_its_workflow_and_can_forbid_restarts() {
    let read = workload("name,workflow,restart\na,rna,false\nb,,true\nc,dna,\nd,dna,Never\n");
    let forbids = Vec::from_iter(read.tasks.iter().map(|task| task.request.forbids_restart));
    assert_eq!(forbids, [true, false, false, true]);
    assert_eq!([0, 1].map(|at| read.details[at].workflow.as_deref()), [Some("rna"), None]);
    assert_has(&refusal("name,restart\na,maybe".as_bytes()), "`maybe` is not true or false");
    assert_has(&workload("name,restarts,workflow_id\na,3,x").notices[0], "ignored the columns");
}
