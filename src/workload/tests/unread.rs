use super::*;

#[test]
fn a_known_file_that_is_not_read_says_what_to_give_instead() {
    let (trace, sacct, metadata) = ("-with-trace", "sacct -P -o", "expandSubWorkflows=true");
    for (text, what, cure) in [
        ("<!DOCTYPE html>\n<title>[sad_curie] Nextflow Workflow Report", "HTML report", trace),
        ("May-14 19:45:25.163 [main] DEBUG nextflow.cli.Launcher - $> nextflow run", "log", trace),
        ("\n N E X T F L O W   ~  version 24.04.2\n", "Nextflow's log", trace),
        ("TIMESTAMP   \tDURATION\tRUN NAME\tSTATUS\n", "list of runs", trace),
        ("JobID     JobName \n------- --------- \n1   a\n", "without -P", sacct),
        ("12|align|COMPLETED|00:00:03\n", "without its header", sacct),
        ("State|ReqMem|MaxRSS\nCOMPLETED|1Gn|\n", "without JobID", sacct),
        ("   JOBID PARTITION  NAME\n", "squeue", sacct),
        ("Job ID: 1\nCPU Efficiency: 3%\n", "seff", sacct),
        (r#"{"meta": {}, "errors": [], "jobs": []}"#, "Slurm's JSON", sacct),
        ("<html><script>var executionEvents", "timing diagram", metadata),
        (r#"{"outputs": {"w.x": 1}, "id": "a"}"#, "outputs", metadata),
        (r#"{"status": "Succeeded", "id": "a"}"#, "status", metadata),
        (r#"{"results": [], "totalResultsCount": 0}"#, "list of workflows", metadata),
        (r#"{"calls": {"w.a": [{"stdout": "/a", "attempt": 1}]}}"#, "logs", metadata),
        (r#"{"calls": {"w.a": [{"subWorkflowId": "b"}]}}"#, "not expanded", metadata),
        ("[2024-05-14 19:45:25,16] [info] Running with database", "Cromwell's log", metadata),
        ("version 1.0\nworkflow w {}", "WDL", metadata),
        ("host: a\nBuilding DAG of jobs...\n", "Snakemake's log", "--benchmark-extended"),
        (r#"{"tasks": [{"id": "t1", "state": "COMPLETE"}]}"#, "MINIMAL", "view=FULL"),
        (r#"{"makespan": 1, "nodes": [], "tasks": [{"cpus": 1}]}"#, "the report of", "was run"),
        ("ID  NAME  STATE\nt1  a     QUEUED\n", "table of", "snugfit tasks --json"),
    ] {
        let message = refusal(text.as_bytes());
        assert_has(&message, what);
        assert_has(&message, cure);
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}
