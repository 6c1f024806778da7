# A machine's start task. It runs as root, in a folder on the disk that tasks get.
# shellcheck shell=bash
set -eu
if [ -n "${SNUGFIT_SETUP-}" ]; then
    printf %s "$SNUGFIT_SETUP" | base64 -d > setup
    chmod 700 setup
    ./setup
fi
program=$(realpath "$SNUGFIT_PROGRAM")
"$program" --version
ln -sf "$program" "$AZ_BATCH_NODE_SHARED_DIR/snugfit"
{
    free -b | awk '$1 == "Mem:" { print "memory", $7 }'
    df -B1 --output=size . | awk 'NR == 2 { print "disk", $1 }'
} > measured
