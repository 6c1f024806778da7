#!/bin/bash
# A Slurm cluster with nodes of its own, on the machines of machine.sh. The hub must exist.
#
#   fixed-slurm.sh start [LINE...]   The controller, and the nodes n101 and n102 with 2 cpus and 1 GiB each, in the
#                                  partition `lab`. Each LINE is added to slurm.conf
#   fixed-slurm.sh start-with-cloud  The same, set up for bought nodes too as the manual says
#
# On the hub's network, any user reaches the cluster with SLURM_CONF=$MACHINES/client/slurm.conf, and
# $MACHINES/client/bin first on PATH.
set -euo pipefail
hosts=$(dirname "$(readlink -f "$0")")
docs=$hosts/../../../docs
cd "$MACHINES"

# block PAGE FILE: the text that the page gives for the file.
block() {
    sed -n "/^\`\`\`ini title=\"$2\"/,/^\`\`\`\$/{/^\`\`\`/!p}" "$docs/$1"
}

on() {
    "$hosts/machine.sh" run "$1" bash -ec "$2"
}

# The commands of the release in SNUGFIT_TEST_SLURM, which needs its own libraries.
wrap_release() {
    local libraries loader name
    libraries=$(echo "$SNUGFIT_TEST_SLURM"/usr/lib/*-linux-gnu)
    loader=$(echo "$libraries"/ld-linux*)
    echo "PluginDir=$libraries/slurm-wlm" >> client/slurm.conf
    for name in squeue sinfo sbatch scancel scontrol; do
        printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' \
            "$loader" "$libraries:$libraries/slurm-wlm" "$SNUGFIT_TEST_SLURM/usr/bin/$name" > client/bin/$name
        chmod +x client/bin/$name
    done
}

boot() {
    chmod 755 .
    [ -z "${SNUGFIT_TEST_SLURM:-}" ] || ln -s "$SNUGFIT_TEST_SLURM" release
    {
        printf '%s\n' ClusterName=test 'SlurmctldHost=hub(10.77.0.1)' SlurmUser=root MailProg=/bin/true \
            StateSaveLocation=/var/spool/slurmctld "SlurmdLogFile=$MACHINES/%n.log" \
            'NodeName=n[101-102] CPUs=2 RealMemory=1024'
        cat
    } > slurm.conf
    block reference/slurm.md cgroup.conf > "$MACHINES/cgroup.conf"
    install "$hosts/slurm-image.sh" image
    # A client outside the hub cannot reach the hub's own munged, so a second one listens here.
    mkdir -p client/bin
    { cat slurm.conf && echo "AuthInfo=socket=$MACHINES/client/munge"; } > client/slurm.conf
    [ ! -L release ] || wrap_release
    on hub "$MACHINES/image; mkdir -p /var/spool/slurmctld
        munged --force --socket $MACHINES/client/munge --pid-file /run/client.pid --log-file /run/client.log --seed-file /run/client.seed"
    "$hosts/machine.sh" spawn hub slurmctld slurmctld -D -i
    for node in n101 n102; do
        "$hosts/machine.sh" create $node
        on $node "$MACHINES/image; mkdir -p /var/lib/snugfit /var/spool/slurmd
            ln -s /bin/true /var/lib/snugfit/slurm-hook; ln -s /tmp /var/lib/snugfit/tmp"
        # The kernel lets a user's container mount /proc only where one is mounted with nothing over it, as on a real node.
        on $node 'mkdir -m 700 /run/whole && mkdir /run/whole/proc && mount -t proc proc /run/whole/proc'
        "$hosts/machine.sh" spawn $node slurmd slurmd -D
    done
    local deadline=$((SECONDS + 240))
    until [ "$(on hub 'sinfo -h -p lab -o "%D %t"')" = '2 idle' ]; do
        [ $SECONDS -lt $deadline ] || return
        sleep 0.2
    done
}

case $1 in
start)
    printf '%s\n' SelectType=select/cons_tres SelectTypeParameters=CR_CPU_Memory \
        ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup SchedulerParameters=sched_interval=1,batch_sched_delay=0 \
        'PartitionName=lab Nodes=n[101-102] Default=YES MaxTime=2:00:00' "${@:2}" | boot
    ;;
start-with-cloud)
    {
        block reference/slurm.md slurm.conf | grep -v ^PartitionName
        block guide/cluster.md slurm.conf | sed 's/node\[01-40\]/n[101-102]/'
    } | boot
    ;;
*)
    echo "fixed-slurm.sh: no such verb: $1" >&2
    exit 2
    ;;
esac
