# shellcheck shell=dash disable=SC2016,SC2154
# What the agent finds a task to need. It follows agent.sh.

# Usage: has_peak TASK LEAST MOST
has_peak() {
    local peak
    leave "$1"
    peak=$(($(sed 's/.*"peak_memory":\([0-9]*\).*/\1/' output) >> 20))
    if [ "$peak" -lt "$2" ] || [ "$peak" -gt "$3" ]; then fail "a peak of $peak MiB"; fi
}

# Usage: unseen TASK SCRIPT  The script runs between two of the daemon's readings.
unseen() {
    tell "{\"Usage\": $(attempt "$1")}"
    kill -STOP "$daemon"
    as_task "$1" "$2"
    kill -CONT "$daemon"
}

fill_cache='dd if=/dev/zero of=data bs=1M count=140 conv=fsync'
spike='dd if=/dev/zero of=/dev/null bs=64M count=1'
start_node 1024

echo '== page cache is no need'
enter 1 256 256
as_task 1 'for file in a b c; do dd if=/dev/zero of=data.$file bs=1M count=96 conv=fsync; done; rm data.*'
has_peak 1 1 24

echo '== nor is cache that comes and goes between two readings'
enter 2 128 128
unseen 2 "$fill_cache; rm data"
has_peak 2 1 24

echo '== a task that begins and ends between two readings is measured'
enter 3 128 128
unseen 3 "$spike"
has_peak 3 63 80

echo '== so is a spike in a task whose cache has filled its limit'
enter 4 128 128
as_task 4 "$fill_cache"
unseen 4 "$spike"
has_peak 4 56 88
rm data

echo '== files in memory count'
enter 5 256 256
mkdir -p /dev/shm
as_task 5 "dd if=/dev/zero of=/dev/shm/memory-test-$$ bs=1M count=64"
has_peak 5 63 88

echo '== a task that passes its reservation is reported at once'
enter 6 32 256
hold 6 64
wait_until grep '"Use":{"attempt":{"task":6,.*"peak_memory":[3-7][0-9]\{7\},' notices
end_node
