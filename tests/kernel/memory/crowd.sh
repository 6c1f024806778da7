# shellcheck shell=dash disable=SC2016
# Twelve tasks that each ask for 1 cpu and 1 GiB, and use a tenth of it, share a node that would
# hold two. Five of them then take all that they asked for at once. SNUGFIT_TEST_ROUNDS says how often.

cat > types.csv << 'END'
name,vcpus,memory_mib,usable_memory_mib,price_on_demand
only,16,3072,2816,0.1
END
cat > tasks.csv << 'END'
name,count,cpus,memory,disk,command
work,14,1,1GiB,0,sh task.sh
END
cat > task.sh << 'END'
index=$SNUGFIT_INDEX
await() {
    until [ -e "$1" ]; do sleep 0.5; done
}
crowd() {
    touch "round/ready.$index"
    await round/go
    if [ $((index % 2)) = 1 ] && [ "$index" -lt 12 ]; then
        dd if=/dev/zero bs=900M count=1 | { head -c 1 > /dev/null; await round/release; }
    fi
    await round/release
}
# Busybox's own cmp reads a byte at a time.
cmp=$(ls /usr/sbin/cmp /usr/bin/cmp 2> /dev/null | head -n 1)
# The task keeps the seed in memory throughout. The first two only show what their kind uses.
dd if=seed bs=100M count=1 iflag=fullblock 2> /dev/null | {
    dd bs=1 count=1 2> /dev/null
    if [ "$index" -lt 2 ]; then sleep 1; else crowd; fi
    dd bs=1M 2> /dev/null
} | "$cmp" - seed && echo "$index" >> round/intact
END
head -c 1048577 /dev/urandom > part
for _ in $(seq 100); do cat part; done | dd of=seed bs=1M count=100 iflag=fullblock 2> /dev/null

are_all_ready() {
    kill -0 "$run" || fail "the run has ended: $(cat log)"
    [ "$(find round -name 'ready.*' | wc -l)" = 12 ]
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
    [ "$(sort -n round/intact)" = "$(seq 0 13)" ] || fail "intact: $(cat round/intact)"
    echo "== round $round: all complete, with $(grep -c 'ran short of memory' log) preempted"
    rm -r round
done
