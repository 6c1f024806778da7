# shellcheck shell=dash disable=SC2016
# Twelve tasks that each ask for 1 cpu and 1 GiB, and use a tenth of it, share a node that would
# hold two. Five of them then take all that they asked for at once. SNUGFIT_TEST_ROUNDS says how often.

cat > types.csv << 'END'
name,vcpus,memory_mib,usable_memory_mib,price_on_demand
only,2,3072,2816,0.1
END
cat > tasks.csv << 'END'
name,count,cpus,memory,disk,command
work,14,1,1GiB,0,sh task.sh
END
cat > task.sh << 'END'
index=$SNUGFIT_INDEX
await() {
    until [ -e "round/$1" ]; do sleep 1; done
}
# Usage: holding MIB COMMAND...
holding() {
    dd if=/dev/zero bs="$1M" count=1 2> /dev/null | { head -c 1 > /dev/null; shift; "$@"; }
}
crowd() {
    touch "round/ready.$index"
    await go
    case $index in 3 | 5 | 7 | 9 | 11) holding 900 await release ;; *) await release ;; esac
}
# The first two tasks only show what their kind uses.
# They wait long enough to have used under a tenth of a cpu, however slow the machine is.
began=$(date +%s)
idle() {
    sleep $((12 * ($(date +%s) - began) + 4))
}
if [ "$index" -lt 2 ]; then work=idle; else work=crowd; fi
# The seed is in the task's memory throughout, and is its output.
dd if=seed bs=1M count=1 2> /dev/null | {
    dd bs=1 count=1 2> /dev/null
    holding 100 $work
    cat
} > "round/output.$index"
echo "$index" >> round/ended
END
head -c 1048576 /dev/urandom > seed

are_all_ready() {
    kill -0 "$run" || fail "the run has ended: $(cat log)"
    set -- round/ready.*
    [ $# = 12 ]
}

for round in $(seq "${SNUGFIT_TEST_ROUNDS:-1}"); do
    mkdir round
    snugfit run tasks.csv --json --catalog types.csv --max-nodes 1 --set sizing.enabled=true \
        > output 2> log &
    run=$!
    trap 'kill "$run"; wait "$run"; cat log' EXIT
    wait_until are_all_ready
    touch round/go
    wait_until grep -q 'ran short of memory' log
    touch round/release
    trap - EXIT
    wait "$run" || fail "the run failed: $(cat log)"
    [ "$(sort -n round/ended)" = "$(seq 0 13)" ] || fail "ended: $(cat round/ended)"
    [ "$(md5sum seed round/output.* | cut -c -32 | uniq | wc -l)" = 1 ] || fail 'an output is wrong'
    echo "== round $round: all complete, with $(grep -c 'ran short of memory' log) preempted"
    rm -r round
done
