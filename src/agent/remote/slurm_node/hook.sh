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
epilog_slurmd)
    # The job's room is taken until this ends, so a slow removal goes on in the background. The
    # folder gets another name first, because a requeued job has the same id.
    if mv -T "$folder" "$folder-$$"; then
        timeout 5 setsid --fork --wait rm -rf --one-file-system "$folder-$$" > /dev/null 2>&1 || [ $? = 124 ]
    else
        # A full scratch can refuse a rename.
        rm -rf --one-file-system "$folder"
    fi
    ;;
esac
