# shellcheck shell=dash disable=SC1091,SC2016
# Measuring, sharing and preempting under cgroup v2.

. /memory/agent.sh
. /memory/peaks.sh
. /memory/preemption.sh

echo '== a task goes when the whole machine runs short'
start_node
available=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) >> 10))
enter 1 2048 2048
enter 2 64 2048
hold 1 $((available - 1500))
as_task 2 "$(holding 2 1900)" &
wait_until grep -q '"is_preempted":true' agent/record.json
wait_until has_ended 2
was_preempted 2
is_unharmed 1
end_node

echo '== a right-sized task has a weight and no quota'
expect 0 snugfit run --cpus 0.5 --memory 64MiB --disk 0 --set sizing.enabled=true -- sh -c '
    cd "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    echo "$(cat memory.max) $(cat cpu.max) $(cat cpu.weight) $(cat /proc/self/oom_score_adj)"'
# A whole cpu, and a cgroup that is given no weight, have 100.
printed '^67108864 max 100000 \([1-4][0-9]\|50\) 1000$'

. /memory/crowd.sh
nothing_is_left
