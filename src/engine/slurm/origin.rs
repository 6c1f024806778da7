//! The step and the workflow that a job belongs to, inferred from how workflow engines submit.

use super::rows::JobRow;
use crate::task::{cromwell_call, kind_of, shard_name, snakemake_run};

pub(super) struct Origin {
    /// The job's own name, unless its siblings have the same.
    pub name: String,
    pub kind: String,
    pub workflow: Option<String>,
}

impl Origin {
    pub(super) fn of(job: &JobRow) -> Self {
        Self::snakemake(job).or_else(|| Self::cromwell(job)).unwrap_or_else(|| Self {
            name: job.name.clone(),
            kind: kind_of(&job.name).into_owned(),
            workflow: None,
        })
    }

    /// Snakemake names every job for its run, and comments `rule_RULE_wildcards_VALUES`.
    fn snakemake(job: &JobRow) -> Option<Self> {
        let (run, step) = (snakemake_run(&job.name)?, job.users_comment().strip_prefix("rule_")?);
        let (rule, name) = match step.split_once("_wildcards_") {
            Some((rule, values)) => (rule, format!("{rule} ({values})")),
            None => (step, step.to_owned()),
        };
        Some(Self { name, kind: rule.to_owned(), workflow: Some(run.to_owned()) })
    }

    /// Cromwell gives the shards of a call one name, and each the folder `call-CALL/shard-INDEX`.
    fn cromwell(job: &JobRow) -> Option<Self> {
        let (workflow, call) = cromwell_call(&job.name)?;
        let below_call = job.folder.rsplit('/').take_while(|part| !part.starts_with("call-"));
        let index = below_call.filter_map(|part| part.strip_prefix("shard-")?.parse().ok()).last();
        Some(Self {
            name: index.map_or_else(|| job.name.clone(), |index| shard_name(&job.name, index)),
            kind: call.to_owned(),
            workflow: Some(workflow.to_owned()),
        })
    }
}
