# shellcheck shell=dash
# Times a thin scratch against a plain XFS on the same device, in turns. MIB and ROUNDS size it.
# With LIMITED=1 the scratch cannot grow.

mkdir scratch
# A loop device lets the scratch grow. This one holds a single block, of the template.
truncate -s 2M image
devices="--device /dev/vdb"
[ -n "${LIMITED:-}" ] || devices="$devices --device $(/usr/sbin/losetup --find --show image)"
blank() {
    /usr/sbin/wipefs --all --quiet /dev/vdb
}

for _ in $(seq "${ROUNDS:-3}"); do
    mkfs.xfs -qK /dev/vdb
    mount -t xfs -o noatime /dev/vdb scratch
    (cd scratch && writer bench "${MIB:-2000}" | sed 's/^/plain /') >> timings
    wait_until umount scratch
    blank

    # shellcheck disable=SC2086
    snugfit agent --standalone --mount /work/scratch $devices 2> log &
    agent=$!
    wait_until logged watching
    (cd scratch && writer bench "${MIB:-2000}" | sed 's/^/thin /') >> timings
    wait_until umount scratch
    wait $agent
    rm log
done

echo 'load            plain s   thin s   ratio of speeds (medians)'
median() {
    grep "^$1 " timings | cut -d' ' -f3 | sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}
cut -d' ' -f2 timings | awk '!seen[$0]++' | while read -r load; do
    echo "$load $(median "plain $load") $(median "thin $load")" | awk '{ printf "%-14s %8.2f %8.2f %7.2f\n", $1, $2, $3, $2 / $3 }'
done
