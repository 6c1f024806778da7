#!/bin/sh -e
# What a machine of machine.sh needs before it can run Slurm: the release, the files in $MACHINES, and munged.
if [ -L "$MACHINES/release" ]; then
    mount -t overlay overlay -o "lowerdir=$MACHINES/release/usr:/usr" /usr
    mount --bind "$MACHINES"/release/usr/lib/*/slurm-wlm /usr/lib/*/slurm-wlm
fi
cp "$MACHINES"/*.conf /etc/slurm
mknod /run/gpu0 c 1 3
mknod /run/gpu1 c 1 5
install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --clear-groups munged
