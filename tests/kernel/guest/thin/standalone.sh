# shellcheck shell=dash disable=SC2016
# A standalone agent that makes its own scratch.

# shellcheck source=/dev/null
. /reread

# Usage: watch OPTION...
watch() {
    : > log
    snugfit agent --standalone --mount /work/scratch/ "$@" 2>> log &
    agent=$!
    wait_until logged watching
}

truncate -s 128M image
device=$(/usr/sbin/losetup --find --show image)

echo '== a device that holds data is left alone'
/usr/sbin/mkswap -q /dev/vdb
expect 2 snugfit agent --standalone --mount /work/scratch --device /dev/vdb
printed 'holds data (swap)'

echo '== it grows under one large write, and the next agent carries on'
watch --device "$device"
(cd scratch && writer single 200 && sync -f .)
expect 2 snugfit agent --standalone --mount /work/other --device "$device"
printed 'is in use, and is left untouched'
kill -KILL $agent
watch --set cluster.instance.hdd.scale.max.size=400MiB
(cd scratch && reread single 200)

echo '== at its bound, a writer is refused and no data is lost'
mkdir scratch/more
(cd scratch/more && expect 1 writer direct 400 && printed 'No space left') || fail "$(cat log)"
logged 'cannot grow'
(cd scratch && reread single 200)

echo '== deleting makes room again, and unmounting removes the pool'
rm -r scratch/*
wait_until sh -c '[ $(($(stat -fc "%a * %S" scratch) >> 20)) -gt 250 ]'
(cd scratch && writer direct 250)
wait_until umount scratch
expect 0 wait $agent

echo '== a scratch that begins at its bound refuses a writer that outruns the agent'
watch --device "$device" --set cluster.instance.hdd.scale.max.size=400MiB
wait_until sh -c '[ $(($(stat -fc "%a * %S" scratch) >> 20)) -lt 400 ]'
kill -STOP $agent
(cd scratch && expect 1 writer direct 600 && printed 'No space left')
kill -CONT $agent
wait_until umount scratch
expect 0 wait $agent

echo '== writes that wait in vain are failed'
mkdir small
mount -t tmpfs -o size=140M tmpfs small
truncate -s 128M small/image
cramped=$(/usr/sbin/losetup --find --show small/image)
watch --device "$cramped" --set scratch.hold_limit=1s
kill -STOP $agent
(cd scratch && writer direct 600) &
writing=$!
wait_until is_blocked
kill -CONT $agent
expect 1 wait $writing
expect 2 wait $agent
logged 'the scratch has been failed.*its disk has only'
# No page is dirty after direct I/O, so only the log's failure can tell a later check.
! { sync -f scratch && stat scratch; } || fail 'the failed scratch passes for sound'

echo '== the next agent makes a new scratch, and leaves it refusing what it has no room for'
watch --device "$cramped"
(cd scratch && writer direct 50)
kill -TERM $agent
expect 0 wait $agent
[ $(($(stat -fc '%a * %S' scratch) >> 20)) -lt 100 ] || fail 'the scratch still looks large'
watch
wait_until sh -c '[ $(($(stat -fc "%a * %S" scratch) >> 40)) -ge 15 ]'
wait_until umount scratch
expect 0 wait $agent

/usr/sbin/losetup --detach "$cramped"
wait_until umount small

echo '== without dm-zero, a volume holds its own log'
rmmod dm_zero
watch --device "$device"
! grep logdev /proc/mounts || fail 'the log has a device'
(cd scratch && writer direct 50 && reread direct 50)
wait_until umount scratch
expect 0 wait $agent
insmod /modules/dm-zero.ko

echo '== two devices are striped, and the metadata grows with one that is enlarged'
metadata_mib() {
    echo $(($(cat "$(dirname "$(grep -l metadata /sys/block/dm-*/dm/name)")/../size") >> 11))
}
truncate -s 300M second
second=$(/usr/sbin/losetup --find --show second)
watch --device "$device" --device "$second"
(cd scratch && writer direct 100)
[ "$(du -m second | cut -f1)" -ge 45 ] || fail 'the second device got less than its half'
before=$(metadata_mib)
truncate -s 100G second
/usr/sbin/losetup --set-capacity "$second"
wait_until logged 'to 100'
[ "$(metadata_mib)" -ge $((before + 24)) ] || fail "the metadata has $(metadata_mib) MiB"
(cd scratch && reread direct 100)
wait_until umount scratch
expect 0 wait $agent
/usr/sbin/losetup --detach "$device" "$second"
no_pool_is_left
