#!/bin/bash
# Gives an AWS Batch instance a /scratch that grows. docs/reference/standalone.md says how to use it.
set -euo pipefail

# Where you have put a snugfit that runs on the instance's image.
snugfit_url=https://example.org/snugfit-$(uname -m)
# Amazon Linux links the name in the launch template to the NVMe device.
device=/dev/sdf

curl --fail --silent --show-error --retry 5 --output /usr/local/bin/snugfit "$snugfit_url"
chmod 755 /usr/local/bin/snugfit

# XFS can only be enlarged, which EBS rations, so it takes larger steps.
if command -v mkfs.btrfs > /dev/null; then
    mkfs.btrfs --metadata single "$device"
    delta=0.5
else
    mkfs.xfs "$device"
    delta=1.0
fi
mkdir -p /scratch
mount "$device" /scratch
chmod 1777 /scratch

systemd-run --unit snugfit-agent --property Restart=on-failure \
    /usr/local/bin/snugfit agent --standalone --cloud aws --mount /scratch \
    --set cluster.instance.hdd.scale.delta.ratio=$delta \
    --set cluster.instance.hdd.scale.max.size=4TiB
