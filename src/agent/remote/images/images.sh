# shellcheck shell=bash
# Puts images and what containers write on the scratch.

# The rest of a store is copied, unless it would take much of the room that is allowed for the tasks' images.
if [ "$(stat -fc %T "$SNUGFIT_SCRATCH")" = xfs ]; then
    most_mib=1024
else
    # A pull by a task that has a scratch of its own is not held, so it would overfill the smallest btrfs.
    [ "$SNUGFIT_SCRATCH_IS_LEAST" != 1 ] || exit 0
    most_mib=16
fi
move() {
    mkdir -p "$@"
    link_layers "$@"
    [ "$(du -cms --exclude .layers "$@" | tail -1 | cut -f1)" -gt "$most_mib" ] || bind "$@"
}
move /var/lib/snugfit/images
move /var/lib/containers
command -v dockerd > /dev/null || command -v containerd > /dev/null || exit 0
units=$(for unit in docker.socket docker containerd; do ! systemctl -q is-active $unit 2> /dev/null || echo $unit; done)
xargs -r systemctl stop <<< "$units"
move /var/lib/docker /var/lib/containerd
xargs -r systemctl start <<< "$units"
