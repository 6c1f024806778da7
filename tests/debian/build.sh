#!/usr/bin/env bash
# Usage: build.sh FOLDER
#
# Makes whichever of these FOLDER lacks, from the mirror that apt has for this machine:
#   root       a Debian 13 with the packages of Debian's image for EC2, less its boot loader and AWS's client
#   root.ext4  the same as a disk, for QEMU to boot with root/vmlinuz and root/initrd.img
#   packages   an apt repository with what a node or a server may install, and all that those depend on or recommend
#
# Needs an x86_64 Debian with mmdebstrap, apt-utils and e2fsprogs, and root.
set -euo pipefail

suite=trixie
image=(
    linux-image-cloud-amd64 init udev dbus libpam-systemd systemd-resolved systemd-timesyncd libnss-resolve
    libnss-myhostname netplan.io polkitd apparmor linux-sysctl-defaults e2fsprogs iptables iproute2 netbase
    cloud-init cloud-guest-utils cloud-initramfs-growroot amazon-ec2-utils unattended-upgrades apt-utils
    openssh-server sudo curl ca-certificates man-db procps psmisc less socat zstd
)
offered=(
    slurmd slurm-client slurmctld munge podman crun runc catatonit netavark aardvark-dns passt slirp4netns uidmap
    fuse-overlayfs xfsprogs btrfs-progs dmsetup nftables iptables bubblewrap
)

mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d -p "$folder")
trap 'rm -rf --one-file-system "$work"' EXIT
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
[ -n "$mirror" ] || { echo 'build.sh: apt knows no Debian mirror; run apt-get update' >&2 && exit 1; }

make_root() {
    local root=$work/root
    # The mount namespace keeps mmdebstrap's mounts from outliving it.
    unshare --mount mmdebstrap --mode=root --variant=minbase --include="${image[*]}" $suite "$root" "deb $mirror $suite main"
    # As in the image, apt has no lists yet, and the first boot makes the machine's id and keys.
    rm -f "$root"/etc/apt/sources.list "$root"/etc/ssh/ssh_host_* "$root"/etc/{hostname,resolv.conf}
    echo uninitialized > "$root/etc/machine-id"
    ln -s ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
    printf '%s\n' '127.0.0.1 localhost' '::1 localhost' > "$root/etc/hosts"
    echo 'LABEL=root / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1' > "$root/etc/fstab"

    # These differ from the image, so that a guest looks for no metadata service, mirror or clock but the test's.
    printf '%s\n' 'datasource_list: [NoCloud]' 'apt: {preserve_sources_list: true}' > "$root/etc/cloud/cloud.cfg.d/90_test.cfg"
    echo 'deb [trusted=yes] http://10.13.0.1/packages ./' > "$root/etc/apt/sources.list.d/test.list"
    ln -s /dev/null "$root/etc/systemd/system/systemd-timesyncd.service"
    # The test's registry has no TLS. QEMU cannot give a disk the model name from which udev makes EBS's links.
    mkdir -p "$root/etc/containers/registries.conf.d"
    printf '%s\n' '[[registry]]' 'location = "10.13.0.1:5000"' 'insecure = true' > "$root/etc/containers/registries.conf.d/test.conf"
    # shellcheck disable=SC2016
    echo 'SUBSYSTEM=="block", ATTRS{serial}=="vol*", SYMLINK+="disk/by-id/nvme-Amazon_Elastic_Block_Store_$attr{serial}"' \
        > "$root/etc/udev/rules.d/90-test.rules"
    mv "$root" "$folder/root"
}

make_disk() {
    mkfs.ext4 -q -L root -d "$folder/root" "$work/root.ext4" 3G > /dev/null
    mv "$work/root.ext4" "$folder"
}

make_packages() {
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" > "$work/sources.list"
    mkdir -p "$work"/{lists,archives}/partial "$work/packages"
    local apt=(apt-get -qq -o "Dir::State=$work" -o "Dir::State::status=$folder/root/var/lib/dpkg/status" -o "Dir::Cache=$work"
        -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o APT::Sandbox::User=root -o Acquire::Retries=3)
    "${apt[@]}" update --error-on=any
    # Without recommendations, apt can meet a dependency with another of its alternatives.
    "${apt[@]}" install --download-only --no-install-recommends "${offered[@]}"
    "${apt[@]}" install --download-only --install-recommends "${offered[@]}"
    # The name of a file with an epoch has %3a, which a URL would turn into a colon.
    for file in "$work"/archives/*.deb; do mv "$file" "$work/packages/$(basename "${file//%3a/.}")"; done
    (cd "$work/packages" && apt-ftparchive packages . > Packages && apt-ftparchive release . > ../Release && mv ../Release .)
    mv "$work/packages" "$folder"
}

[ -d "$folder/root" ] || make_root
[ -f "$folder/root.ext4" ] || make_disk
[ -d "$folder/packages" ] || make_packages
