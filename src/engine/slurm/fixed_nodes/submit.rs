//! The options and the script of a task's batch job.

use std::{io, path::Path};

use super::{batch_job::SUBCOMMAND, settings::FixedNodeSettings};
use crate::{engine::slurm::commands::job_options, model::ClusterJob, task::Reservation};

/// What `sbatch` says of a refusal that passes. A site's own plugin can refuse a job in any words,
/// so every other refusal is final.
const PASSING_FAULTS: [&str; 10] = [
    "SubmitJob",
    "temporarily",
    "Unable to contact",
    "timed out",
    "Zero Bytes",
    "Communication connection failure",
    "standby mode",
    "uthentication",
    "Munge",
    "inactive or drain",
];

/// Whether the same job would only be refused again.
pub(super) fn is_final_refusal(error: &io::Error) -> bool {
    let message = error.to_string();
    error.kind() == io::ErrorKind::Other && !PASSING_FAULTS.iter().any(|it| message.contains(it))
}

/// The options that say who asks, and where.
pub(super) fn common_options(settings: &FixedNodeSettings) -> Vec<String> {
    let FixedNodeSettings { partitions, account, options, .. } = settings;
    let partition =
        (!partitions.is_empty()).then(|| format!("--partition={}", partitions.join(",")));
    let account = account.as_ref().map(|account| format!("--account={account}"));
    options.iter().cloned().chain(partition).chain(account).collect()
}

pub(super) fn options(
    job: &ClusterJob,
    name: &str,
    folder: &Path,
    settings: &FixedNodeSettings,
) -> Vec<String> {
    let (request, mut options) = (&job.request, common_options(settings));
    options.extend(job_options(name, folder, Reservation::in_full(request), request.gpus));
    options.extend(job.time.map(|time| format!("--time={}", time.as_secs().div_ceil(60))));
    options
}

/// Nothing of the task is in the script, which Slurm stores.
pub(super) fn script(
    program: &Path,
    folder: &Path,
    settings: &FixedNodeSettings,
) -> io::Result<String> {
    let mut words = vec![program, Path::new(SUBCOMMAND), folder];
    words.extend(settings.scratch_dir.iter().flat_map(|it| [Path::new("--scratch-dir"), it]));
    let words: Vec<_> = words.into_iter().map(Path::to_string_lossy).collect();
    let command = shlex::try_join(words.iter().map(|it| &**it)).map_err(io::Error::other)?;
    Ok(match &settings.job_setup {
        // Only a login shell has a site's `module` command.
        Some(setup) => format!("#!/bin/bash -l\nset -e\n{setup}\nexec {command}\n"),
        None => format!("#!/bin/sh\nexec {command}\n"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_text_in_the_script() {
        let settings = FixedNodeSettings { scratch_dir: Some("/a b".into()), ..Default::default() };
        let script =
            script(Path::new("/$(x)/snugfit"), Path::new("/it's/t1-1"), &settings).unwrap();
        let words = shlex::split(script.lines().last().unwrap()).unwrap();
        assert_eq!(
            words,
            ["exec", "/$(x)/snugfit", SUBCOMMAND, "/it's/t1-1", "--scratch-dir", "/a b"]
        );
    }

    #[test]
    fn a_limit_on_submitted_jobs_passes_and_one_on_a_jobs_size_does_not() {
        let is_final =
            |reason| is_final_refusal(&io::Error::other(format!("sbatch: error: {reason}")));
        assert!(!is_final("QOSMaxSubmitJobPerUserLimit") && !is_final("AssocMaxSubmitJobLimit"));
        assert!(is_final("QOSMaxMemoryPerJob") && is_final("this site wants --comment"));
        assert!(!is_final_refusal(&io::ErrorKind::TimedOut.into()));
    }
}
