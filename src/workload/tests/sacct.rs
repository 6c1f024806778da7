use super::*;
use crate::units::Gpus;

const JOBS: &str = include_str!("../../../fuzz/seeds/traces/sacct");

#[test]
fn a_job_takes_its_use_from_its_steps() {
    let read = workload(JOBS);
    assert_eq!(kinds(&read), ["align", "align", "SORT", "map", "quick", "long"]);
    let asked = [(8.0, 32768), (8.0, 32768), (4.0, 4000), (1.0, 1024), (1.0, 1024), (1.0, 1024)];
    assert_eq!(sizes(&read), asked);
    assert_eq!(seconds(&read), [93_600, 600, 200, 100, 2, 24].map(Some));
    let (cpus, memory): (Vec<_>, Vec<_>) = uses(&read).into_iter().unzip();
    assert_eq!(cpus, [Some(2.0), Some(1.0), Some(0.502), Some(0.5), Some(0.1), None]);
    assert_eq!(memory, [Some(6145), Some(32000), Some(810), Some(300), None, None]);
    use Ending::*;
    assert_eq!(endings(&read), [Complete, OutOfMemory, Complete, Failed, Complete, Unfinished]);
    assert_eq!(read.tasks[2].name, "nf-SORT_(a|b) (42)");
    assert_eq!(read.details[2].submit, Duration::from_secs(30));
    assert_has(&read.notices.join("\n"), "2 jobs skipped, having not started");
}

#[test]
fn a_trailing_bar_and_the_order_of_rows_change_nothing() {
    let read = workload(JOBS);
    assert_eq!(workload(&JOBS.replace('\n', "|\n")).details, read.details);
    let mut lines: Vec<_> = JOBS.lines().collect();
    lines[1..].reverse();
    let mut reversed = workload(&lines.join("\n")).details;
    reversed.reverse();
    assert_eq!(reversed, read.details);
}

#[test]
fn memory_is_per_cpu_per_node_or_for_the_whole_job() {
    let read = workload(
        "ReqMem|NNodes|NCPUS|JobID\n2000Mc|1|4|1\n8Gn|2|8|2\n8G|2|8|3\n0n|1|1|4\n0?|1|1|5\n1Gc|2|1K|6\n",
    );
    let expected =
        [(4.0, 8000), (4.0, 8192), (4.0, 4096), (1.0, 2048), (1.0, 2048), (512.0, 1 << 19)];
    assert_eq!(sizes(&read), expected);
    assert_eq!(Vec::from_iter(read.tasks.iter().map(|task| task.count)), [1, 2, 2, 1, 1, 2]);
    assert!(read.details[0].declares_memory && !read.details[3].declares_memory);
    assert_has(&read.notices[0], "there is no JobName, State, Elapsed, TotalCPU or MaxRSS; give");
}

#[test]
fn what_was_allocated_beats_what_was_requested() {
    let read = workload(
        "JobIDRaw|ReqTRES|AllocTRES|ElapsedRaw\n\
        1|cpu=1,mem=1G,node=1|billing=9,cpu=2,gres/gpu:a100=2,gres/gpu=2,mem=1.50G,node=1|7\n\
        2|cpu=3,gres/gpu:t4=1,mem=1G||8\n",
    );
    assert_eq!(
        (sizes(&read), seconds(&read)),
        (vec![(2.0, 1536), (3.0, 1024)], vec![Some(7), Some(8)])
    );
    assert_eq!([0, 1].map(|at| read.tasks[at].request.gpus), [2, 1].map(Gpus::whole));
}

#[test]
fn steps_that_ran_at_once_add_up_and_so_do_a_steps_tasks() {
    let read = workload(
        "JobID|Start|End|NTasks|MaxRSS|ReqMem|TRESUsageInTot\n\
        1|100|900|||8G|\n1.0|100|500|1|100M||\n1.1|200|600|1|200M||\n1.2|600|900|1|250M||\n\
        2|100|900|||8G|\n2.0|100|900|4|104857600||\n\
        3|100|900|||8G|\n3.0|100|900|4|100M||cpu=00:00:01,mem=130M\n",
    );
    assert_eq!(uses(&read), [300, 400, 130].map(|mib| (None, Some(mib))));
    assert_eq!(seconds(&read), [Some(800); 3]);
}

#[test]
fn a_requeued_job_is_a_task_for_each_run() {
    let read = workload(
        "JobID|State|MaxRSS\n7|NODE_FAIL|\n7.batch|CANCELLED|1G\n7|COMPLETED|\n7.batch|COMPLETED|2G\n",
    );
    assert_eq!(uses(&read), [(None, Some(1024)), (None, Some(2048))]);
}

#[test]
fn columns_that_say_the_same_may_all_be_there() {
    let read = workload("JobIDRaw|JobID|NCPUS|AllocCPUS|NNodes|AllocNodes\n9|7_1|2|2|1|1\n");
    assert_eq!((&*read.tasks[0].name, sizes(&read)[0].0), ("job 7_1", 2.0));
}

#[test]
fn a_task_table_with_job_ids_stays_a_table() {
    let read = workload("JobID,JobName,State,cpus,memory\nx,a,new,3,1GiB\n");
    assert_eq!(sizes(&read), [(3.0, 1024)]);
}

#[test]
fn damaged_rows_are_refused_with_the_command_to_run() {
    for (row, cause) in [
        ("1|a|DONE|00:00:01|1G", "`DONE` is not a job's state"),
        ("1|a|FAILED|soon|1G", "column `Elapsed`: `soon` is not a time"),
        ("1|a|FAILED|00:00:01|1Gx", "column `ReqMem`"),
        ("x|a|FAILED|00:00:01|1G", "`x` is not a job's id"),
        ("1|a", "the row has 2 cells"),
    ] {
        let message = refusal(format!("JobID|JobName|State|Elapsed|ReqMem\n{row}\n").as_bytes());
        assert_has(&message, cause);
        assert_has(&message, "sacct -P -o JobID,");
    }
    let only_jobs = workload("JobID|ReqMem|MaxRSS\n1|1G|\n");
    assert_has(&only_jobs.notices.join("\n"), "which -X leaves out");
}

#[test]
fn a_quote_in_a_name_is_text() {
    let read = workload("JobID|JobName|State\n1|\"big\" run|FAILED\n2|\"a|FAILED\n3|b\"|FAILED\n");
    let names = Vec::from_iter(read.tasks.iter().map(|task| &*task.name));
    assert_eq!(names, ["\"big\" run (1)", "\"a (2)", "b\" (3)"]);
}
