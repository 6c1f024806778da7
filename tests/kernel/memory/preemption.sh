# shellcheck shell=dash disable=SC2154
# Which task goes when a node's cgroup runs short. It follows agent.sh.

# Usage: has_oom_scores TASK PATTERN
has_oom_scores() {
    local process
    for process in $(processes_of "$1"); do
        ! grep -qsv "^$2\$" "/proc/$process/oom_score_adj" || return 1
    done
}

has_oom_kills() {
    [ "$(oom_kills_of "$1")" != 0 ]
}

echo '== the youngest task above its reservation goes, before the kernel has to act'
start_node 512
# Page cache takes this task to its own limit, which its need never reaches.
enter 5 32 200
as_task 5 'dd if=/dev/zero of=data bs=1M count=220 conv=fsync'
enter 1 32 256
enter 2 32 256
enter 3 32 256
enter 4 320 320
hold 1 40
hold 3 8
# A runner gives its executor this score.
hold 4 290 'echo 500 > /proc/self/oom_score_adj'
as_task 2 "$(holding 2 130)" &
wait_until grep -q '"is_preempted":true' agent/record.json
wait_until has_ended 2
[ "$(oom_kills_of 2)" = 0 ] || fail 'the kernel killed it'

echo '== a successor knows that it was preempted'
kill -KILL "$daemon"
wait "$daemon" || true
start_daemon
was_preempted 2

echo '== if the agent is too late, the kernel kills a preemptible task, which is not blamed'
as_task 5 "touch ready; until [ -e go.5 ]; do sleep 0.1; done; $(holding 5 190)" &
wait_until test -e ready
wait_until has_oom_scores 5 1000
wait_until has_oom_scores 4 375
kill -STOP "$daemon"
touch go.5
wait_until has_oom_kills 5
kill -CONT "$daemon"
wait_until has_ended 5
was_preempted 5
for task in 1 3 4; do is_unharmed "$task"; done
rm data ready
end_node

echo "== a task that passes its own limit is not preempted, even if that is its Slurm job's"
start_node 512
enter 1 32 64
make_cgroup job_7 64
make_cgroup job_7/step_batch
enter 2 32 64 job_7/step_batch
for task in 1 2; do
    expect 137 as_task "$task" 'dd if=/dev/zero of=/dev/null bs=100M count=1'
    was_not_preempted "$task"
done
end_node
