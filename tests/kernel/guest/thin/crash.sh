# shellcheck shell=dash disable=SC2016
# The agent is killed before and after each of its calls to the device mapper. This needs the feature `test-hooks`.
# FULL=1 does that to a standalone agent too.

for move in ${MOVE:-enlarge attach}; do
    echo "== a task loses nothing, and nothing is left, when the pool grows by one move: $move"
    mkdir points
    [ "$move" = enlarge ] && resize=true || resize=false
    expect 0 env SNUGFIT_TEST_CRASH_POINTS=/work/points snugfit run --disk 32MiB \
        --set cloud.local.live_resize="$resize" -- sh -ec '. /reread; cd "$TMPDIR"; [ -k "${TMPDIR%-t1-1}" ]; writer direct 130; reread direct 130'
    for step in Create.*-metadata Load.*-data Resume.*-pool Message.*-pool Create.*-t1-1 Remove.*-t1-1 Remove.*-metadata; do
        [ "$(find points -name "after.$step.*")" ] || fail "no agent was killed at $step"
    done
    [ "$(find points -name 'after.Load.*-pool.*' | wc -l)" -ge 2 ] || fail 'no agent was killed while growing'
    echo "the agent was killed $(find points -type f | wc -l) times"
    rm -r points
    no_pool_is_left
done

[ -n "${FULL:-}" ] || exit 0
echo '== a standalone agent loses nothing and leaves nothing'
# shellcheck source=/dev/null
. /reread
mkdir points
truncate -s 128M image
device=$(/usr/sbin/losetup --find --show image)
keep_watching() {
    until SNUGFIT_TEST_CRASH_POINTS=/work/points snugfit agent --standalone --mount /work/scratch --device "$device"; do
        [ $? -gt 128 ] || fail 'an agent failed without being killed'
    done
    touch ended
}
keep_watching 2> log &
wait_until logged watching
[ -k scratch ] || fail 'the scratch has no sticky bit'
(cd scratch && writer direct 200 && reread direct 200)
# The successor of an agent that was killed while removing the pool makes a new one.
wait_until sh -c 'if [ -k scratch ]; then umount scratch; fi; [ -e ended ]'
[ "$(find points -name 'after.Remove.*-metadata.*')" ] || fail 'no agent was killed while removing the pool'
echo "the agent was killed $(find points -type f | wc -l) times"
/usr/sbin/losetup --detach "$device"
no_pool_is_left
