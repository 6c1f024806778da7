#!/bin/bash -e
# Puts images and what containers write on the scratch, unless the node came with images.
[ -n "$SNUGFIT_SCRATCH" ] || exit 0
move() {
    mkdir -p "$@"
    [ "$(du -cms "$@" | tail -1 | cut -f1)" -le 16 ] || return 0
    for folder; do
        mkdir -p "$SNUGFIT_SCRATCH$folder"
        cp -a "$folder/." "$SNUGFIT_SCRATCH$folder"
        mount --bind "$SNUGFIT_SCRATCH$folder" "$folder"
    done
}
move /var/lib/snugfit/images
move /var/lib/containers
command -v dockerd > /dev/null || exit 0
units=$(for unit in docker.socket docker containerd; do ! systemctl -q is-active $unit || echo $unit; done)
xargs -r systemctl stop <<< "$units"
move /var/lib/docker /var/lib/containerd
xargs -r systemctl start <<< "$units"
