//! Files that people take for a record of their tasks, and what to give instead.

use serde_json::Value;

pub(super) const SACCT: &str = "the output of `sacct -P -o JobID,JobName,State,Submit,End,Elapsed,\
                                NNodes,NTasks,AllocTRES,TotalCPU,MaxRSS,Comment`";
pub(super) const METADATA: &str = "the workflow's metadata, from `cromwell run -m FILE` or \
                                   /api/workflows/v1/ID/metadata?expandSubWorkflows=true";
const TRACE: &str = "the run's trace, which `nextflow run -with-trace` writes and nf-core keeps \
                     as pipeline_info/execution_trace_*.txt";
const BENCHMARKS: &str = "the folder of files that the rules' `benchmark:` directives write, best \
                          with `snakemake --benchmark-extended`";
const LISTING: &str = "the output of `snugfit tasks --json`";
const FULL_LISTING: &str = "the listing with `view=FULL`, or the output of `snugfit tasks --json`";
const ANY: &str = "a task table, a Nextflow trace, Cromwell's metadata, the output of `sacct -P` \
                   or Snakemake's benchmarks";

/// A log or a table shows what it is in this many bytes.
const START_BYTES: usize = 4096;

pub(super) fn instead(what: &str, wanted: &str) -> String {
    format!("this is {what}; give {wanted}")
}

pub(super) fn own_report() -> String {
    let wanted = format!("the file that was run or simulated, or {LISTING}");
    instead("the report of `snugfit run` or `snugfit simulate`", &wanted)
}

/// What to say of an input that starts with `head`, if it is known text that cannot be read.
pub(super) fn text(head: &[u8]) -> Option<String> {
    let head = head.trim_ascii_start();
    let start = String::from_utf8_lossy(&head[..head.len().min(START_BYTES)]);
    let found = if start.starts_with('<') { page(head) } else { output(&start) };
    found.map(|(what, wanted)| instead(what, wanted))
}

fn page(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let text = String::from_utf8_lossy(head).to_ascii_lowercase();
    let has = |part| text.contains(part);
    (has("<html") || has("<!doctype html")).then(|| match () {
        () if has("nextflow") => ("Nextflow's HTML report or timeline", TRACE),
        () if has("snakemake") => ("Snakemake's HTML report", BENCHMARKS),
        () if has("cromwell") || has("executionevents") => ("Cromwell's timing diagram", METADATA),
        () => ("a web page", ANY),
    })
}

fn output(start: &str) -> Option<(&'static str, &'static str)> {
    let mut lines = start.lines().map(str::trim);
    let (first, second) = (lines.next()?, lines.next().unwrap_or_default());
    let has_line = |prefix| start.lines().any(|line| line.trim_start().starts_with(prefix));
    let is_aligned = !first.contains([',', ';', '|', '\t']);
    let is_headed = |word| is_aligned && first.split(' ').any(|heading| heading == word);
    let is_ruled = second.starts_with("--") && second.chars().all(|it| matches!(it, '-' | ' '));
    let is_cromwells = first.starts_with("[20") && first.contains("] [info] ");
    let is_sacct_row = first.starts_with(|it: char| it.is_ascii_digit())
        && first.split('|').skip(1).any(|cell| matches!(cell, "COMPLETED" | "FAILED" | "RUNNING"));
    Some(match () {
        () if first.contains(" nextflow.cli.") || has_line("N E X T F L O W") => {
            ("Nextflow's log", TRACE)
        }
        () if first.starts_with("TIMESTAMP") && first.contains("RUN NAME") => {
            ("Nextflow's list of runs", TRACE)
        }
        () if first.starts_with("#!") && first.ends_with("nextflow") => ("a pipeline", TRACE),
        () if has_line("Building DAG of jobs") => ("Snakemake's log", BENCHMARKS),
        () if has_line("rule all:") => ("a Snakefile", BENCHMARKS),
        () if is_cromwells => ("Cromwell's log", METADATA),
        () if is_aligned && first.starts_with("version 1.") && start.contains('{') => {
            ("a WDL workflow", METADATA)
        }
        () if is_ruled && ["JobID", "JobIDRaw", "JobName"].into_iter().any(is_headed) => {
            ("sacct's output without -P, which cuts values short", SACCT)
        }
        () if is_sacct_row => ("sacct's output without its header", SACCT),
        () if is_headed("JOBID") => ("squeue's list of jobs", SACCT),
        () if first.starts_with("Job ID:") && has_line("CPU Efficiency:") => {
            ("seff's summary of one job", SACCT)
        }
        () if ["ID", "NAME", "STATE"].into_iter().all(is_headed) => {
            ("the table of `snugfit tasks`", LISTING)
        }
        () => return None,
    })
}

/// What to say of an object that is no task, if it is known.
pub(super) fn json(object: &Value) -> Option<String> {
    let keys = object.as_object()?;
    let has = |wanted: &[&str]| wanted.iter().all(|&key| keys.contains_key(key));
    let (what, wanted) = match () {
        () if has(&["id", "state"]) && keys.len() == 2 => {
            ("TES's MINIMAL view, which has only ids and states", FULL_LISTING)
        }
        () if has(&["calls"]) => {
            ("a list of workflows", "each one's metadata as a file of its own")
        }
        () if object["outputs"].is_object() => ("a Cromwell workflow's outputs", METADATA),
        () if has(&["id", "status"]) => ("a Cromwell workflow's status", METADATA),
        () if has(&["results", "totalResultsCount"]) => ("Cromwell's list of workflows", METADATA),
        () if has(&["jobs", "meta"]) => ("Slurm's JSON", SACCT),
        () if has(&["total_runtime", "rules"]) => ("Snakemake's statistics", BENCHMARKS),
        () if has(&["runName", "event"]) => ("Nextflow's web log", TRACE),
        () => return None,
    };
    Some(instead(what, wanted))
}
