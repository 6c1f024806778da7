//! Reading and deleting the Jobs of TES tasks.

use std::{collections::BTreeSet, thread, time::Duration};

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, LogParams},
};

use super::{
    cluster::{CallError, Cluster, RETRY, with_timeout},
    manifest,
    objects::{BatchJob, Pod},
    progress,
    shared::Shared,
};
use crate::{host::Locked, protocol::JobReport};

/// The runtime splits a line every 16 KiB, and a report with many outputs takes megabytes.
const LOG_TAILS: [i64; 2] = [8, 1000];

/// The runner's latest report in a container's log, and the last other line there.
pub(super) fn read_report(
    cluster: &Cluster,
    namespace: &str,
    pod: &str,
    container: &str,
    limit: Duration,
) -> Result<(JobReport, String), CallError> {
    let pods = cluster.api::<Pod>(namespace);
    let mut errors = String::new();
    for lines in LOG_TAILS {
        let options = LogParams {
            container: Some(container.to_owned()),
            tail_lines: Some(lines),
            ..LogParams::default()
        };
        let log = cluster.runtime.block_on(with_timeout(limit, pods.logs(pod, &options)))?;
        match progress::read_log(&log) {
            (Some(report), last) => return Ok((report, last.to_owned())),
            (None, last) => last.clone_into(&mut errors),
        }
    }
    Ok((JobReport::default(), errors))
}

impl Shared {
    pub(super) fn jobs(&self) -> Api<BatchJob> {
        self.cluster.api(&self.config.namespace)
    }

    pub(super) fn read_report(
        &self,
        pod: &str,
        container: &str,
        limit: Duration,
    ) -> Result<(JobReport, String), CallError> {
        read_report(&self.cluster, &self.config.namespace, pod, container, limit)
    }

    /// Deletes a Job with its pod and its Secret. Retries until the API server answers, as long as
    /// `may_wait` is true.
    pub(super) fn delete_job(&self, name: &str, may_wait: impl Fn() -> bool) {
        loop {
            match self.cluster.call(self.jobs().delete(name, &DeleteParams::background())) {
                Err(error) if !error.is_refusal() && may_wait() => thread::sleep(RETRY),
                Err(error) if error.code != CallError::NOT_FOUND => {
                    return tracing::warn!("cannot delete the Job {name}: {error}");
                }
                _ => return,
            }
        }
    }

    /// Deletes this server's Jobs whose attempts are not in the table.
    pub(super) fn delete_forgotten_jobs(&self) {
        let own = ListParams::default().labels(&self.config.own_selector());
        let listed = loop {
            match self.cluster.call(self.jobs().list_metadata(&own)) {
                Ok(listed) => break listed,
                Err(error) if error.is_refusal() => {
                    return tracing::warn!("cannot list Jobs: {error}");
                }
                Err(_) => thread::sleep(RETRY),
            }
        };
        let state = self.state.locked();

        let kept: BTreeSet<_> =
            state.attempts.remembered().map(|it| manifest::job_name(it, &self.config)).collect();
        drop(state);
        let names = listed.iter().map(ResourceExt::name_any);
        names.filter(|name| !kept.contains(name)).for_each(|name| self.delete_job(&name, || true));
    }
}
