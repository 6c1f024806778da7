//! Reading and deleting the Jobs of TES tasks.

use std::{collections::BTreeSet, thread, time::Duration};

use k8s_openapi::api::{batch::v1::Job as BatchJob, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, LogParams},
};

use super::{
    RETRY, Shared,
    cluster::{CallError, limited},
    ending, manifest,
};
use crate::{host::Locked, model::Attempt, protocol::JobReport};

/// The runtime splits a line every 16 KiB, and a report with many outputs takes megabytes.
const LOG_TAILS: [i64; 2] = [8, 1000];

impl Shared {
    pub(super) fn jobs(&self) -> Api<BatchJob> {
        self.cluster.api(&self.terms.namespace)
    }

    pub(super) fn read_report(
        &self,
        pod: &str,
        container: &str,
        limit: Duration,
    ) -> Result<(JobReport, String), CallError> {
        let pods = self.cluster.api::<Pod>(&self.terms.namespace);
        let mut complaint = String::new();
        for lines in LOG_TAILS {
            let options = LogParams {
                container: Some(container.to_owned()),
                tail_lines: Some(lines),
                ..LogParams::default()
            };
            let log = self.cluster.runtime.block_on(limited(limit, pods.logs(pod, &options)))?;
            match ending::read_log(&log) {
                (Some(report), last) => return Ok((report, last.to_owned())),
                (None, last) => last.clone_into(&mut complaint),
            }
        }
        Ok((JobReport::default(), complaint))
    }

    /// With its pod and its Secret. It tries until the API server answers, while `may_wait`.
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

    /// Those of attempts that have been started since are kept too.
    pub(super) fn delete_jobs_but(&self, mut kept: BTreeSet<Attempt>) {
        let own = ListParams::default().labels(&self.terms.own_things());
        let listed = loop {
            match self.cluster.call(self.jobs().list_metadata(&own)) {
                Ok(listed) => break listed,
                Err(error) if error.is_refusal() => {
                    return tracing::warn!("cannot list Jobs: {error}");
                }
                Err(_) => thread::sleep(RETRY),
            }
        };
        let books = self.books.locked();
        kept.extend(books.running.keys().chain(books.ended.keys()));
        drop(books);
        let kept: BTreeSet<_> =
            kept.into_iter().map(|it| manifest::job_name(it, &self.terms)).collect();
        let names = listed.iter().map(ResourceExt::name_any);
        names.filter(|name| !kept.contains(name)).for_each(|name| self.delete_job(&name, || true));
    }
}
