//! The step and the workflow that a pod belongs to, inferred from how workflow engines submit.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::ResourceExt;

use super::objects::{Container, Pod};
use crate::{engine::kubernetes_settings::JOB_LABEL, task::kind_of};

const KIND_LABELS: [&str; 2] = ["snugfit/kind", "nextflow.io/processName"];
const WORKFLOW_LABELS: [&str; 3] = ["snugfit/workflow", "nextflow.io/runName", "toil_run"];

pub(super) fn workflow(pod: &Pod) -> Option<String> {
    label(pod, &WORKFLOW_LABELS)
}

/// A pod's kind comes from a label, or else from the step in its command, or else from its name.
pub(super) fn kind(pod: &Pod) -> String {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let in_command = || containers.find_map(|it| toil_job(it).or_else(|| snakemake_rule(it)));
    label(pod, &KIND_LABELS).or_else(in_command).unwrap_or_else(|| {
        let name = pod.name_any();
        let stem = pod.labels().get(JOB_LABEL).or(pod.metadata.generate_name.as_ref());
        kind_of(stem.unwrap_or(&name).trim_end_matches('-')).into_owned()
    })
}

fn label(pod: &Pod, keys: &[&str]) -> Option<String> {
    keys.iter().find_map(|&key| pod.labels().get(key).cloned())
}

/// Toil numbers its pods. The command is a pickle, in which `_toil_worker JOB` stands as plain
/// text.
fn toil_job(container: &Container) -> Option<String> {
    let [program, pickle] = container.command.as_deref()? else { return None };
    let pickle = program.ends_with("_toil_contained_executor").then(|| STANDARD.decode(pickle))?;
    word_after("_toil_worker ", &String::from_utf8_lossy(&pickle.ok()?)).map(str::to_owned)
}

/// Snakemake names its pods by UUIDs, and runs itself with `--target-jobs 'RULE:WILDCARDS'`.
fn snakemake_rule(container: &Container) -> Option<String> {
    let target = container.args.iter().flatten().find_map(|it| word_after("--target-jobs ", it))?;
    let (rule, _) = target.trim_start_matches(['\'', '"']).split_once(':')?;
    Some(rule.to_owned())
}

fn word_after<'a>(mark: &str, text: &'a str) -> Option<&'a str> {
    text.split_once(mark)?.1.split_whitespace().next()
}
