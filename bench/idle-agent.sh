#!/usr/bin/env bash
# Usage: idle-agent.sh SNUGFIT [SECONDS]
#
# Measures the agent and its guard while they watch the scratch and swap of a task that sleeps.
# Fails if they take 0.5% of a core or 20 MiB with space to spare. Needs root and the release build.
set -euo pipefail

snugfit=$1
seconds=${2:-30}
TMPDIR=$(mktemp -d -p /var/tmp)
export TMPDIR
trap 'kill "${run:-}" 2> /dev/null && wait; rm -r "$TMPDIR"' EXIT

cpu_nanoseconds() {
    for process in "$@"; do cat /proc/"$process"/task/*/schedstat; done |
        awk '{ sum += $1 } END { printf "%.0f", sum }'
}

# Pages that the two share are counted twice.
peak_kib() {
    for process in "$@"; do cat /proc/"$process"/status; done |
        awk '$1 == "VmHWM:" { sum += $2 } END { print sum }'
}

# Usage: measure MOST_PERCENT RUN_OPTION...
measure() {
    local most=$1 daemon guard before
    shift
    "$snugfit" run "$@" -- sh -c "touch '$TMPDIR/started'; sleep 1d" > /dev/null 2>&1 &
    run=$!
    until [[ -e $TMPDIR/started ]]; do kill -0 "$run" && sleep 0.1 || exit 1; done
    daemon=$(pgrep --parent "$run" --full 'agent --piped')
    guard=$(pgrep --parent "$daemon")
    before=$(cpu_nanoseconds "$daemon" "$guard")
    sleep "$seconds"
    awk -v options="$*" -v most="$most" -v seconds="$seconds" -v kib="$(peak_kib "$daemon" "$guard")" \
        -v nanoseconds=$(($(cpu_nanoseconds "$daemon" "$guard") - before)) 'BEGIN {
            percent = nanoseconds / seconds / 1e7
            printf "%.3f%% of a core  %.1f MiB  %s\n", percent, kib / 1024, options
            exit !(percent < most && kib < 20 * 1024)
        }'
    kill "$run"
    wait "$run" || true
    rm "$TMPDIR/started"
}

measure 0.5 --disk 100GiB --set cluster.instance.swap.size=8GiB
measure 0.5 --disk 1GiB
measure 0.5 --disk 1GiB --set cluster.instance.swap.size=256MiB
# The smallest scratch is always moments from full, so the agent is never idle beside it.
measure 100 --disk 10MiB
