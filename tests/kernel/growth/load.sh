#!/usr/bin/env bash
# Usage: load.sh writers COUNT MIB_EACH | small-files | memory MIB
#
# Fills $TMPDIR or memory as fast as it can, and succeeds only if it reads back what it wrote.
set -euo pipefail

seed=$(mktemp -p .)
trap 'rm -f "$seed"' EXIT
# The odd length makes a misplaced block differ from the one that belongs there.
head -c $((16 * 1024 * 1024 + 1)) /dev/urandom > "$seed"

# Prints at least $1 MiB, read from the page cache.
stream() {
    local copies=()
    for ((mib = 0; mib < $1; mib += 16)); do copies+=("$seed"); done
    cat "${copies[@]}"
}

writers() {
    local writers=() writer file
    for ((writer = 0; writer < $1; writer++)); do
        stream "$2" > "$TMPDIR/data$writer" &
        writers+=($!)
    done
    for writer in "${writers[@]}"; do wait "$writer"; done
    for file in "$TMPDIR"/data*; do
        # Reads from the device, not from the page cache.
        dd if="$file" bs=4M iflag=direct status=none | cmp - <(stream "$2")
    done
}

# Just over 200,000 files of 8 KiB.
small-files() {
    stream 1568 | split --bytes=8K --suffix-length=6 --numeric-suffixes - "$TMPDIR/"
    [[ -e $TMPDIR/200000 ]]
    find "$TMPDIR" -type f | LC_ALL=C sort | xargs cat | cmp - <(stream 1568)
}

memory() {
    # dd holds a whole block in memory before it writes any of it.
    stream "$1" | dd bs="$(($1 + 17))M" iflag=fullblock status=none | cmp - <(stream "$1")
}

"$@"
echo intact
