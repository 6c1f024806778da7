# shellcheck shell=dash
# The functions with which a scenario checks what it sees, in the guest or on this machine.

fail() {
    echo "FAILED: $*"
    exit 1
}

# Usage: expect STATUS COMMAND...  What the command prints is left in the file `output`.
expect() {
    local wanted="$1" status=0
    shift
    "$@" > output 2>&1 || status=$?
    cat output
    [ "$status" = "$wanted" ] || fail "status $status, not $wanted, from: $*"
}

printed() {
    grep -q -- "$1" output || fail "\`$1\` was not printed"
}

# Usage: wait_until COMMAND...
wait_until() {
    for _ in $(seq 2400); do
        "$@" && return
        sleep 0.1
    done
    fail "never true: $*"
}
