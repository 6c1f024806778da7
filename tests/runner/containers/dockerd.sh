#!/bin/bash
# dockerd.sh FOLDER: a Docker daemon whose socket and data are in FOLDER, until standard input ends.
# Start it in mount and network namespaces of its own. SNUGFIT_TEST_DOCKER holds Debian's docker.io, unpacked.
set -eu
folder=$1
parent=snugfit-test-$$
# This namespace's copies of other tests' scratch would keep their loop devices busy.
awk '$1 ~ "^/dev/loop" { print $2 }' /proc/self/mounts | tac | while read -r copy; do
    # A copy is unmounted by the kernel when its test removes the folder.
    umount --lazy "$copy" 2> /dev/null || ! mountpoint -q "$copy"
done
# The daemon writes to these folders whatever its options say.
mount -t tmpfs tmpfs /run
mkdir -p "$folder"/{etc,opt}/{upper,work}
for top in etc opt; do
    mount -t overlay overlay -o "lowerdir=/$top,upperdir=$folder/$top/upper,workdir=$folder/$top/work" /$top
done
echo '{}' > "$folder/daemon.json"
export DOCKER_HOST=unix://$folder/docker.sock PATH=$SNUGFIT_TEST_DOCKER/usr/sbin:$SNUGFIT_TEST_DOCKER/usr/bin:$PATH:/usr/sbin
# A relative parent keeps its containers below this script's own cgroups.
dockerd --host "$DOCKER_HOST" --config-file "$folder/daemon.json" --data-root "$folder/data" --storage-driver vfs \
    --bridge none --iptables=false --oom-score-adjust 0 --cgroup-parent $parent &> "$folder/log" &
daemon=$!
until docker version &> /dev/null; do
    kill -0 $daemon || { cat "$folder/log" >&2; exit 1; }
    sleep 0.1
done
echo up
cat > /dev/null
kill $daemon
wait
find /sys/fs/cgroup -ignore_readdir_race -type d -name $parent -prune -exec rmdir {} +
