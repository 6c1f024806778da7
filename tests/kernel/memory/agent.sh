# shellcheck shell=dash
# Functions that give a real daemon tasks with chosen reservations, in cgroups of either version.
# A task is known by its number. Sizes are in MiB.

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    memory=/sys/fs/cgroup/memory-test-$$
    freezer=$memory
else
    own_cgroup() {
        echo "/sys/fs/cgroup/$1$(sed -n "s/^[0-9]*:$1://p" /proc/self/cgroup)/memory-test-$$"
    }
    memory=$(own_cgroup memory)
    freezer=$(own_cgroup freezer)
fi
commands=0

# Usage: make_cgroup PATH [LIMIT]  The path is below the node's cgroup, which is `.`.
make_cgroup() {
    mkdir -p "$memory/$1" "$freezer/$1"
    if [ "$memory" = "$freezer" ]; then
        [ "$1" = . ] || echo +memory > "$memory/$1/../cgroup.subtree_control"
        [ -z "${2:-}" ] || echo "$2M" > "$memory/$1/memory.max"
    elif [ -n "${2:-}" ]; then
        echo "$2M" > "$memory/$1/memory.limit_in_bytes"
        # Another test may have given this machine swap.
        echo "$2M" > "$memory/$1/memory.memsw.limit_in_bytes"
    fi
}

start_daemon() {
    rm -f commands
    mkfifo commands
    mkdir -p agent
    snugfit agent --piped < commands >> notices &
    daemon=$!
    exec 3> commands
    printf '%s' '{"folder": "'"$PWD"'/agent", "devices": {"LoopFiles": "'"$PWD"'"}, ' \
        '"is_lasting": false, "delivery": {"secs": 1, "nanos": 0}, "growth": {"enabled": true, ' \
        '"threshold": 0.75, "delta": 0.5, "max_size": 9, "max_devices": 4, "min_volume": null, ' \
        '"max_volume": 9, "swap_threshold": 0.75, "eviction_share": 0, ' \
        '"hold_limit": {"secs": 900, "nanos": 0}}}' >&3
    echo >&3
}

# Usage: start_node [LIMIT]
start_node() {
    trap end_node EXIT
    make_cgroup . "${1:-}"
    : > notices
    start_daemon
}

end_node() {
    trap - EXIT
    kill -CONT "$daemon"
    # The shells that wait for tasks keep the daemon's pipe open.
    wait_until is_node_gone
    exec 3>&-
    wait "$daemon"
    rm -rf agent held.* go.* "/dev/shm/memory-test-$$"
}

is_node_gone() {
    find "$memory" -name cgroup.procs -exec cat {} + 2> /dev/null | xargs -r kill -KILL 2> /dev/null
    find "$memory" "$freezer" -depth -type d -exec rmdir {} + 2> /dev/null
    [ ! -e "$memory" ] && [ ! -e "$freezer" ]
}

# Usage: tell COMMAND  The daemon's answer is left in the file `output`.
tell() {
    commands=$((commands + 1))
    echo "{\"id\": $commands, \"order\": $1, \"devices\": []}" >&3
    wait_until grep "\"id\":$commands," notices > output
    printed '"Ok"'
}

attempt() {
    echo "{\"task\": $1, \"number\": 1}"
}

# Usage: enter TASK RESERVED LIMIT [CGROUP]  A cgroup that is given must exist.
enter() {
    local path="${4:-t$1}"
    [ -n "${4:-}" ] || make_cgroup "$path" "$3"
    echo "$path" > "cgroup.$1"
    tell "{\"Enter\": {\"attempt\": $(attempt "$1"), \"node\": 1, \"scratch\": null, \
        \"cgroup\": {\"freezer\": \"$freezer/$path\", \"memory\": \"$memory/$path\"}, \
        \"memory\": {\"reserved\": $(($2 << 20)), \"limit\": $(($3 << 20))}}}"
}

leave() {
    tell "{\"Leave\": $(attempt "$1")}"
    cat output
}

# Usage: as_task TASK SCRIPT
as_task() {
    local path
    path=$(cat "cgroup.$1")
    sh -c "echo 0 > $memory/$path/cgroup.procs; echo 0 > $freezer/$path/cgroup.procs; $2" 3>&-
}

# Usage: holding TASK SIZE  Prints a script that takes the memory, says so, and keeps it.
holding() {
    echo "dd if=/dev/zero bs=$2M count=1 | { head -c 1 > held.$1; sleep 600; }"
}

# Usage: hold TASK SIZE [SCRIPT]  Returns once the task has the memory. SCRIPT runs first.
hold() {
    as_task "$1" "${3:-:}; $(holding "$1" "$2")" &
    wait_until test -s "held.$1"
}

processes_of() {
    cat "$memory/$(cat "cgroup.$1")/cgroup.procs"
}

has_ended() {
    [ -z "$(processes_of "$1")" ]
}

oom_kills_of() {
    local folder
    folder=$memory/$(cat "cgroup.$1")
    cat "$folder/memory.events" "$folder/memory.oom_control" 2> /dev/null | sed -n 's/^oom_kill //p'
}

was_preempted() {
    leave "$1"
    printed '"was_preempted":true'
}

was_not_preempted() {
    leave "$1"
    ! grep -q was_preempted output || fail "task $1 was preempted"
}

is_unharmed() {
    if has_ended "$1" || [ "$(oom_kills_of "$1")" != 0 ]; then fail "task $1 was killed"; fi
    was_not_preempted "$1"
}
