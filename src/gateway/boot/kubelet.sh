#!/bin/bash -e
# Puts all that Kubernetes counts as ephemeral storage on the node's scratch.
[ -n "$SNUGFIT_SCRATCH" ] || exit 0
stopped=()
for unit in kubelet containerd crio; do
    if systemctl is-active --quiet $unit 2> /dev/null; then
        systemctl stop $unit
        stopped=("$unit" ${stopped[@]+"${stopped[@]}"})
    fi
done
for folder in /var/lib/kubelet /var/lib/containerd /var/lib/containers /var/log/pods; do
    mkdir -p $folder "$SNUGFIT_SCRATCH$folder"
    cp -a $folder/. "$SNUGFIT_SCRATCH$folder"
    mount --bind "$SNUGFIT_SCRATCH$folder" $folder
done
[ ${#stopped[@]} = 0 ] || systemctl start "${stopped[@]}"
