#!/bin/bash
# Usage: preloaded.sh SNUGFIT MIB  On a machine of machine.sh that came with an image in podman, Docker and containerd:
# has SNUGFIT put their stores on a scratch of 400 MiB, and has a container of each write MIB to its own layer.
set -euo pipefail
snugfit=$1 mib=$2
hosts=$(dirname "$(readlink -f "$0")")
image=localhost/preloaded:1
export PATH=$SNUGFIT_TEST_DOCKER/usr/sbin:$SNUGFIT_TEST_DOCKER/usr/bin:$PATH CONTAINERS_CONF=$PWD/containers.conf

wait_until() {
    "$hosts/kubernetes.sh" wait_until "$@"
}

start_daemons() {
    containerd &>> containerd.log &
    daemons=($!)
    wait_until ctr version
    dockerd --storage-driver overlay2 --bridge none --iptables=false --oom-score-adjust 0 &>> dockerd.log &
    daemons=($! "${daemons[@]}")
    wait_until docker version
}

stop_daemons() {
    for daemon in "${daemons[@]}"; do kill "$daemon" && wait "$daemon"; done
}

boot_disk_mib() {
    du -xsm boot-disk | cut -f1
}

# The machine's /var is an overlay, which cannot hold another's layers.
mkdir -p boot-disk scratch "$MACHINES/preloaded/bin"
mount --bind --make-private boot-disk /var/lib
printf '%s\n' '[containers]' 'default_ulimits = []' '[engine]' "cgroup_manager = 'cgroupfs'" "events_logger = 'none'" > "$CONTAINERS_CONF"
printf '%s\n' '[storage]' "driver = 'overlay'" "graphroot = '/var/lib/containers/storage'" "runroot = '/run/containers'" > /etc/containers/storage.conf
cp /bin/busybox "$MACHINES/preloaded/bin"
truncate -s 30M "$MACHINES/preloaded/bulk"
"$hosts/kubernetes.sh" pack preloaded preloaded /bin '["none"]'
start_daemons
podman load -qi "$MACHINES/preloaded.tar" > /dev/null
docker load -qi "$MACHINES/preloaded.tar" > /dev/null
ctr images import "$MACHINES/preloaded.tar" > /dev/null
stop_daemons

truncate -s 400M volume
device=$(losetup --find --show volume)
trap 'losetup --detach "$device"' EXIT
"$snugfit" agent --standalone --mount scratch --device "$device" &> agent.log &
wait_until grep -q watching "$PWD/agent.log"
SNUGFIT_SCRATCH=$PWD/scratch SNUGFIT_SCRATCH_IS_LEAST=0 "$snugfit" images move slurm
sync -f scratch
[ "$(du -sm scratch | cut -f1)" -lt 16 ] && echo 'no layer was copied'

start_daemons
before=$(boot_disk_mib)
write=(busybox sh -ec "[ -s /bulk ]; busybox dd if=/dev/zero of=/own bs=1M count=$mib conv=fsync 2> /dev/null")
podman run --runtime runc --network none $image "${write[@]}"
docker run --network none $image "${write[@]}"
ctr run $image writer "${write[@]}"
echo "$(find scratch -name own -size "${mib}M" | wc -l) layers are on $(stat -fc %T scratch)"
[ "$(boot_disk_mib)" -le "$before" ] && echo 'the boot disk took none'

docker save $image | tar -xO --wildcards '*/layer.tar' | tar -t | grep -c bulk
podman rmi --force $image > /dev/null
docker system prune --all --force > /dev/null
ctr containers remove writer
ctr images remove --sync $image > /dev/null
echo "$(find scratch -name own | wc -l) are left"
stop_daemons
umount --recursive /var/lib scratch
wait
