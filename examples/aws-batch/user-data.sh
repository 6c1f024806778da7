#!/bin/bash
# Gives an AWS Batch instance a /scratch that grows, with Docker's images and layers on it.
# docs/reference/standalone.md says how to use it.
set -euo pipefail
# ECS would start all the same, and put the jobs' files on the root disk.
trap poweroff ERR

# Where you have put a snugfit that runs on the instance's image.
snugfit_url=https://example.org/snugfit-$(uname -m)
# Amazon Linux links the name in the launch template to the NVMe device.
device=/dev/sdf

curl --location --fail --silent --show-error --retry 5 --output /usr/local/bin/snugfit "$snugfit_url"
chmod 755 /usr/local/bin/snugfit
command -v mkfs.xfs > /dev/null || dnf install --assumeyes xfsprogs

# An instance whose agent cannot start again, as after its scratch has been failed, ends. Batch then retries its jobs.
systemd-run --unit snugfit-agent --property Restart=on-failure --property RestartSec=2 --property OOMScoreAdjust=-900 \
    --property StartLimitIntervalSec=60 --property StartLimitAction=poweroff \
    /usr/local/bin/snugfit agent --standalone --cloud aws --mount /scratch --device "$device" \
    --set cluster.instance.hdd.scale.max.size=4TiB
# The agent sets the sticky bit last.
until [ -k /scratch ]; do sleep 1; done

# Stopping Docker also stops the ECS agent, which starts only after this script and so must not be waited for.
systemctl stop docker.socket docker containerd
for folder in /var/lib/docker /var/lib/containerd; do
    mkdir -p "$folder" "/scratch/.snugfit$folder"
    cp -a "$folder/." "/scratch/.snugfit$folder"
    mount --bind "/scratch/.snugfit$folder" "$folder"
done
chmod 700 /scratch/.snugfit
systemctl start --no-block docker ecs
