# shellcheck shell=bash
# Makes a Debian 13 machine into a snugfit server. It runs as root, and may be repeated.
#
# Before it come SETTINGS, which is TOML, and a cloud's functions:
#   fetch KEY FILE, publish KEY FILE   copy from and to the setup bucket
#   state_device                       attaches the state disk, and prints its device
# These may use SETUP_BUCKET, STATE_DISK and REGION, and the programs of the packages in TOOLS.

STATE=/var/lib/snugfit-server
CONFIG=/etc/snugfit

install_packages() {
    # The server runs its own controller and munge daemon.
    systemctl mask --now slurmctld.service munge.service
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update
    # shellcheck disable=SC2086
    "${apt[@]}" install --no-install-recommends curl e2fsprogs munge slurm-client slurmctld $TOOLS ||
        { dpkg --configure --pending; false; }
    touch "$CONFIG/has-packages"
}

mount_state() {
    local device status=0
    device=$(state_device)
    # Only status 2 says that the disk is blank. Any other disk may hold an earlier machine's state.
    head -c 1 "$device" > /dev/null
    blkid --probe "$device" || status=$?
    [ $status != 2 ] || mkfs.ext4 -q "$device"
    local uuid
    uuid=$(blkid --probe --match-tag UUID --output value "$device")
    mkdir -p "$STATE"
    grep -qs " $STATE " /etc/fstab || echo "UUID=$uuid $STATE ext4 defaults,nofail 0 2" >> /etc/fstab
    mount "$device" "$STATE"
    chmod 700 "$STATE"
}

# Nothing is replaced until every file has its hash, and the new program has read the new settings.
install_release() {
    local name
    for name in snugfit snugfit.service snugfit.toml; do
        if grep -q " \*\?$name\$" SHA256SUMS; then fetch "release/$name" $name; fi
    done
    sha256sum --check --strict SHA256SUMS
    chmod +x snugfit
    { echo "$SETTINGS"; [ ! -e snugfit.toml ] || cat snugfit.toml; } > merged.toml
    ./snugfit catalog --config merged.toml > /dev/null

    install -m 644 snugfit.service /etc/systemd/system/snugfit.service
    install -m 600 merged.toml "$CONFIG/snugfit.toml"
    install snugfit /usr/local/bin/snugfit.new
    mv /usr/local/bin/snugfit.new /usr/local/bin/snugfit
    systemctl daemon-reload
    systemctl enable snugfit.service
    systemctl stop snugfit.service
    cp SHA256SUMS "$CONFIG/SHA256SUMS"
}

start_server() {
    systemctl reset-failed snugfit.service || true
    systemctl start snugfit.service
    for _ in {1..120}; do
        if curl --fail --silent --max-time 5 --noproxy '*' --cacert "$STATE/tls/ca.pem" \
            --output /dev/null https://localhost:8000/healthz; then return; fi
        sleep 0.5
    done
    journalctl --unit snugfit.service --lines 15 --output cat --no-pager
    echo 'the server does not answer'
    return 1
}

# Brings the machine to the release whose SHA256SUMS is in this folder.
converge() {
    mountpoint -q "$STATE" || mount_state
    cmp -s SHA256SUMS "$CONFIG/SHA256SUMS" || install_release
    start_server
    publish server/token "$STATE/token"
    publish server/ca.pem "$STATE/tls/ca.pem"
}

# A timer runs this, so whatever fails is tried again.
update() {
    set -eu
    shopt -s inherit_errexit
    [ -e "$CONFIG/has-packages" ] || install_packages
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    fetch release/SHA256SUMS SHA256SUMS || { echo 'no release can be read yet'; return; }
    local release outcome
    release=$(sha256sum < SHA256SUMS | cut -d ' ' -f 1)
    if cmp -s SHA256SUMS "$CONFIG/SHA256SUMS" && fetch server/status status 2> /dev/null &&
        [ "$(head -n 1 status)" = "running $release" ]; then return; fi

    # As the condition of an `if`, the function would carry on after a failure.
    set +e
    (set -e; converge) > log 2>&1
    outcome=$?
    set -e
    cat log
    if [ $outcome = 0 ]; then
        echo "running $release" > status
    else
        { echo "failed $release"; tail -n 20 log; } > status
    fi
    publish server/status status
    return $outcome
}

set -eu
mkdir -p "$CONFIG" /etc/systemd/system/snugfit.service.d
[ -e "$CONFIG/environment" ] || echo 'SNUGFIT_OPTIONS=--listen 0.0.0.0:8000' > "$CONFIG/environment"
{
    echo '#!/bin/bash'
    declare -p SETUP_BUCKET STATE_DISK REGION TOOLS SETTINGS STATE CONFIG
    declare -f
    echo update
} > /usr/local/sbin/snugfit-update.new
chmod 700 /usr/local/sbin/snugfit-update.new
mv /usr/local/sbin/snugfit-update.new /usr/local/sbin/snugfit-update

# Without its disk, the server would start afresh and forget its nodes.
cat > /etc/systemd/system/snugfit.service.d/state.conf << END
[Unit]
RequiresMountsFor=$STATE
AssertPathIsMountPoint=$STATE
END
cat > /etc/systemd/system/snugfit-update.service << END
[Unit]
Description=Install the release of snugfit that is in the setup bucket
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
User=root
ExecStart=/usr/local/sbin/snugfit-update
TimeoutStartSec=20min
StandardOutput=journal+console
END
cat > /etc/systemd/system/snugfit-update.timer << END
[Timer]
OnActiveSec=0
OnUnitInactiveSec=30
AccuracySec=1

[Install]
WantedBy=timers.target
END
systemctl daemon-reload
systemctl enable --now --no-block snugfit-update.timer
