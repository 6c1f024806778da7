#!/bin/bash
# install-kubernetes.sh DIR: what the tests against Kubernetes need, with its own programs in DIR/bin.
# Needs Debian, root and micromamba. Give the tests DIR/bin as SNUGFIT_TEST_KUBERNETES.
set -euo pipefail
version=1.34.3

DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    btrfs-progs busybox-static containerd containernetworking-plugins curl iproute2 openssl procps runc > /dev/null
[ -x "$1/bin/kubelet" ] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
    kubernetes-{server,node,client}=$version kubernetes-helm etcd
