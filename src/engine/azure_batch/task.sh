# A task: its job comes in parts, since Linux limits the size of one variable.
# shellcheck shell=bash
set -euo pipefail
program=${SNUGFIT_PROGRAM:-$AZ_BATCH_NODE_SHARED_DIR/snugfit}
# Batch runs a task again, in the same folder, after a reboot.
rm -rf attempt scratch
mkdir -m 700 attempt scratch
for part in "${!SNUGFIT_JOB_@}"; do printf %s "${!part}"; done | base64 -d > attempt/job.json
unset "${!SNUGFIT_JOB_@}" SNUGFIT_SCRIPT SNUGFIT_PROGRAM
SNUGFIT_IMAGES=$AZ_BATCH_NODE_SHARED_DIR/images-$UID TMPDIR=$PWD/scratch exec "$program" batch-task "$PWD/attempt"
