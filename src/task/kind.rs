//! What a task shares with its scatter siblings, as derived from its name.

use std::{borrow::Cow, sync::Arc};

/// What a task shares with its scatter siblings. Run times and scratch use are learned by kind.
pub(crate) type Kind = Arc<str>;

const UUID_LENGTH: usize = 36;

/// A name without its index, tag or random suffix. Use the engine's own label where there is one.
pub(crate) fn kind_of(name: &str) -> Cow<'_, str> {
    let name = name.trim();
    if let Some(job) = toil_job(name).or_else(|| toil_batch_job(name)) {
        return job;
    }
    let step = nextflow_batch_job(name).or_else(|| {
        let untagged = without_tag(name);
        let call = cromwell_call(untagged.unwrap_or(name)).map(|(_, call)| call);
        call.or(untagged).or_else(|| snakemake_rule(name))
    });
    step.unwrap_or_else(|| without_suffixes(name)).into()
}

/// What snugfit calls one of the shards to which Cromwell gives the same name.
pub(crate) fn shard_name(name: &str, index: u64) -> String {
    format!("{name} ({index})")
}

/// The start of the workflow's id, and the call, in the batch job `cromwell_b206a773_count`.
pub(crate) fn cromwell_call(name: &str) -> Option<(&str, &str)> {
    let parts = name.strip_prefix("cromwell_")?.split_once('_');
    parts.filter(|(workflow, call)| is_hash(workflow) && !call.is_empty())
}

/// The UUID of the Snakemake run, which ends the name of each of its Slurm jobs.
pub(crate) fn snakemake_run(name: &str) -> Option<&str> {
    split_uuid(name).map(|(_, run)| run)
}

/// Nextflow writes `nf-PROCESS_(TAG)`, and cuts a long name short. A pod has a hash instead.
fn nextflow_batch_job(name: &str) -> Option<&str> {
    let task = name.strip_prefix("nf-")?;
    let process = task.split_once("_(").map_or(task, |(process, _)| process);
    // No process name holds `-` or a space.
    Some(process).filter(|it| !it.is_empty() && !it.contains(['-', ' ']) && !is_hash(it))
}

/// The `ALIGN` of `ALIGN (7)` or `ALIGN (sample 1)`, as Nextflow names tasks.
pub(crate) fn without_tag(name: &str) -> Option<&str> {
    let (process, _) = name.strip_suffix(')')?.split_once('(')?;
    Some(process.trim_end()).filter(|process| !process.is_empty())
}

/// Toil writes `'Class' unit.name ID v1`. The form of the id depends on the job store.
fn toil_job(name: &str) -> Option<Cow<'_, str>> {
    let (class, rest) = name.strip_prefix('\'')?.split_once('\'')?;
    let (rest, _) = rest.rsplit_once(" v").filter(|(_, version)| is_number(version))?;
    let (unit, _) = rest.rsplit_once(' ')?;
    Some(toil_unit(unit).map_or(class.into(), Cow::from))
}

/// For a batch system, Toil writes `toil_job_NUMBER_unit.name`.
fn toil_batch_job(name: &str) -> Option<Cow<'_, str>> {
    let parts = name.strip_prefix("toil_job_")?.split_once('_');
    toil_unit(parts.filter(|(number, _)| is_number(number))?.1).map(Cow::from)
}

/// A Toil unit's name without its scatter indexes.
fn toil_unit(unit: &str) -> Option<String> {
    let parts: Vec<_> = unit.trim().split('.').filter(|part| !is_number(part)).collect();
    Some(parts.join(".")).filter(|unit| !unit.is_empty())
}

/// Snakemake writes `snakejob.RULE.ID.sh`.
fn snakemake_rule(name: &str) -> Option<&str> {
    let (rule, _) = name.strip_prefix("snakejob.")?.strip_suffix(".sh")?.rsplit_once('.')?;
    Some(rule)
}

fn without_suffixes(mut name: &str) -> &str {
    while let Some(stem) = without_suffix(name).map(|stem| stem.trim_end_matches(is_separator)) {
        if stem.is_empty() {
            break;
        }
        name = stem;
    }
    name
}

fn without_suffix(name: &str) -> Option<&str> {
    if let Some((stem, index)) = name.strip_suffix(']').and_then(|name| name.rsplit_once('[')) {
        return is_number(index).then_some(stem);
    }
    if let Some((stem, _)) = split_uuid(name) {
        return Some(stem);
    }
    let (stem, suffix) = name.rsplit_once(is_separator)?;
    let is_index = is_number(suffix.strip_prefix("ID").unwrap_or(suffix));
    (is_index || is_hash(suffix) || is_random(stem, suffix)).then_some(stem)
}

fn split_uuid(name: &str) -> Option<(&str, &str)> {
    name.split_at_checked(name.len().checked_sub(UUID_LENGTH)?).filter(|(_, tail)| is_uuid(tail))
}

fn is_separator(character: char) -> bool {
    matches!(character, '-' | '_' | '.' | ' ' | ':' | '#')
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hash(text: &str) -> bool {
    text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

/// Sprocket appends twelve random letters and digits. `MergeBamFile` is as long, and must stay.
fn is_random(stem: &str, suffix: &str) -> bool {
    let bytes = suffix.as_bytes();
    if bytes.len() != 12 || !bytes.iter().all(u8::is_ascii_alphanumeric) {
        return false;
    }
    let follows_index = stem.rsplit_once('-').is_some_and(|(_, index)| is_number(index));
    let changes =
        bytes.windows(2).filter(|w| w[0].is_ascii_lowercase() != w[1].is_ascii_lowercase());
    let has_word = bytes.windows(4).any(|w| w[0].is_ascii_uppercase() && is_lowercase(&w[1..]));
    let is_mixed = bytes.iter().any(u8::is_ascii_uppercase) && changes.count() >= 2;
    is_mixed && (follows_index || !has_word || !bytes[0].is_ascii_uppercase())
}

fn is_lowercase(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::kind_of;

    #[test]
    fn siblings_from_each_engine_share_a_kind() {
        for (name, kind) in [
            ("ALIGN (7)", "ALIGN"),
            ("RNA:BOWTIE_2 (liver (left))", "RNA:BOWTIE_2"),
            ("wf.count", "wf.count"),
            ("snakejob.map_2.31.sh", "map_2"),
            ("'CWLJob' main.cwl.12.sort.cwl kind-CWLJob/instance-a1b2c3d4 v1", "main.cwl.sort.cwl"),
            ("'SortJob' kind-SortJob/instance-a1b2c3d4 v2", "SortJob"),
            ("'CWLJob' wf.3.sort 0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44 v1", "wf.sort"),
            ("'SortJob' 0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44 v12", "SortJob"),
            ("toil_job_2_part", "part"),
            ("toil_job_31_pass_2", "pass_2"),
            ("toil_job_7_main.cwl.12.sort.cwl", "main.cwl.sort.cwl"),
            ("nf-NFCORE_RNASEQ_STAR_(s1)", "NFCORE_RNASEQ_STAR"),
            ("nf-BOWTIE_2_(liver-1_(left))", "BOWTIE_2"),
            ("nf-ALIGN_(a_tag_that_was_cut_sh", "ALIGN"),
            ("nf-BOWTIE_2", "BOWTIE_2"),
            ("nf-core-fetch-3", "nf-core-fetch"),
            ("cromwell_b206a773_count_2", "count_2"),
            ("cromwell_b206a773_count (4)", "count"),
            ("count_2", "count"),
            ("count-1-xzIfPvNYHXkI", "count"),
            ("count-0-3-Kqwe7RtyUiop", "count"),
            ("merge-q8ZrT0bnWLx2", "merge"),
            ("mProject_ID0000004", "mProject"),
            ("align[12]", "align"),
            ("align #3", "align"),
            ("sort-9f86d081884c", "sort"),
            ("sort-0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44", "sort"),
        ] {
            assert_eq!(kind_of(name), kind, "{name}");
        }
    }

    #[test]
    fn a_name_with_no_suffix_is_its_own_kind() {
        for name in
            ["bowtie2", "gatk-MergeBamFile", "call-recalibrated", "42", "-7", "(x)", "é", ""]
        {
            assert_eq!(kind_of(name), name);
        }
    }
}
