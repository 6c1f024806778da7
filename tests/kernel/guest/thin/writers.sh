# shellcheck shell=dash disable=SC2016
# Every kind of writer outlives a slow cloud. FULL=1 gives the sizes and times that the docs state, and MOVE one move.

if [ "${FULL:-}" ]; then
    disk=1GiB delay=60s more=1300 allocated=3072 stopped=120
else
    disk=32MiB delay=3s more=140 allocated=200 stopped=0
fi

# Usage: start NAME MOVE MEMORY_MIB SCRIPT
start() {
    mkdir "tmp-$1"
    [ "$2" = enlarge ] && resize=true || resize=false
    TMPDIR=/work/tmp-$1 snugfit run --json --cpus 1 --memory "$3MiB" --disk $disk --set cloud.local.disk_delay=$delay \
        --set cloud.local.live_resize="$resize" -- sh -ec '. /reread; cd "$TMPDIR"; '"$4" > "$1.$2.log" 2>&1 &
    echo $! > "$1.$2.id"
}

# Usage: finish NAME MOVE
finish() {
    wait "$(cat "$1.$2.id")" || fail "$1 by $2: $(cat "$1.$2.log")"
    tr -d ' \n' < "$1.$2.log" > output
    printed '"state":"complete"'
    printed '"attempts":1,'
    if [ "$2" = enlarge ]; then
        printed disk-grown && not_printed disk-attached
    else
        printed disk-attached && not_printed disk-grown
    fi
    echo "$1 by $2: $(grep -o '"disk-[a-z]*"' output | wc -l) growths, $(grep -o task-held output | wc -l) holds"
    rmdir "tmp-$1"
}

finish_all() {
    for one in $started; do finish "${one%.*}" "${one#*.}"; done
    started=
}

# The short form takes the moves in turn.
move=${MOVE:-enlarge}
started=
for way in fallocate single mmap direct four small df; do
    case $way in
    fallocate) start $way "$move" 128 "writer $way $allocated; reread $way $allocated" ;;
    single) start $way "$move" $((more + 200)) "writer $way $more; reread $way $more" ;;
    df) start $way "$move" 128 '[ $(($(stat -fc "%a * %S" .) >> 30)) -ge 100 ]; '"writer stream $more; reread stream $more" ;;
    *) start $way "$move" 128 "writer $way $more; reread $way $more" ;;
    esac
    # Each run polls for as long as it lasts, which in an emulator costs more than its writes. So only two overlap,
    # except in the full form, which mostly waits for the cloud.
    [ "${FULL:-}" ] || finish_all
    started="$started $way.$move"
    [ "${MOVE:-}" ] || { [ "$move" = enlarge ] && move=attach || move=enlarge; }
done
finish_all

echo '== the kernel holds a writer while the agent is stopped'
start stopped "$move" 128 "touch /work/started; until [ -e /work/go ]; do sleep 0.2; done
    writer direct $more; touch /work/written; reread direct $more"
wait_until [ -e started ]
# A run that went on would replace its stopped agent.
both="$(cat stopped.*.id) $(daemon_id tmp-stopped)"
# shellcheck disable=SC2086
kill -STOP $both
touch go
wait_until is_blocked
sleep $stopped
[ ! -e written ] || fail 'the writer did not wait'
[ "$(cat /sys/module/dm_thin_pool/parameters/no_space_timeout)" = 0 ] || fail 'the pool would give up'
# shellcheck disable=SC2086
kill -CONT $both
finish stopped "$move"
printed task-held
no_pool_is_left
