# shellcheck shell=dash disable=SC2016,SC2086
# A pool that gets no more space loses no write unnoticed, and keeps nothing stuck.

fixed='--set cluster.instance.hdd.scale.enabled=false'
filler='cd "$TMPDIR"; touch /work/started; until [ -e /work/go ]; do sleep 0.2; done; writer direct 300'

# Starts a run whose task waits in the kernel, and sets `run`. Its cloud is too slow to matter.
block() {
    rm -f started go
    snugfit run --disk 32MiB --set cloud.local.disk_delay=1s "$@" -- sh -ec "$filler" > output 2>&1 &
    run=$!
    wait_until [ -e started ]
    daemon=$(daemon_id)
    kill -STOP $run $daemon
    touch go
    wait_until is_blocked
}

echo '== a task can write all that it asked for'
expect 0 snugfit run --disk 200MiB $fixed -- sh -ec '. /reread; cd "$TMPDIR"; writer stream 200; reread stream 200'

echo '== a task that ends with its data in the page cache is not complete'
expect 1 snugfit run --json --memory 2GiB --disk 32MiB $fixed -- sh -ec 'cd "$TMPDIR"; writer stream 150; touch /work/ended'
[ -e ended ] || fail 'the task did not get to its end'
printed 'ran out of disk with 32 MiB requested (growth is switched off'
not_printed '"complete"'
no_pool_is_left

echo '== a bound ends a writer that waits, and a retry has more'
expect 0 snugfit run --json --disk 100MiB --set cluster.instance.hdd.scale.max.size=400MiB --set task.retries=1 \
    $fixed -- sh -ec 'cd "$TMPDIR"; writer direct 220'
printed '"attempts": *2'
no_pool_is_left

echo '== deleted files give their space back, small ones too'
expect 0 snugfit run --disk 100MiB $fixed -- sh -ec 'cd "$TMPDIR"
    for way in small direct small stream direct; do
        mkdir $way && cd $way && writer $way 80 && sync -f . && cd .. && rm -r $way
        # Time is the input here: space comes back within seconds.
        sleep 2
    done'

echo '== they do so when the pool has filled before the agent saw them go'
rm -f started go
snugfit run --disk 400MiB $fixed -- sh -ec '. /reread; cd "$TMPDIR"; mkdir old new empty
    cd old; writer direct 350; touch /work/started; until [ -e /work/go ]; do sleep 0.2; done; cd ../new; rm -r ../old
    writer direct 350 &
    until [ -e /work/full ]; do sleep 0.2; done
    # These fill more than a block of the log.
    (cd ../empty; seq 5000 | xargs touch); touch /work/made; wait $!; reread direct 350' > report 2>&1 &
run=$!
wait_until [ -e started ]
daemon=$(daemon_id)
kill -STOP $daemon
touch go
wait_until is_blocked
touch full
wait_until [ -e made ]
kill -CONT $daemon
wait $run || fail "$(cat report)"

echo '== small files that are appended to take little more than their size'
expect 0 snugfit run --disk 32MiB $fixed -- sh -ec 'cd "$TMPDIR"
    for _ in 1 2; do for file in $(seq 500); do printf %4096s >> $file; done; done'

echo '== a task keeps its space beside one that takes it all'
printf '%s\n' name,cpus,memory,disk,command \
    'greedy,0.1,512MiB,50MiB,cd $TMPDIR; writer direct 150; touch /work/taken; sleep 600' \
    'modest,0.1,128MiB,100MiB,. /reread; cd $TMPDIR; until [ -e /work/taken ]; do sleep 0.2; done; writer direct 100; reread direct 100' \
    > tasks.csv
expect 1 snugfit run tasks.csv --json $fixed
tr -d ' \n' < output | sed 's/"name"/\n/g' > tasks
grep -q '^:"greedy".*ranoutofdisk' tasks || fail 'the greedy task was not ended'
grep -q '^:"modest".*"complete"' tasks || fail 'the modest task was harmed'
no_pool_is_left

echo '== Ctrl-C ends a run whose pool is full'
block --set cluster.instance.hdd.scale.max.size=200MiB
kill -TERM $run
kill -CONT $run $daemon
expect 143 wait $run
no_pool_is_left

echo '== the tasks of a killed run die, with or without its agent, and the next run sweeps'
for victims in '$run' '$run $daemon'; do
    block
    eval "kill -KILL $victims"
    kill -CONT $daemon 2> /dev/null || true
    expect 137 wait $run
    wait_until sh -c '! pidof writer > /dev/null'
    expect 0 snugfit run --disk 0 -- true
    printed swept
    no_pool_is_left
done
