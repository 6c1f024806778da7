# Process 1 of an executor's container. It waits for the runner's start signal on the pipe `turn`,
# runs the executor, and reports its status. All other processes in the container end with it.
# shellcheck shell=sh
snugfit=/.snugfit
[ $$ = 1 ] || exit 125
exec 8< $snugfit/turn
read -r _ <&8 || exit 0
# End the executor when `turn` is closed, which happens if the runner is stopped or dies.
(
    read -r _ <&8
    kill -TERM -1
    $snugfit/busybox sleep 2
    kill -KILL -1
) &
# OOM kills are checked here, under cgroup v2 or v1, because the runner is in another container and
# cannot see this one's cgroup.
has_oom_kills() {
    for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        [ -r $file ] || continue
        while read -r key count; do
            [ "$key" != oom_kill ] || [ "$count" = 0 ] || return 0
        done < $file
    done
    return 1
}
# Sets the bytes that the container needs, those of its page cache, and those that it has faulted in.
read_memory() {
    needed=0 cache=0 faulted=0
    for file in /sys/fs/cgroup/memory.stat /sys/fs/cgroup/memory/memory.stat; do
        [ -r $file ] || continue
        while read -r key count; do
            case $key in
            active_anon | inactive_anon | unevictable) needed=$((needed + count)) ;;
            active_file | inactive_file) cache=$((cache + count)) ;;
            pgfault) faulted=$((faulted + count * 4096)) ;;
            thp_fault_alloc) faulted=$((faulted + count * 2097152)) ;;
            esac
        done < $file
    done
}
exec 4< $snugfit/in 5> $snugfit/out 6> $snugfit/err 7> $snugfit/status
(
    most=0
    until has_oom_kills; do
        read_memory
        [ "$needed" -le $most ] || echo "memory $((most = needed))" >&7
        $snugfit/busybox sleep 1
    done
    kill -KILL -1
) 4<&- 5>&- 6>&- &
$snugfit/busybox sh $snugfit/run <&4 >&5 2>&6 4<&- 5>&- 6>&- 7>&- 8<&-
status=$?
! has_oom_kills || status="$status out-of-memory"
# The kernel's mark shows a peak between two readings. It includes the cache, which causes no faults.
read_memory
for file in /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes; do
    [ -r $file ] || continue
    read -r mark < $file
    echo "memory $((mark - cache < faulted ? mark - cache : faulted))" >&7
done
echo "$status" >&7
# The cpu time and I/O follow, because the container's processes and cgroup go when this script ends.
$snugfit/busybox cat /proc/[0-9]*/stat /proc/[0-9]*/io /sys/fs/cgroup/cpu.stat \
    /sys/fs/cgroup/cpuacct/cpuacct.usage >&7 2> /dev/null || true
