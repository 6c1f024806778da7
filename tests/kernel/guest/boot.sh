#!/usr/bin/env bash
# Usage: boot.sh SNUGFIT SCENARIO [MEMORY_MIB]
#
# Runs the shell script SCENARIO as root in a QEMU guest with cgroup v2, and succeeds if it does.
# The guest has SNUGFIT, busybox, the programs and modules listed below, the functions of init.sh
# and checks.sh, the scripts of ../memory in /memory, the variable SNUGFIT_TEST_ROUNDS and no
# network. The scenario starts in /work, which is on ext4, as TMPDIR is.
#
# For a scenario in a folder called `thin`, the guest has XFS and the device mapper in place of btrfs, the program
# thin/writer.rs, the functions of thin/checks.sh and a blank /dev/vdb. SNUGFIT_TEST_GUEST adds variables or options to
# the kernel's command line, such as `FULL=1` or `CGROUP=v1`, and SNUGFIT_TEST_DISK to QEMU's options for /dev/vdb.
#
# Needs an x86_64 Debian with qemu-system-x86, busybox-static, cpio, binutils, btrfs-progs, xfsprogs and
# e2fsprogs. Debian's cloud kernel is downloaded once, to the folder `guest-kernel` beside SNUGFIT.
set -euo pipefail

# Busybox's own cmp reads a byte at a time.
programs=(cmp losetup wipefs mkswap swapon swapoff)
modules=(virtio_pci virtio_blk loop crc32c_generic)

snugfit=$1
scenario=$2
memory=${3:-1024}
kernel=$(dirname "$snugfit")/guest-kernel
PATH=$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

fetch_kernel() {
    local package
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')
    (cd "$work" && apt-get download -qq "$package")
    rm -rf "$kernel.part"
    dpkg-deb --extract "$work"/*.deb "$kernel.part"
    mv "$kernel.part" "$kernel"
}

add_program() {
    cp "$1" "$root/usr/sbin/$2"
    ldd "$1" | grep -o '/[^ ]*' | xargs cp --parents --target-directory "$root"
}

# Lists a module after those that it depends on. A module that has no file is built in.
add_module() {
    local file dependency
    file=$(find "$kernel" -name "${1//[-_]/[-_]}.ko*" -print -quit)
    [[ -n $file && ! -e $root/modules/$1.ko ]] || return 0
    xz --decompress --force --stdout "$file" > "$root/modules/$1.ko"
    for dependency in $(strings "$root/modules/$1.ko" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$dependency"
    done
    echo "$1.ko" >> "$root/modules/order"
}

{
    flock 9
    [[ -d $kernel ]] || fetch_kernel
} 9> "$kernel.lock"

mkdir -p "$root"/{bin,dev,modules,proc,run,sys,tmp,usr/sbin,work}
cp "$(command -v busybox)" "$root/bin/busybox"
install -m 755 "$(dirname "$0")/init.sh" "$root/init"
cp -r "$(dirname "$0")"/{checks.sh,../memory} "$root"
cp "$scenario" "$root/scenario.sh"
if [[ $(realpath "$scenario") == */thin/* ]]; then
    programs+=(mkfs.xfs)
    modules+=(xfs dm-thin-pool dm-zero)
    cat "$(dirname "$0")/thin/checks.sh" >> "$root/checks.sh"
    rustc --edition 2024 -O -o "$work/writer" "$(dirname "$0")/thin/writer.rs"
    add_program "$work/writer" writer
else
    programs+=(fstrim mkfs.btrfs btrfs mkfs.ext4 resize2fs)
    modules+=(btrfs)
fi
# With SNUGFIT_TEST_SHARE, the guest has two cpus and can mount this machine's files, read-only, as `host`.
shared=()
if [[ ${SNUGFIT_TEST_SHARE:-} ]]; then
    modules+=(virtiofs overlay veth bridge)
    mkdir "$work/host"
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'mount --bind -o ro / "$0/host"
        exec /usr/lib/qemu/virtiofsd --socket-path="$0/socket" -o "source=$0/host,cache=always,sandbox=chroot,log_level=warn"' "$work" &
    shared=(-smp 2 -object "memory-backend-memfd,id=ram,size=${memory}M,share=on" -numa "node,memdev=ram"
        -chardev "socket,id=files,path=$work/socket" -device "vhost-user-fs-pci,chardev=files,tag=host")
fi
for program in "${programs[@]}"; do add_program "$(command -v "$program")" "$program"; done
for module in "${modules[@]}"; do add_module "$module"; done
add_program "$snugfit" snugfit
strip "$root/usr/sbin/snugfit"
(cd "$root" && find . | cpio --quiet --create --format=newc) > "$work/initramfs"
mkfs.ext4 -q -E lazy_journal_init "$work/disk" 32G > /dev/null
truncate -s 8G "$work/blank"

# Without no_timer_check, the kernel panics on a busy host. The other three speed up the emulator:
# at fixed addresses, it translates a program once however often it is started.
options='no_timer_check norandmaps mitigations=off init_on_alloc=0'
options+=" SNUGFIT_TEST_ROUNDS=${SNUGFIT_TEST_ROUNDS:-1} ${SNUGFIT_TEST_GUEST:-}"
timeout "${SNUGFIT_TEST_TIMEOUT:-30m}" qemu-system-x86_64 -accel tcg -m "$memory" -nic none -nodefaults -no-reboot "${shared[@]}" \
    -display none -serial stdio -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe,discard=unmap" \
    -drive "file=$work/blank,format=raw,if=virtio,cache=unsafe${SNUGFIT_TEST_DISK:+,$SNUGFIT_TEST_DISK}" \
    -append "console=ttyS0 quiet panic=-1 $options" < /dev/null | tee "$work/console"
grep -q '^the scenario ended with status 0' "$work/console"
