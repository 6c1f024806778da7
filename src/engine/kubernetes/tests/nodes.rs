//! A node's labels and taints, and which pods keep it.

use k8s_openapi::jiff::Timestamp;

use super::*;

#[test]
fn a_silent_node_is_dead_once_only_its_own_pods_are_left() {
    let mut snapshot = ClusterSnapshot::default();
    for (name, is_ready) in [("busy", "Unknown"), ("empty", "Unknown"), ("idle", "True")] {
        let conditions = json!([{"type": "Ready", "status": is_ready}]);
        let node = json!({"metadata": {"name": name}, "status": {"conditions": conditions}});
        snapshot.nodes.objects.insert(name.into(), SeenNode::new(read(node), None));
    }
    let pod = read(json!({"spec": {"nodeName": "busy", "containers": []}}));
    snapshot.pods.objects.insert("worker".into(), SeenPod::new(pod, &config()));
    snapshot.pods.objects.insert("proxy".into(), static_pod("empty"));
    let dead = |silence| snapshot.dead_nodes(silence).map(|it| &*it.name).collect::<Vec<_>>();
    assert_eq!(dead(Duration::ZERO), ["empty"]);
    assert_eq!(dead(Duration::from_mins(5)), [""; 0]);
}

#[test]
fn a_node_short_of_disk_rejects_pods_and_one_that_is_only_starting_does_not() {
    let rejects = |key: &str| {
        let node = json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        SeenNode::new(read(node), None).rejects_pods()
    };
    let keys =
        ["node.kubernetes.io/disk-pressure", "node.kubernetes.io/not-ready", "snugfit/starting"];
    assert_eq!(keys.map(rejects), [true, false, false]);
}

#[test]
fn a_label_with_which_no_kubelet_would_start_is_refused() {
    let read = |key: &str| KubernetesSettings::read_labels(&[format!("{key}=a")]);
    let long = format!("{0}.{0}/team", "x".repeat(40));
    for key in ["topology.kubernetes.io/zone", "a.node.kubernetes.io/b", "notk8s.io/a", &long] {
        assert!(read(key).is_ok(), "{key}");
    }
    for key in ["node-role.kubernetes.io/worker", "k8s.io/a", "Example.org/a", "a/b/c", "/a"] {
        assert!(read(key).unwrap_err().contains(key), "{key}");
    }
}

#[test]
fn a_node_keeps_its_id_and_a_silent_one_keeps_its_pods_until_kubernetes_gives_them_up() {
    let node = |id: &str| read(json!({"metadata": {"name": "a", "labels": {"snugfit/node": id}}}));
    let silent = SeenNode::new(node("n2"), Some(&SeenNode::new(node("n1"), None)));
    assert_eq!(silent.id, Some(NodeId(1)));
    assert_eq!(hosts_deleted_pods(&silent), [true, true, false, false]);
}

#[test]
fn a_cordoned_node_is_not_kept_by_a_pod_that_has_long_outlived_its_kill() {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    for is_cordoned in [false, true] {
        let spec = json!({"unschedulable": is_cordoned});
        let node = read(json!({"metadata": {"name": "a"}, "spec": spec, "status": status}));
        assert_eq!(
            hosts_deleted_pods(&SeenNode::new(node, None)),
            [true, true, true, !is_cordoned]
        );
    }
}

/// For a pod that is not deleted, and ones that are due to go later, just now and long ago.
fn hosts_deleted_pods(node: &SeenNode) -> [bool; 4] {
    let (now, hour) = (Timestamp::now(), Duration::from_hours(1));
    [None, Some(now + hour), Some(now - hour / 3600), Some(now - hour)].map(|deadline| {
        let metadata = json!({"deletionTimestamp": deadline.map(|it| it.to_string())});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": "a", "containers": []}});
        node.hosts(&SeenPod::new(read(pod), &config()))
    })
}

#[test]
fn a_node_with_gpus_has_no_taint_to_keep_its_device_plugin_off() {
    let Setup { settings, catalog, .. } = config().setup;
    let options = |name: &str| {
        let launch = Launch {
            node: NodeId(7),
            node_type: name.to_owned(),
            market: Market::Spot,
            max_spot_price: None,
            zone: None,
            scratch: None,
            swap: None,
        };
        settings.kubelet_options("lab", "abc", &launch, catalog.node_type(name))
    };
    let labels = "node.kubernetes.io/instance-type=m5.large,pool=science,snugfit/cluster=lab,\
                  snugfit/market=spot,snugfit/node=n7,snugfit/store=abc";
    assert_eq!(options("m5.large"), [labels, "snugfit/starting=n7:NoSchedule"]);
    let [labels, taints] = options("g4dn.xlarge");
    assert!(labels.contains("snugfit/gpu-model=") && taints.is_empty(), "{labels} {taints}");
}
