#!/bin/sh
# Slurm's Prolog, TaskProlog and Epilog in one: a TMPDIR for each job, on the node's growing scratch.
set -eu
PATH=/usr/bin:/bin
[ -d /var/lib/snugfit/tmp ] || exit 0
folder=/var/lib/snugfit/tmp/job-$SLURM_JOB_ID
case $SLURM_SCRIPT_CONTEXT in
prolog_slurmd)
    # Job ids can be foreseen, and root would give away whatever a link of that name led to.
    chmod 755 /var/lib/snugfit/tmp/
    rm -rf --one-file-system "$folder"
    install -d -m 700 -o "$SLURM_JOB_UID" "$folder"
    ;;
prolog_task) echo "export TMPDIR=$folder" ;;
epilog_slurmd) rm -rf --one-file-system "$folder" ;;
esac
