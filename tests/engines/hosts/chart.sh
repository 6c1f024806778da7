#!/bin/bash
# Usage: chart.sh SNUGFIT
#
# Runs the chart's server as a pod in the cluster of kubernetes.sh. It buys a node from the mock of AWS, which runs a
# TES task while the pod is replaced, and then deletes that node. Needs root, jq, socat and iptables, and the variables
# of the suite `engines`.
set -euo pipefail
hosts=$(dirname "$(readlink -f "$0")")
PATH=$SNUGFIT_TEST_KUBERNETES:$PATH:/usr/sbin:/sbin
MACHINES=$(mktemp -d -t snugfit-XXXXXX)
export MACHINES
# The node n200 is the cluster's own. Its address is also the load balancer's.
balancer=10.77.0.201

machine() { "$hosts/machine.sh" "$@"; }
on_hub() { machine run hub env KUBECONFIG="$MACHINES/admin.conf" "$@"; }
kubectl() { on_hub kubectl --namespace snugfit "$@"; }
mock() { on_hub curl -fsS -d "${2:-"{}"}" "$mock_url/_control/$1"; }
server() { on_hub curl -fsS --cacert "$MACHINES/hub.pem" -H "Authorization: Bearer $token" "${@:2}" "https://$balancer:8443$1"; }
# holds FILTER COMMAND...: whether jq's filter is true of the command's output.
holds() { "${@:2}" | jq --exit-status "$1"; }

wait_until() {
    local deadline=$((SECONDS + 300))
    until "$@" > /dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { echo "chart.sh: timed out waiting for $*" >&2 && "$@"; } || return
        sleep 1
    done
}

clean_up() {
    local status=$? name
    set +e
    if [ $status != 0 ]; then
        kubectl get pods,nodes -o wide
        kubectl events --types Warning
        kubectl logs deployment/snugfit-server
        tail -n 15 "$MACHINES"/*/*.log | cut -c-300
    fi
    for name in n1 n200 hub; do machine remove $name; done
    [ -z "${device:-}" ] || losetup --detach "$device"
    rm -rf --one-file-system "$MACHINES"
    exit $status
}
trap clean_up EXIT

start_cluster() {
    machine create hub
    # One certificate serves the API server, also as a Service, the mock and snugfit.
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -addext basicConstraints=CA:FALSE \
        -addext "subjectAltName=IP:10.77.0.1,IP:10.78.0.1,IP:$balancer" -keyout "$MACHINES/hub.key" -out "$MACHINES/hub.pem" 2> /dev/null
    strip -o "$MACHINES/snugfit" "$1"
    "$hosts/kubernetes.sh" images "$MACHINES/snugfit"
    nsenter -t "$(< "$MACHINES/hub/pid")" -n "$hosts/kubernetes.sh" start > /dev/null

    machine create n200
    machine spawn n200 join env SNUGFIT_NODE=n200 SNUGFIT_MILLICORES=1000 SNUGFIT_MEMORY_BYTES=$((1 << 30)) \
        SNUGFIT_NODE_LABELS= SNUGFIT_NODE_TAINTS= "$hosts/kubernetes.sh" join
    wait_until kubectl get node/n200
    # The server's pod needs routes, and Services.
    sed -i s/isGateway/isDefaultGateway/ "$MACHINES/n200/cni/pods.conflist"
    on_hub ip route add 10.80.200.0/24 via $balancer
    machine spawn n200 proxy kube-proxy --kubeconfig "$MACHINES/admin.conf" --oom-score-adj 0 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

start_mock() {
    # The mock ends with its input, so that is kept open.
    # shellcheck disable=SC2016
    machine spawn hub mock env PYTHONPATH="$hosts/../../clouds/python" SNUGFIT_TEST_CLOUD_MODELS="$SNUGFIT_TEST_CLOUD_MODELS" \
        sh -c 'sleep infinity | "$0" -B -maws_mock "$MACHINES"' "$SNUGFIT_TEST_PYTHON"
    wait_until test -s "$MACHINES/hub/mock.log"
    mock_url=$(jq -r .url "$MACHINES/hub/mock.log")
    machine spawn hub api socat "OPENSSL-LISTEN:443,fork,verify=0,cert=$MACHINES/hub.pem,key=$MACHINES/hub.key" "TCP:${mock_url#*//}"
    machine spawn hub metadata socat TCP-LISTEN:80,fork "TCP:${mock_url#*//}"
}

install_server() {
    jq --arg join "$hosts/kubernetes.sh join" '
        .settings + {
            "cloud.aws.endpoint": "https://10.77.0.1", "cloud.aws.metadata_endpoint": "http://10.77.0.1",
            "fleet.node_types": "m7a.medium", "scale.batch_window": "0s", "task.default.cpus": "0.25",
            "scratch.backend": "btrfs", "engine.join_script": $join
        } | {
            cloud: "aws",
            config: to_entries | map("\(.key) = \(.value | tojson)\n") | add,
            server: {service: {type: "LoadBalancer"}, envFrom: [{secretRef: {name: "aws"}}]}
        }' "$MACHINES/hub/mock.log" > "$MACHINES/values.json"
    jq -r '.env + {SSL_CERT_FILE: "/config/ca.crt"} | to_entries[] | "\(.key)=\(.value)"' "$MACHINES/hub/mock.log" > "$MACHINES/aws.env"
    kubectl create secret generic aws --from-env-file "$MACHINES/aws.env"
    on_hub helm upgrade snugfit "$hosts/../../../charts/snugfit" --namespace snugfit --reuse-values \
        --values "$MACHINES/values.json" --set "server.url=https://$balancer:8443" > /dev/null
    # The agents must ask the mock for spot notices, and the chart has no value for that.
    kubectl patch daemonset/snugfit-agent --type json --patch \
        '[{"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--set=cloud.aws.metadata_endpoint=http://10.77.0.1"}]'

    # A cloud's controllers would make the load balancer and the volume, which comes empty and owned by root.
    kubectl patch service/snugfit --subresource status --patch "{\"status\": {\"loadBalancer\": {\"ingress\": [{\"ip\": \"$balancer\"}]}}}"
    mkdir -m 755 "$MACHINES/n200/volume"
    kubectl create -f - << END
apiVersion: v1
kind: PersistentVolume
metadata: {name: state}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $MACHINES/n200/volume}
  nodeAffinity: {required: {nodeSelectorTerms: [matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n200]}]]}}
END
    kubectl rollout status deployment/snugfit-server --timeout 5m
    token=$(kubectl exec deployment/snugfit-server -- cat /state/snugfit/token)
    wait_until server /healthz
}

# Starts a machine for the mock's one node, with its scratch volume behind the link that udev would make.
boot_node() {
    local volume
    wait_until holds '.nodes[0].has_booted' mock state
    mock guest '{"node": "n1"}' > /dev/null
    volume=$(mock state | jq '.volumes[] | select(.is_boot | not)')
    truncate -s "$(jq .size_gib <<< "$volume")G" "$MACHINES/volume"
    device=$(losetup --find --show "$MACHINES/volume")
    cat > "$MACHINES/image" << END
#!/bin/sh -e
cp -ax /dev /run
for folder in pts shm; do mount --bind /dev/\$folder /run/dev/\$folder; done
mkdir -p /run/dev/disk/by-id
ln -s $device /run/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_$(jq -r .name <<< "$volume" | tr -d -)
mount --rbind /run/dev /dev
END
    chmod +x "$MACHINES/image"
    mock state | jq -r '.nodes[0].script' | SNUGFIT_MILLICORES=1000 SNUGFIT_MEMORY_BYTES=$((4 << 30)) machine up n1
}

start_cluster "$1"
start_mock
install_server
echo "The server is ready, at $SECONDS s"

task=$(server /v1/tasks --json '{"resources": {"ram_gb": 0.25, "disk_gb": 1}, "executors": [
    {"image": "localhost/busybox:1", "command": ["sh", "-c", "until [ -e /open ]; do sleep 0.2; done; echo done"]}]}' | jq -r .id)
boot_node
wait_until holds '.state == "RUNNING"' server "/v1/tasks/$task"
has_taken_over() { kubectl logs daemonset/snugfit-agent | grep 'has taken the node over'; }
wait_until has_taken_over
echo "The task runs, at $SECONDS s"

kubectl rollout restart deployment/snugfit-server
kubectl rollout status deployment/snugfit-server --timeout 5m
wait_until server /healthz
kubectl exec "$(kubectl get jobs -o name)" --container executor-0 -- touch /open
wait_until holds '.state != "RUNNING"' server "/v1/tasks/$task"
holds '.state == "COMPLETE" and (.logs[0] | .metadata.attempts == "1" and .logs[0].stdout == "done\n")' server "/v1/tasks/$task?view=FULL"

server /api/v1/down --json '{}' > /dev/null
wait_until holds '. == {nodes: [], volumes: []}' mock state
machine down n1
wait_until holds '[.items[].metadata.name] == ["n200"]' kubectl get nodes -o json
holds '. == []' mock violations
kubectl logs deployment/snugfit-server
echo "Passed, at $SECONDS s"
