#!/bin/bash
# The first process of a server's machine, in mount and pid namespaces of its own. It runs the user data in the folder
# $1, then plays the timer, and ends when its input does. `aws`, `apt-get` and systemd are stand-ins.
set -eu
export FOLDER=$1
layers=$(mktemp -d -p "$FOLDER")
mkdir "$layers"/{etc,work,dev}
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$layers/etc,workdir=$layers/work" /etc
for folder in /run /var/lib /usr/local/bin /usr/local/sbin "$layers/dev"; do mount -t tmpfs tmpfs "$folder"; done
cp -a /dev/{null,zero,random,urandom,fd,stdin,stdout,stderr,loop-control} "$layers/dev"
for number in {0..255}; do mknod "$layers/dev/loop$number" b 7 "$number"; done
mount --bind "$layers/dev" /dev
mkdir -p /run/bin /dev/disk/by-id /var/lib/cloud/data
echo i-0123 > /var/lib/cloud/data/instance-id
for name in aws apt-get systemctl journalctl; do ln -s "$(dirname "$0")/stand-ins.sh" /run/bin/$name; done
export PATH=/run/bin:$PATH

bash "$FOLDER/user-data"
while sleep 0.2; do /usr/local/sbin/snugfit-update || true; done &
cat
