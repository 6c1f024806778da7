mod nodes;
mod sizing;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    config::{EngineConfig, Setup},
    demand::Amounts,
    manifest,
    objects::{BatchJob, DaemonSet, Pod, PodSpec},
    origin,
    pod::SeenPod,
    progress,
    progress::{End, Progress},
    snapshot::{ClusterSnapshot, SeenNode},
};
use crate::{
    catalog::{Catalog, Provider},
    engine::{DirectTask, kubernetes_settings::KubernetesSettings},
    model::{
        Attempt, Launch, Market, NodeId, Outcome, SchedulerStatus, Start, TaskId, TaskScratch,
    },
    protocol::{Job, JobReport, RunnerSettings, Usage},
    task::Request,
    units::{Arch, Bytes, Gpus, Millicores},
};

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn config() -> EngineConfig {
    let settings = KubernetesSettings {
        image: Some("snugfit:1".to_owned()),
        labels: KubernetesSettings::read_labels(&["pool=science".to_owned()]).unwrap(),
        ..KubernetesSettings::default()
    };
    let setup = Setup {
        settings,
        cluster_name: "lab".to_owned(),
        store_id: "abc".to_owned(),
        catalog: Catalog::built_in(Provider::Aws),
        placement_deadline: Duration::ZERO,
        disk_for: Box::new(|_, stated| stated.unwrap_or(Bytes::gib(20))),
        layout_of: crate::runner::pod_layout,
    };
    EngineConfig::new(setup, "snugfit")
}

fn container(requests: Value) -> Value {
    json!({"name": "c", "resources": {"requests": requests}})
}

fn refused_by_scheduler(message: &str) -> Value {
    json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]})
}

fn pending(mut spec: Value, config: &EngineConfig) -> DirectTask {
    if spec["containers"].is_null() {
        spec["containers"] = json!([container(json!({"cpu": "1"}))]);
    }
    let pod = json!({"metadata": {"name": "p", "uid": "u"}, "spec": spec, "status": refused_by_scheduler("no room")});
    SeenPod::new(read(pod), config).as_task(None).unwrap()
}

fn affinity(terms: &[&[(&str, &str, &[&str])]]) -> Value {
    let expression = |(key, operator, values): &(&str, &str, &[&str])| json!({"key": key, "operator": operator, "values": values});
    let terms = terms
        .iter()
        .map(|all| json!({"matchExpressions": all.iter().map(expression).collect::<Vec<_>>()}));
    let required = json!({"nodeSelectorTerms": terms.collect::<Vec<_>>()});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
}

#[test]
fn quantities_are_read_as_kubernetes_reads_them() {
    let amounts = |name: &str, text: &str| Amounts::read(Some(&read(json!({name: text}))));
    for (text, bytes) in [
        ("129M", 129_000_000),
        ("129e6", 129_000_000),
        ("123Mi", 123 << 20),
        ("1.5Gi", 3 << 29),
        ("128974848000m", 128_974_848),
        ("400m", 1),
        ("1k", 1000),
        ("8Ei", Bytes::MAX_STATED.get()),
        ("1e300", Bytes::MAX_STATED.get()),
    ] {
        assert_eq!(amounts("memory", text).memory(), Bytes::new(bytes), "{text}");
    }
    for (text, millicores) in [("2", 2000), ("0.1", 100), ("250m", 250), ("100u", 1)] {
        assert_eq!(amounts("cpu", text).cpus(), Millicores::new(millicores), "{text}");
    }
}

#[test]
fn a_sidecar_counts_beside_all_that_start_after_it() {
    let mut sidecar = container(json!({"cpu": "1", "memory": "1Gi"}));
    sidecar["restartPolicy"] = json!("Always");
    let [before, after] =
        [json!({"ephemeral-storage": "9Gi", "cpu": "4"}), json!({"memory": "8Gi"})].map(container);
    let gpu = json!({"name": "c", "resources": {"limits": {"nvidia.com/gpu": "2"}}});
    let mut spec = json!({
        "initContainers": [before, sidecar, after],
        "containers": [container(json!({"cpu": "2", "memory": "2Gi", "ephemeral-storage": "1Gi"})), gpu],
        "overhead": {"cpu": "250m"},
    });
    let amounts = Amounts::of_pod(&read::<PodSpec>(spec.clone()));
    assert_eq!(amounts.cpus(), Millicores::new(4250));
    assert_eq!(
        (amounts.memory(), amounts.disk(), amounts.gpus()),
        (Bytes::gib(9), Bytes::gib(9), Gpus::whole(2))
    );
    spec["resources"] = json!({"requests": {"memory": "12Gi"}});
    assert_eq!(Amounts::of_pod(&read::<PodSpec>(spec)).memory(), Bytes::gib(12));
}

#[test]
fn selectors_and_affinity_become_rules_on_what_is_bought() {
    let config = config();
    let demands = |spec| pending(spec, &config).request.direct.unwrap().demands();
    let mut spec = affinity(&[
        &[("node.kubernetes.io/instance-type", "In", &["m5.large", "no.such"])],
        &[("snugfit/market", "NotIn", &["spot"]), ("kubernetes.io/hostname", "NotIn", &["n1"])],
        &[("team", "Exists", &[])],
    ]);
    spec["nodeSelector"] = json!({"kubernetes.io/os": "linux", "pool": "science"});
    assert_eq!(demands(spec), "node type m5.large; or market not spot");
    // Toil's way of keeping a job off spot nodes names labels that these do not have.
    assert_eq!(
        demands(affinity(&[&[("cloud.google.com/gke-preemptible", "DoesNotExist", &[])]])),
        ""
    );

    let selector = json!({"kubernetes.io/arch": "arm64", "snugfit/market": "spot"});
    let Request { arch, spot, disk, .. } =
        pending(json!({"nodeSelector": selector}), &config).request;
    assert_eq!((arch, spot, disk), (Some(Arch::Arm64), Some(true), Bytes::gib(20)));
}

#[test]
fn what_no_new_node_would_cure_is_said_and_not_bought_for() {
    let mut config = config();
    let company =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let obstacle = |spec, config: &EngineConfig| match pending(spec, config).scheduler_status {
        SchedulerStatus::Unservable(reason) => reason.to_string(),
        other => format!("{other:?}"),
    };
    for (spec, part) in [
        (json!({"nodeSelector": {"pool": "web"}}), "on snugfit's nodes it is science"),
        (json!({"nodeSelector": {"kubernetes.io/hostname": "a"}}), "kubernetes.io/hostname In a"),
        (json!({"nodeSelector": {"snugfit/gpu-model": "voodoo"}}), "no node type in the catalog"),
        (json!({"affinity": {"podAffinity": company}}), "podAffinity"),
        (json!({"affinity": {"podAntiAffinity": company}}), "spread over zone"),
        (
            json!({"containers": [container(json!({"hugepages-2Mi": "1Gi"}))]}),
            "needs hugepages-2Mi",
        ),
        (json!({"resourceClaims": [{"name": "fpga"}]}), "a resource claim"),
    ] {
        let said = obstacle(spec, &config);
        assert!(said.contains(part), "{said}");
    }
    config.setup.settings.taints = vec!["batch=yes:NoSchedule".parse().unwrap()];
    let tolerating = |toleration| obstacle(json!({"tolerations": [toleration]}), &config);
    assert!(tolerating(json!({"key": "batch", "value": "no"})).contains("does not tolerate"));
    assert!(tolerating(json!({"key": "batch", "value": "yes"})).starts_with("Pending"));
    assert!(tolerating(json!({"operator": "Exists"})).starts_with("Pending"));
}

#[test]
fn a_pod_with_a_host_port_gets_a_node_to_itself() {
    let mut server = json!({"name": "c", "ports": [{"containerPort": 1, "hostPort": 80}]});
    let is_alone = |spec| pending(spec, &config()).request.is_alone();
    assert!(is_alone(json!({"containers": [server]})));
    assert!(!is_alone(json!({"initContainers": [server]})));
    server["restartPolicy"] = json!("Always");
    assert!(is_alone(json!({"initContainers": [server]})));
}

#[test]
fn nothing_is_bought_for_a_pod_until_the_scheduler_has_given_up_on_it() {
    let config = config();
    let scheduler_status = |status: Value| {
        let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": []}, "status": status});
        SeenPod::new(read(pod), &config).as_task(None).map(|task| task.scheduler_status)
    };
    let mut preempting = refused_by_scheduler("no room");
    preempting["nominatedNodeName"] = json!("a");
    let gated = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]});
    assert_eq!([json!({}), gated, preempting].map(scheduler_status), [None, None, None]);
    let unbound =
        scheduler_status(refused_by_scheduler("pod has unbound immediate PersistentVolumeClaims"));
    assert!(matches!(unbound, Some(SchedulerStatus::Unservable(_))));
}

#[test]
fn only_the_daemon_sets_that_land_on_a_node_count_against_it() {
    let (mut snapshot, config) = (ClusterSnapshot::default(), config());
    for (name, selector) in [
        ("all", json!({})),
        ("arm", json!({"kubernetes.io/arch": "arm64"})),
        ("web", json!({"pool": "web"})),
    ] {
        let spec =
            json!({"nodeSelector": selector, "containers": [container(json!({"cpu": "100m"}))]});
        snapshot.daemon_sets.objects.insert(name.into(), Some(read(spec)));
    }
    assert_eq!(snapshot.direct_work(&config).overhead.cpus, Millicores::new(100));
    let node = json!({
        "metadata": {"name": "a", "labels": {"kubernetes.io/arch": "arm64"}},
        "status": {"allocatable": {"cpu": "2"}},
    });
    let node = SeenNode::new(read(node), None);
    assert_eq!(snapshot.room(&node, &config).0, Millicores::new(1800));
    snapshot.pods.objects.extend(["a", "b"].map(|node| (node.into(), static_pod(node))));
    assert_eq!(snapshot.room(&node, &config).0, Millicores::new(1750));
}

fn static_pod(node: &str) -> SeenPod {
    let pod = json!({
        "metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}},
        "spec": {"nodeName": node, "containers": [container(json!({"cpu": "50m"}))]},
    });
    SeenPod::new(read(pod), &config())
}

#[test]
fn a_jobs_manifest_holds_none_of_the_tasks_secrets_and_no_privilege() {
    let executor = json!({"image": "ubuntu", "command": ["echo", "hush"], "env": {"KEY": "hush"}});
    let document =
        read(json!({"executors": [executor], "inputs": [{"path": "/in/a", "content": "hush"}]}));
    let request = Request::new(Millicores::cpus(2), Bytes::gib(1), Bytes::gib(3));
    let attempt = Attempt { task: TaskId(3), number: 2 };
    let start = Start {
        attempt,
        node: NodeId(1),
        request,
        reserved: None,
        scratch: TaskScratch::None,
        slots: 0,
    };
    let mut job = Job::new(document, &start, RunnerSettings::default());
    let placement = manifest::Placement { node_name: "a", folder: None };
    let manifest = manifest::job(&start, &job, &placement, &config()).unwrap();
    let text = serde_json::to_string(&manifest).unwrap();
    assert!(text.contains("snugfit-t3-abc-2") && text.contains("task/root/in/a"), "{text}");
    assert!(["hush", "privileged", "hostPath"].iter().all(|word| !text.contains(word)), "{text}");
    assert!(!text.contains(":null"), "{text}");
    let asked = Amounts::of_pod(&read(manifest["spec"]["template"]["spec"].clone()));
    assert_eq!(Request::new(asked.cpus(), asked.memory(), asked.disk()), start.request);

    let mut with_account = config();
    with_account.setup.settings.task_account = Some("tasks".to_owned());
    job.document.executors[0].workdir = Some("/in".into());
    let manifest = manifest::job(&start, &job, &placement, &with_account).unwrap();
    let pod = &manifest["spec"]["template"]["spec"];
    assert_eq!(pod["serviceAccountName"], "tasks");
    assert_eq!(pod["containers"][1]["workingDir"], "/in");

    job.document.executors[0].command.push("x".repeat(1 << 20));
    assert!(manifest::document(&job).unwrap_err().contains("a Kubernetes Secret holds 1 MiB"));
}

#[test]
fn a_secret_is_owned_by_its_job_and_holds_the_document_in_base64() {
    let job: BatchJob = read(json!({"metadata": {"name": "j", "uid": "u"}}));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"});
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "j", "ownerReferences": [owner]},
        "immutable": true,
        "data": {"job.json": "e30="},
    });
    assert_eq!(manifest::secret(&job, b"{}".to_vec()), expected);
}

#[test]
fn null_missing_and_unknown_fields_do_not_keep_an_object_from_being_read() {
    let ended = json!({"name": null, "state": {"running": null, "terminated": {"exitCode": null}}});
    let pod: Pod = read(json!({
        "metadata": null,
        "spec": {"containers": null, "volumes": 1, "topologySpreadConstraints": [{}]},
        "status": {"conditions": [{"type": null}], "containerStatuses": [ended]},
    }));
    assert!(pod.spec.unwrap().containers.is_empty());
    let state = pod.status.unwrap().container_statuses.unwrap().remove(0).state.unwrap();
    assert!(state.running.is_none());
    assert_eq!(state.terminated.unwrap().exit_code, 0);
    let daemon_set: DaemonSet = read(json!({"spec": {"template": null}}));
    assert!(daemon_set.spec.unwrap().template.spec.is_none());
}

#[test]
fn a_pod_that_must_be_spread_over_hosts_gets_a_node_to_itself() {
    let is_alone = |action: &str| {
        let spread = json!({"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": action});
        pending(json!({"topologySpreadConstraints": [spread]}), &config()).request.is_alone()
    };
    assert_eq!(["DoNotSchedule", "ScheduleAnyway"].map(is_alone), [true, false]);
}

#[test]
fn a_failed_pod_shows_its_exit_status_and_how_long_it_ran() {
    let ended = json!({"terminated": {"exitCode": 3, "finishedAt": "2001-01-01T00:01:00Z"}});
    let pod = json!({"status": {
        "phase": "Failed",
        "startTime": "2001-01-01T00:00:00Z",
        "containerStatuses": [{"state": ended}],
    }});
    let task = SeenPod::new(read(pod), &config()).as_task(Some(NodeId(1))).unwrap();
    assert_eq!(task.scheduler_status, SchedulerStatus::Over(Some(3), Some(Duration::from_mins(1))));
}

#[test]
fn a_container_is_running_even_if_its_state_has_no_details() {
    assert_eq!(progress(&[("runner", json!({"running": {}}))], None), Progress::Running("runner"));
}

/// The progress of a TES task's pod, given its containers' states and an eviction's message.
fn progress(states: &[(&str, Value)], eviction: Option<&str>) -> Progress {
    let container = |(name, state): &(&str, Value)| json!({"name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let mut status = json!({"containerStatuses": states.iter().map(container).collect::<Vec<_>>()});
    if let Some(message) = eviction {
        (status["phase"], status["reason"]) = (json!("Failed"), json!("Evicted"));
        status["message"] = json!(message);
    }
    let labels = json!({"snugfit/store": "abc", "batch.kubernetes.io/job-name": "j"});
    let pod = json!({
        "metadata": {"namespace": "snugfit", "labels": labels},
        "spec": {"nodeName": "a", "containers": []},
        "status": status,
    });
    progress::progress(&SeenPod::new(read(pod), &config()))
}

fn exit(status: i32) -> Value {
    json!({"terminated": {"exitCode": status}})
}

#[test]
fn an_eviction_is_the_tasks_failure_only_if_the_disk_was_full() {
    let outcome = |status, eviction| match progress(&[("runner", exit(status))], eviction) {
        Progress::Over(end) => progress::outcome(end, &JobReport::default(), "", &Usage::default()),
        other => panic!("{other:?}"),
    };
    let full = "The node was low on resource: ephemeral-storage. Threshold quantity: 9.";
    assert!(matches!(outcome(143, None), Outcome::RunnerFailed(_)));
    assert_eq!(outcome(143, Some("The node was low on resource: memory. ")), Outcome::Lost);
    let cause = Some(full.to_owned());
    assert_eq!(outcome(143, Some(full)), Outcome::OutOfDisk { status: 143, cause });
    assert_eq!(outcome(0, Some(full)), Outcome::Exited(0));
}

#[test]
fn a_pod_that_does_not_start_is_given_up_unless_it_is_pulling_images() {
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    let is_given_up = |states: &[(&str, Value)]| {
        let end = |minutes| {
            progress(states, None).end_after(Duration::from_mins(minutes), Duration::from_mins(2))
        };
        [0, 3, 60]
            .map(|minutes| matches!(end(minutes), Some(End::Unstartable(_) | End::Stalled(_))))
    };
    assert_eq!(is_given_up(&[("executor-0", waiting("InvalidImageName"))]), [true; 3]);
    assert_eq!(
        is_given_up(&[("executor-0", waiting("CreateContainerError"))]),
        [false, true, true]
    );
    assert_eq!(is_given_up(&[("executor-0", waiting("ImagePullBackOff"))]), [false, false, true]);
    for (cause, is_refusal) in [("503 Service Unavailable", false), ("r.test/a:1: not found", true)]
    {
        let message = format!("failed to pull and unpack image \"r.test/a:1\": {cause}");
        let unpulled = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
        assert_eq!(is_given_up(&[("executor-0", unpulled)]), [false, is_refusal, true]);
    }
    assert_eq!(is_given_up(&[("inputs", waiting("PodInitializing"))]), [false, false, true]);
    let pulling = [("inputs", exit(0)), ("runner", waiting("PodInitializing"))];
    assert_eq!(is_given_up(&pulling), [false; 3]);
}

#[test]
fn the_last_whole_report_is_taken_from_a_log() {
    let log = "rt\"]}\n{\"notes\":[\"old\"]}\n{\"notes\":[\"new\"]}\nError { code: 5 }\npanicked\n";
    let (report, errors) = progress::read_log(log);
    assert_eq!((report.unwrap().notes, errors), (vec!["new".to_owned()], "panicked"));
    assert_eq!(progress::read_log("half a report\"]}\n").0, None);
}

#[test]
fn a_pods_kind_is_the_step_in_its_command_where_its_name_tells_nothing() {
    let kind = |name: &str, container: Value| {
        origin::kind(&read(
            json!({"metadata": {"name": name}, "spec": {"containers": [container]}}),
        ))
    };
    // A pickle of {"command": "/venv/bin/_toil_worker part file:/store kind-part/instance-x1"}.
    let pickle = "gASVTgAAAAAAAAB9lIwHY29tbWFuZJSMPS92ZW52L2Jpbi9fdG9pbF93b3JrZXIgcGFydCBmaWxlOi9zdG9yZSBraW5kLXBhcnQvaW5zdGFuY2UteDGUcy4=";
    let toil = json!({"name": "c", "command": ["_toil_contained_executor", pickle]});
    assert_eq!(kind("ann-toil-0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44-2", toil), "part");
    let line =
        "python -m snakemake --snakefile 'Snakefile' --target-jobs 'map_2:sample=a' --cores 1";
    let snakemake = json!({"name": "c", "command": ["/bin/sh"], "args": ["-c", line]});
    assert_eq!(kind("snakejob-0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44", snakemake), "map_2");
    let broken = json!({"name": "c", "command": ["_toil_contained_executor", "!"]});
    assert_eq!(kind("sort-3", broken), "sort");
}
