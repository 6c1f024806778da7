# shellcheck shell=dash disable=SC2016
# The agent under cgroup v2, and on ext4.

logged() {
    grep -q "$1" log
}

is_held() {
    grep -qs 1 /sys/fs/cgroup/session/snugfit-run-*/*/*/cgroup.freeze
}

is_released() {
    ! is_held
}

# Usage: watch_new_ext4 MKFS_OPTION...
watch_new_ext4() {
    mkfs.ext4 -q "$@" image 128M
    mkdir -p ext4
    mount -o loop image ext4
    snugfit agent --standalone --mount ext4 2> log &
    agent=$!
    wait_until logged watching
}

end_watch() {
    umount ext4
    expect 0 wait "$agent"
    cat log
    rm image log
}

echo '== ext4 grows online, with its data intact'
watch_new_ext4
head -c 10000001 /dev/urandom > seed
for file in $(seq 10); do cp seed "ext4/$file"; done
wait_until logged grew
for file in $(seq 11 15); do cp seed "ext4/$file"; done
sync
echo 3 > /proc/sys/vm/drop_caches
for file in $(seq 15); do /usr/sbin/cmp seed "ext4/$file"; done
end_watch

echo '== ext4 grows when its inodes run out'
watch_new_ext4 -N 1024
seq 900 | (cd ext4 && xargs touch)
wait_until logged grew
seq 901 1200 | (cd ext4 && xargs touch)
end_watch

echo '== a task that outgrows its memory is held while swap is added'
expect 0 snugfit run --json --memory 64MiB --disk 0 --set cluster.instance.swap.size=128MiB \
    --set cloud.local.disk_delay=10s -- sh -ec '
    stream() { for copy in $(seq 22); do cat seed; done; }
    mkfifo expected
    stream > expected &
    stream | dd bs=220M iflag=fullblock | /usr/sbin/cmp - expected'
printed task-held
printed 'added 128 MiB of swap'
nothing_is_left

echo '== a hold does not outlive an agent that stays dead'
snugfit run --disk 10MiB --set cloud.local.disk_delay=10s -- sh -c '
    touch started; until [ -e stopped ]; do sleep 0.2; done
    head -c 100000000 /dev/zero > "$TMPDIR/data"; sleep 600' &
run=$!
wait_until [ -e started ]
# A stopped run supplies no space, so the hold cannot end before it is seen.
kill -STOP "$run"
touch stopped
wait_until is_held
kill -KILL $(($(od -An -tu4 "$TMPDIR"/*/agent/agent.lock)))
wait_until is_released
kill -CONT "$run"
kill -TERM "$run"
expect 143 wait "$run"
nothing_is_left
