# Runs in the runner's container as a proxy for an executor, and relays its streams, exit status and counts.
# shellcheck shell=sh
exec 3<&0 4> in 5< out 6< err 7< status
./busybox cat <&3 >&4 2> /dev/null &
exec 4>&-
./busybox cat <&5 &
./busybox cat <&6 >&2 &
# Readings of memory come first. If no status follows, the executor's whole container was killed.
most=0
while read -r status detail <&7 || status=137; [ "$status" = memory ]; do
    [ "$detail" -le $most ] || echo $((most = detail)) > memory
done
[ "$detail" != out-of-memory ] || : > out-of-memory
./busybox head -c 1000000 <&7 > counts
wait
exit "$status"
