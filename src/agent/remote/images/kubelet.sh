# shellcheck shell=bash
# Puts all that Kubernetes counts as ephemeral storage on the node's scratch.
stopped=()
for unit in kubelet containerd crio; do
    if systemctl is-active --quiet $unit 2> /dev/null; then
        systemctl stop $unit
        stopped=("$unit" ${stopped[@]+"${stopped[@]}"})
    fi
done
link_layers /var/lib/containerd /var/lib/containers
bind /var/lib/kubelet /var/lib/containerd /var/lib/containers /var/log/pods
[ ${#stopped[@]} = 0 ] || systemctl start "${stopped[@]}"
