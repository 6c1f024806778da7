#!/bin/bash
# A real Kubernetes cluster on the machines of machine.sh, with its programs on PATH.
#
#   kubernetes.sh start     The control plane on the hub, and the chart. It leaves admin.conf, and
#                           server.conf with only the chart's permissions, in $MACHINES
#   kubernetes.sh images SNUGFIT   The images of the nodes, around this binary
#   kubernetes.sh join      As engine.join_script: containerd and a kubelet the size of the node's type
#   kubernetes.sh fixed_node  The node n101, with 2 cpus and 2 GiB, which snugfit has not bought
#   kubernetes.sh own_namespace FOLDER   The namespace `lab`, with a quota, the `baseline` standard, and the claim
#                           lab-data on FOLDER. It leaves lab.conf, which has only the manual's Role
#   kubernetes.sh grant_role NAMESPACE ACCOUNT   That Role, for a service account
set -euo pipefail
hosts=$(dirname "$(readlink -f "$0")")
cd "$MACHINES"

wait_until() {
    local deadline=$((SECONDS + 240))
    until "$@" > /dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { "$@" && return; } || return
        sleep 0.3
    done
}

kubeconfig() {
    cat << END
{"apiVersion": "v1", "kind": "Config", "current-context": "it",
 "clusters": [{"name": "it", "cluster": {"server": "https://10.77.0.1:6443", "certificate-authority": "$MACHINES/hub.pem"}}],
 "users": [{"name": "it", "user": {"token": "$1"}}],
 "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "${2:-default}"}}]}
END
}

on_hub() {
    "$hosts/machine.sh" spawn hub "$1" "$@"
}

start() {
    openssl genrsa -out accounts.key 2048 2> /dev/null
    openssl rand -hex 16 > secret
    echo "$(< secret),admin,admin,system:masters" > tokens.csv
    for n in {1..253}; do echo "n$n-$(< secret),system:node:n$n,n$n,system:nodes"; done >> tokens.csv
    kubeconfig "$(< secret)" > admin.conf
    export KUBECONFIG=$MACHINES/admin.conf HOME=$MACHINES

    # As on GKE, critical pods need a quota in their namespace.
    cat > admission.yaml << END
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
END

    on_hub etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
    on_hub kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1 \
        --tls-cert-file "$MACHINES/hub.pem" --tls-private-key-file "$MACHINES/hub.key" \
        --token-auth-file "$MACHINES/tokens.csv" --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
        --service-account-{,signing-}"key-file=$MACHINES/accounts.key" --service-account-issuer https://10.77.0.1:6443 \
        --admission-control-config-file "$MACHINES/admission.yaml" \
        --service-cluster-ip-range 10.78.0.0/24 --allow-privileged --kubelet-preferred-address-types InternalIP
    wait_until kubectl get --raw /readyz
    local alone=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
    on_hub kube-scheduler "${alone[@]}"
    on_hub kube-controller-manager "${alone[@]}" --root-ca-file "$MACHINES/hub.pem" --node-monitor-grace-period 1h

    kubectl create namespace snugfit
    kubectl -n snugfit create secret tls tls --cert hub.pem --key hub.key
    helm install snugfit "$hosts/../../../charts/snugfit" --namespace snugfit --set image=localhost/snugfit:1 \
        --set server.url=https://10.77.0.1:8443,server.tlsSecret=tls --set-file server.authority=hub.pem
    kubeconfig "$(kubectl -n snugfit create token snugfit-server --duration 2h)" snugfit > server.conf
    wait_until kubectl get serviceaccount default
}

# pack FOLDER NAME PATH COMMAND: the image localhost/NAME:1, as docker would save it.
pack() {
    tar -C "$1" -cf layer.tar .
    printf '{"architecture": "%s", "os": "linux", "config": {"Env": ["PATH=%s"], "Cmd": %s},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
        "$(dpkg --print-architecture)" "$3" "$4" "$(sha256sum < layer.tar | cut -d' ' -f1)" > config.json
    printf '[{"Config": "config.json", "RepoTags": ["localhost/%s:1"], "Layers": ["layer.tar"]}]' "$2" > manifest.json
    tar -cf "$2.tar" manifest.json config.json layer.tar
}

images() {
    mkdir -p images/{busybox/bin,snugfit/etc/ssl/certs}
    cd images
    cp /bin/busybox busybox/bin
    for tool in $(busybox --list | grep -vx busybox); do ln -s busybox "busybox/bin/$tool"; done
    pack busybox busybox /bin '["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"]'
    # A debug build is too large to unpack on each node. So snugfit's image is links to this
    # machine's programs, which every container gets below /host.
    ln -s host/usr snugfit/usr
    ln -s usr/{bin,sbin,lib,lib64} snugfit
    cp /etc/ssl/certs/ca-certificates.crt snugfit/etc/ssl/certs
    pack snugfit snugfit /host/bin:/usr/sbin:/usr/bin '["snugfit"]'
    local bind='{"type": "bind", "options": ["bind", "ro"], "source": "%s", "destination": "/host/%s"},'
    # shellcheck disable=SC2059
    ctr oci spec | sed "/\"mounts\": \[/a $(printf "$bind" /usr usr "$1" bin/snugfit)" > spec.json
}

join() {
    local home=$MACHINES/$SNUGFIT_NODE number=${SNUGFIT_NODE#n} folder setting
    cd "$home"
    # With no scratch, these folders are on the machine's overlay, on which no other overlay can be made.
    for folder in /var/lib/{kubelet,containerd}; do
        mountpoint -q "$folder" || { mkdir -p "$folder" "root$folder" && mount --bind "root$folder" "$folder"; }
    done
    # The kubelet requires these values. The settings belong to the real machine, so files cover them.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        echo "${setting#*=}" > "/run/${setting//[\/=]/-}"
        mount --bind "/run/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
    done
    mkdir cni
    cat > cni/pods.conflist << END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.80.$number.0/24"}}]}
END
    cat > containerd.toml << END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {conf_dir = "$home/cni", bin_dir = "/usr/lib/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$MACHINES/images/spec.json"
END
    local cpus=$(($(nproc --all) * 1000)) memory
    memory=$(free --bytes | awk '/^Mem/ {print $2}')
    cat > kubelet.yaml << END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
systemReserved: {cpu: "$((cpus - SNUGFIT_MILLICORES))m", memory: "$((memory - SNUGFIT_MEMORY_BYTES))"}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
maxOpenFiles: $(ulimit -Hn)
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $home/plugins
END
    kubeconfig "$SNUGFIT_NODE-$(< ../secret)" > kubelet.conf
    setsid -f containerd --config containerd.toml > containerd.log 2>&1
    wait_until test -S /run/containerd/containerd.sock
    for image in busybox snugfit; do ctr -n k8s.io images import "../images/$image.tar"; done
    setsid -f kubelet --config kubelet.yaml --kubeconfig kubelet.conf --node-ip "10.77.0.$((number + 1))" \
        --node-labels "$SNUGFIT_NODE_LABELS" --register-with-taints "$SNUGFIT_NODE_TAINTS" > kubelet.log 2>&1
}

fixed_node() {
    export KUBECONFIG=$MACHINES/admin.conf HOME=$MACHINES
    "$hosts/machine.sh" create n101
    "$hosts/machine.sh" run n101 env SNUGFIT_NODE=n101 SNUGFIT_MILLICORES=2000 SNUGFIT_MEMORY_BYTES=$((2 << 30)) \
        SNUGFIT_NODE_LABELS= SNUGFIT_NODE_TAINTS= "$hosts/kubernetes.sh" join
    wait_until is_open n101
}

is_open() {
    [ "$(kubectl get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}')" = True ]
}

grant_role() {
    export KUBECONFIG=$MACHINES/admin.conf HOME=$MACHINES
    # shellcheck disable=SC2016
    sed -n '/title="role.yaml"/,/^```$/{/^```/!p}' "$hosts/../../../docs/guide/cluster.md" | kubectl -n "$1" create -f -
    kubectl -n "$1" create rolebinding own-nodes --role snugfit-fixed-nodes --serviceaccount "$1:$2"
}

own_namespace() {
    export KUBECONFIG=$MACHINES/admin.conf HOME=$MACHINES
    kubectl create -f - << END
{"apiVersion": "v1", "kind": "List", "items": [
 {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lab", "labels": {"pod-security.kubernetes.io/enforce": "baseline"}}},
 {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "alice", "namespace": "lab"}},
 {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "lab", "namespace": "lab"},
  "spec": {"hard": {"requests.cpu": "50", "limits.cpu": "100", "requests.memory": "50Gi", "limits.memory": "100Gi"}}},
 {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "lab-data"},
  "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "$1"}}},
 {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "lab-data", "namespace": "lab"},
  "spec": {"volumeName": "lab-data", "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}}]}
END
    grant_role lab alice
    kubeconfig "$(kubectl -n lab create token alice --duration 2h)" lab > lab.conf
    wait_until kubectl -n lab get serviceaccount default
}

"$@"
