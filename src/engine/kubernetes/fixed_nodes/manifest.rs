//! The Job of a task that may run on any of the cluster's own nodes.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    engine::{
        kubernetes::{
            demand::{CPU, DISK, GPU, MEMORY},
            manifest::{self, PodParts},
        },
        kubernetes_settings::{ARCH_LABEL, KubernetesSettings, NODE_LABEL, OS_LABEL},
    },
    model::{Attempt, Site},
    protocol::{Job, PodLayout},
    task::Request,
    units::{Arch, Bytes, Gpus},
};

/// Holds the state folder's id. The label of Jobs on bought nodes would give these to that engine.
const OWNER_LABEL: &str = "snugfit/submitted-by";
const ATTEMPT_LABEL: &str = "snugfit/attempt";
/// The runner requests this part of the task's cpus and memory, and the executors the rest.
const RUNNER_DIVISOR: u64 = 10;
/// The runner buffers transfers, so its limit is at least this.
const LEAST_RUNNER_MEMORY: Bytes = Bytes::mib(512);

pub(crate) struct FixedNodeSetup {
    pub settings: KubernetesSettings,
    pub store_id: String,
    /// `scale.placement_deadline`.
    pub deadline: Duration,
    pub layout_of: fn(&Job) -> Result<PodLayout, String>,
}

impl FixedNodeSetup {
    pub(super) fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.store_id)
    }

    pub(super) fn job_name(&self, attempt: Attempt) -> String {
        manifest::name_in_store(attempt, &self.store_id)
    }

    pub(super) fn job(&self, attempt: Attempt, job: &Job) -> Result<Value, String> {
        let (name, layout) = (self.job_name(attempt), (self.layout_of)(job)?);
        let (runner, executor) = resources(&job.request, layout.executors.len() as u64);
        let scratch = json!({"name": "scratch", "emptyDir": {}});
        let parts = PodParts { scratch, stage_in: Some(runner.clone()), runner, executor };
        let mut pod = manifest::pod(&name, job, &layout, parts, &self.settings)?;
        let not_bought = json!({"key": NODE_LABEL, "operator": "DoesNotExist"});
        pod["affinity"] = manifest::node_affinity(&json!({"matchExpressions": [not_bought]}));
        pod["nodeSelector"] = json!({OS_LABEL: "linux"});
        if let Some(arch) = job.request.arch {
            let arch = if arch == Arch::Arm64 { "arm64" } else { "amd64" };
            pod["nodeSelector"][ARCH_LABEL] = json!(arch);
        }
        if job.request.gpus > Gpus::ZERO {
            pod["tolerations"] = json!([{"key": GPU, "operator": "Exists"}]);
        }
        // No server takes a pod that has the node label for a direct task.
        let labels = json!({
            OWNER_LABEL: self.store_id,
            ATTEMPT_LABEL: attempt.name(),
            NODE_LABEL: Site::CLUSTER_NAME,
        });
        Ok(manifest::batch_job(&name, &labels, &pod))
    }
}

pub(super) fn attempt_of(object: &impl kube::ResourceExt) -> Option<Attempt> {
    Attempt::from_name(object.labels().get(ATTEMPT_LABEL)?)
}

/// Those of the runner and of each executor. Every container states its requests and limits, because
/// a namespace's quota demands that, and its defaults would not suit the task.
fn resources(request: &Request, executors: u64) -> (Value, Value) {
    let (cpus, memory) = (request.cpus.get(), request.memory.get());
    let each = |total: u64| (total - total / RUNNER_DIVISOR) / executors.max(1);
    let amounts =
        |cpus: u64, memory: u64| json!({CPU: format!("{cpus}m"), MEMORY: memory.to_string()});
    let mut runner = json!({
        "requests": amounts(cpus - each(cpus) * executors, memory - each(memory) * executors),
        "limits": amounts(cpus, (memory / RUNNER_DIVISOR + executors).max(LEAST_RUNNER_MEMORY.get())),
    });
    runner["requests"][DISK] = json!(request.disk.get().to_string());
    let mut executor =
        json!({"requests": amounts(each(cpus), each(memory)), "limits": amounts(cpus, memory)});
    if request.gpus > Gpus::ZERO {
        executor["limits"][GPU] = json!(request.gpus.as_f64().ceil().to_string());
    }
    (runner, executor)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Millicores;

    #[test]
    fn a_pod_requests_just_what_its_task_does_and_no_container_more_than_its_limit() {
        let number =
            |amount: &Value| amount.as_str().unwrap().trim_end_matches('m').parse::<u64>().unwrap();
        for (cpus, memory, executors) in
            [(1, 1 << 20, 3), (150, 128 << 20, 1), (64_000, 999 << 30, 7)]
        {
            let request = Request::new(Millicores::new(cpus), Bytes::new(memory), Bytes::ZERO);
            let (runner, executor) = resources(&request, executors);
            for (key, total) in [(CPU, cpus), (MEMORY, memory)] {
                let [own, each] = [&runner, &executor].map(|it| number(&it["requests"][key]));
                assert_eq!(
                    (own + each * executors, number(&executor["limits"][key])),
                    (total, total)
                );
                assert!(own <= number(&runner["limits"][key]), "{runner}");
            }
        }
    }
}
