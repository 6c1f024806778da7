# What follows the node's values in its boot script. Comments are left out of that.
# shellcheck shell=bash disable=SC2154
set -eu
umask 022
export PATH=${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
state=/run/snugfit
home=/var/lib/snugfit
# Some clouds run this at every boot, and some let it be run again by hand.
[ ! -e $state/joined ] || exit 0
mkdir -p $home $state
chmod 700 $state

# Keeps running the script $home/NAME until it succeeds. SELinux lets systemd start a shell, but no
# file in /var/lib. A shell also reads a script on a noexec mount, as after a reboot.
daemon() {
    if [ -d /run/systemd/system ]; then
        printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Service]' "ExecStart=/bin/bash -e $home/$1" \
            Restart=on-failure RestartSec=1 KillMode=process OOMScoreAdjust=-900 \
            '[Install]' WantedBy=multi-user.target > "/etc/systemd/system/snugfit-$1.service"
        systemctl daemon-reload
        systemctl start "snugfit-$1"
    else
        setsid sh -c "until bash -e $home/$1; do sleep 1; done" < /dev/null >> "$home/$1.log" 2>&1 &
    fi
}

# A reboot empties /run, so a node that has lost its agent and its scratch shuts down too.
off='shutdown -h now || poweroff -f'
printf '%s\n' "sleep $deadline" "[ -e $state/joined ] || $off" > $home/deadline
daemon deadline
[ ! -d /run/systemd/system ] || systemctl enable snugfit-deadline

printf %s "$token" > $state/join-token
trust=()
if [ -n "$authority" ]; then
    printf %s "$authority" > $state/ca.pem
    trust=(--cacert "$state/ca.pem")
    agent+=(--ca-file "$state/ca.pem")
fi
# The token stays off command lines. It is the node's own once the agent has used the join token.
call() {
    [ -e $state/join-token ] || token=$(cat $state/token)
    printf 'Authorization: Bearer %s\n' "$token" > $state/header
    curl -fsS --globoff --connect-timeout 10 --speed-time 30 -H @$state/header \
        ${trust[@]+"${trust[@]}"} "${@:2}" --url "$SNUGFIT_SERVER_URL/nodes/v1/$1"
}
trap 'status=$?; [ $status = 0 ] || call failure -d "$step failed with status $status"' EXIT
retry() {
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || return
        sleep 1
    done
}
run() {
    (umask 077 && printf %s "$2" > "$home/$1" && chmod 700 "$home/$1")
    "$home/$1"
    rm "$home/$1"
}

step='preparing the image'
# Where /var is mounted noexec, no file counts as executable. Only snugfit's own folder is exempted.
chmod 755 $home/deadline
if [ ! -x $home/deadline ]; then
    mount --bind $home $home
    # As a peer of /var's mount, this one would get every scratch mounted twice.
    for option in -oremount,bind,exec --make-private --make-shared; do mount $option $home; done
fi
# An upgrade restarts services and replaces programs under running tasks. Only the timers are
# stopped, and an upgrade that has begun is waited for, because a half-installed package is worse.
if [ -d /run/systemd/system ]; then
    is_idle() { ! systemctl show -p ActiveState "$1" | grep -q =activating; }
    for unit in apt-daily apt-daily-upgrade dnf-automatic dnf-automatic-install; do
        systemctl disable -q --now $unit.timer 2> /dev/null || true
        retry is_idle $unit.service
    done
    ! command -v snap > /dev/null || timeout 20 snap refresh --hold || true
fi

step=node.setup_script
[ -z "$setup" ] || run setup "$setup"

step='the download of snugfit'
retry call "binary/$(uname -m)" -o $home/download
chmod 755 $home/download
mv $home/download $home/snugfit
step='running snugfit on this image'
$home/snugfit --version

step='installing packages' # For snugfit's own Slurm.
$home/snugfit slurm-node $state install "$programs" # For snugfit's own Slurm.

step='making the scratch'
agent+=(--server "$SNUGFIT_SERVER_URL" --state-dir "$state" --scratch-dir "$home/scratch")
[ ! -e $home/agent.toml ] || agent+=(--config "$home/agent.toml")
printf 'exec %s agent%s\n' $home/snugfit "$(printf ' %q' "${agent[@]}")" > $home/agent
daemon agent
retry test -e $state/ready

step="moving the containers' folders to the scratch"
SNUGFIT_SCRATCH=$(cat $state/ready)
export SNUGFIT_SCRATCH
SNUGFIT_SCRATCH_IS_LEAST=$is_least $home/snugfit images move "$engine"
# A kubelet prunes images only from a disk that is filling, and a thin scratch never looks so.
if [ "$engine" = kubernetes ] && [ "$(stat -fc %T "$SNUGFIT_SCRATCH")" = xfs ]; then
    echo "exec $home/snugfit images prune 60" > $home/images-prune
    daemon images-prune
fi

step='joining Slurm' # For snugfit's own Slurm.
$home/snugfit slurm-node $state join # For snugfit's own Slurm.

step=engine.join_script
[ -z "$join" ] || run join "$join"
touch $state/joined

[ -n "$orphan" ] || exit 0
printf '%s\n' "$home/snugfit orphan $engine $orphan $SNUGFIT_CLOUD $state $home" "$off" > $home/orphan
daemon orphan
