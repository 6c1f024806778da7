# shellcheck shell=bash
# What both scripts begin with.
[ -n "$SNUGFIT_SCRATCH" ] || exit 0

# Usage: link_layers FOLDER...  Leaves the layers of the images that the node came with on their disk, and links
# to them from the store. Copying them would delay the boot, and take the room of the tasks' images.
link_layers() {
    for folder; do
        [ -d "$folder" ] || continue
        mount=$(findmnt -no TARGET -T "$folder")
        for layer in "$folder"/{overlay2,storage/overlay,*.overlayfs/snapshots}/*/{diff,fs,work} \
            "$folder"/*.content/blobs/*/*; do
            if [ ! -e "$layer" ] || [ -L "$layer" ]; then continue; fi
            # Across mounts, mv would copy. Podman's layers are on one of their own while a container runs.
            [ "$(findmnt -no TARGET -T "$layer")" = "$mount" ] || continue
            name=${layer#"$folder"}
            # Layers hold setuid programs, so no user may reach them.
            (umask 077 && mkdir -p "$folder/.layers${name%/*}")
            mv "$layer" "$folder/.layers$name"
            ln -s "$folder-layers$name" "$layer"
        done
        # The store may be a filesystem of its own, which no rename can leave.
        if [ -d "$folder/.layers" ]; then
            mkdir -p "$folder-layers"
            mount --bind "$folder/.layers" "$folder-layers"
        fi
    done
}

# Usage: bind FOLDER...  Moves what each holds to the scratch, and mounts that in its place.
bind() {
    for folder; do
        mkdir -p "$folder" "$SNUGFIT_SCRATCH$folder"
        find "$folder/" -mindepth 1 -maxdepth 1 ! -name .layers -exec cp -at "$SNUGFIT_SCRATCH$folder" {} +
        chown --reference "$folder/" "$SNUGFIT_SCRATCH$folder"
        chmod --reference "$folder/" "$SNUGFIT_SCRATCH$folder"
        mount --bind "$SNUGFIT_SCRATCH$folder" "$folder"
        # A folder that was missing has been made with its parent's SELinux label.
        [ ! -e /sys/fs/selinux/enforce ] || restorecon "$folder" || true
    done
}
