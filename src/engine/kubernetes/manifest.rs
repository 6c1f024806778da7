//! The Job that runs one attempt at a TES task, and the Secret that holds its document.
//!
//! The runner fetches the inputs in an init container. It then runs beside one container for each
//! executor, which waits for its turn. No container is privileged, and an executor sees only the
//! task's own files.

use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use kube::Resource;
use serde_json::{Value, json};

use super::{config::EngineConfig, objects::BatchJob, resources};
use crate::{
    engine::kubernetes_settings::{
        CLUSTER_LABEL, KubernetesSettings, NODE_LABEL, STARTING_TAINT, STORE_LABEL,
    },
    model::{Attempt, Start, TaskScratch},
    protocol::{Job, PodLayout},
    units::{Bytes, Gpus},
};

pub(super) const STAGE_IN: &str = "inputs";
pub(super) const RUNNER: &str = "runner";
const FOLDER: &str = "/snugfit/job";
const SCRATCH: &str = "/snugfit/scratch";
const DOCUMENT: &str = "job.json";
const LARGEST_SECRET: Bytes = Bytes::mib(1);
/// The kubelet keeps this taint for five minutes after it has evicted a pod for memory.
const MEMORY_PRESSURE: &str = "node.kubernetes.io/memory-pressure";
/// The runner ends within 5 seconds.
const GRACE_SECONDS: u32 = 10;

/// A Job's name holds the task's TES id and the attempt's number.
pub(super) fn job_name(attempt: Attempt, config: &EngineConfig) -> String {
    name_in_store(attempt, &config.setup.store_id)
}

pub(super) fn name_in_store(Attempt { task, number }: Attempt, store_id: &str) -> String {
    format!("snugfit-{task}-{store_id}-{number}").to_lowercase()
}

/// What the Secret holds.
pub(super) fn document(job: &Job) -> Result<Vec<u8>, String> {
    let bytes = serde_json::to_vec(job).map_err(|error| error.to_string())?;
    match Bytes::new(bytes.len() as u64) {
        size if size > LARGEST_SECRET => Err(format!(
            "the task takes {size}, and a Kubernetes Secret holds {LARGEST_SECRET}; give large \
             inputs by `url`, not as `content`"
        )),
        _ => Ok(bytes),
    }
}

/// The Job owns the Secret, so they are deleted together.
pub(super) fn secret(owner: &BatchJob, document: Vec<u8>) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": owner.metadata.name,
            "ownerReferences": owner.owner_ref(&()).as_slice(),
        },
        "immutable": true,
        "data": {DOCUMENT: ByteString(document)},
    })
}

/// Where an attempt runs.
pub(super) struct Placement<'a> {
    pub node_name: &'a str,
    /// The attempt's volume or its own scratch. With neither, it has a folder on the kubelet's
    /// filesystem, which is the node's shared scratch.
    pub folder: Option<&'a Path>,
}

pub(super) fn job(
    start: &Start,
    job: &Job,
    placement: &Placement<'_>,
    config: &EngineConfig,
) -> Result<Value, String> {
    let (name, layout) = (job_name(start.attempt, config), (config.setup.layout_of)(job)?);
    let scratch = match placement.folder {
        Some(path) => json!({"name": "scratch", "hostPath": {"path": path, "type": "Directory"}}),
        None => json!({"name": "scratch", "emptyDir": {}}),
    };
    let has_own_scratch = matches!(start.scratch, TaskScratch::Own(_));
    let disk = if has_own_scratch { Bytes::ZERO } else { start.request.disk };
    let executors = layout.executors.len() as u64;
    let parts = PodParts {
        scratch,
        stage_in: None,
        runner: resources::of_runner(start, executors, disk),
        executor: resources::of_executor(start, executors),
    };
    let mut pod = pod(&name, job, &layout, parts, &config.setup.settings)?;
    let pinned = json!({"key": "metadata.name", "operator": "In", "values": [placement.node_name]});
    pod["affinity"] = node_affinity(&json!({"matchFields": [pinned]}));
    let taints =
        config.setup.settings.taints.iter().map(|it| it.key.as_str()).chain([STARTING_TAINT]);
    let taints = taints.chain(start.reserved.map(|_| MEMORY_PRESSURE));
    pod["tolerations"] = taints.map(|key| json!({"key": key, "operator": "Exists"})).collect();
    let labels = json!({
        CLUSTER_LABEL: config.setup.cluster_name,
        STORE_LABEL: config.setup.store_id,
        NODE_LABEL: start.node.to_string(),
    });
    Ok(batch_job(&name, &labels, &pod))
}

pub(super) fn node_affinity(term: &Value) -> Value {
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
        "nodeSelectorTerms": [term],
    }}})
}

pub(super) fn batch_job(name: &str, labels: &Value, pod: &Value) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// What differs between a pod for a node that was bought and one for the cluster's own nodes: its
/// scratch volume, and the resources of each kind of container.
pub(super) struct PodParts {
    pub scratch: Value,
    pub stage_in: Option<Value>,
    pub runner: Value,
    pub executor: Value,
}

/// The pod of the Job called `name`, which says nothing yet of where it may run.
pub(super) fn pod(
    name: &str,
    job: &Job,
    layout: &PodLayout,
    parts: PodParts,
    settings: &KubernetesSettings,
) -> Result<Value, String> {
    let image = settings.image.as_ref();
    let image = image.ok_or("engine.kubernetes.image is not set; set it to snugfit's own image")?;
    if job.request.gpus > Gpus::ZERO && layout.executors.len() > 1 {
        return Err("Kubernetes gives a GPU to one container; use one executor".to_owned());
    }
    let allowed = &job.settings.allowed_paths;
    let mut volumes = vec![
        parts.scratch,
        // The report must be written even when the disk is full.
        json!({"name": "job", "emptyDir": {"medium": "Memory"}}),
        json!({"name": "shm", "emptyDir": {"medium": "Memory"}}),
        json!({"name": "document", "secret": {"secretName": name}}),
    ];
    let mut mounts = vec![
        json!({"name": "scratch", "mountPath": SCRATCH}),
        json!({"name": "job", "mountPath": FOLDER}),
        json!({"name": "document", "subPath": DOCUMENT, "mountPath": Job::file(Path::new(FOLDER))}),
    ];
    for (index, path) in allowed.iter().enumerate() {
        let name = format!("allowed-{index}");
        volumes.push(match settings.claims.get(path) {
            Some(claim) => json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}),
            None => json!({"name": name, "hostPath": {"path": path}}),
        });
        mounts.push(json!({"name": name, "mountPath": path}));
    }
    let runner = |name: &str, stage: &str| {
        json!({
            "name": name,
            "image": image,
            "command": ["snugfit", Job::SUBCOMMAND, FOLDER, "--stage", stage],
            "env": [{"name": "TMPDIR", "value": SCRATCH}],
            "volumeMounts": mounts,
        })
    };
    let (mut stage_in, mut main) = (runner(STAGE_IN, "pod-in"), runner(RUNNER, "pod"));
    if let Some(resources) = parts.stage_in {
        stage_in["resources"] = resources;
    }
    main["resources"] = parts.runner;
    let executors =
        (0..layout.executors.len()).map(|index| executor(index, layout, &parts.executor, allowed));
    let mut pod = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "volumes": volumes,
        "initContainers": [stage_in],
        "containers": std::iter::once(main).chain(executors).collect::<Vec<_>>(),
    });
    if let Some(account) = &settings.task_account {
        pod["serviceAccountName"] = json!(account);
    }
    Ok(pod)
}

/// An executor's container. Its command and variables are left out, since anyone who may list pods
/// could read them.
fn executor(index: usize, layout: &PodLayout, resources: &Value, allowed: &[PathBuf]) -> Value {
    let (image, workdir) = &layout.executors[index];
    let mut mounts = vec![
        json!({"name": "shm", "mountPath": "/dev/shm"}),
        json!({
            "name": "job",
            "subPath": PodLayout::step_folder(index),
            "mountPath": PodLayout::STEP_MOUNT,
            "readOnly": true,
        }),
    ];
    for (source, target) in &layout.mounts {
        mounts.push(json!({"name": "scratch", "subPath": source, "mountPath": target}));
    }
    // The kubelet follows no link out of a volume, as it would in a host path of the task's
    // choosing.
    for target in &layout.in_place {
        let below = |(index, folder)| Some((index, target.strip_prefix::<&PathBuf>(folder).ok()?));
        mounts.extend(allowed.iter().enumerate().find_map(below).map(|(index, source)| {
            json!({"name": format!("allowed-{index}"), "subPath": source, "mountPath": target})
        }));
    }
    let mut container = json!({
        "name": format!("executor-{index}"),
        "image": image,
        "command": PodLayout::WAITER,
        "resources": resources,
        "volumeMounts": mounts,
    });
    if let Some(workdir) = workdir {
        container["workingDir"] = json!(workdir);
    }
    container
}
