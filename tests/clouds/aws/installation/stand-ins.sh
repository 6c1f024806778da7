#!/bin/bash
# Stands in for the program by whose name it is called, on the machine of machine.sh.
set -eu

s3() {
    local hash
    hash=$(sha256sum < "$2" | cut -d ' ' -f 1)
    curl --fail --silent --show-error --aws-sigv4 aws:amz:eu-west-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
        --header "x-amz-content-sha256: $hash" "${@:3}" "$MOCK_URL/${1#s3://}"
}

# Runs the unit's own command line. Only the account's address is added.
start() {
    [ ! -e /run/snugfit.pid ] || return 0
    local line
    line=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/snugfit.service)
    SNUGFIT_OPTIONS=$(sed -n 's/^SNUGFIT_OPTIONS=//p' /etc/snugfit/environment) STATE_DIRECTORY=/var/lib/snugfit-server \
        bash -c "exec $line --set cloud.aws.endpoint=$MOCK_URL --set cloud.aws.metadata_endpoint=$MOCK_URL" \
        >> "$FOLDER/journal" 2>&1 &
    echo $! > /run/snugfit.pid
}

stop() {
    [ -e /run/snugfit.pid ] || return 0
    local pid
    pid=$(cat /run/snugfit.pid)
    kill "$pid"
    while [ -e "/proc/$pid" ]; do sleep 0.05; done
    rm /run/snugfit.pid
}

case "${0##*/} $*" in
'aws '*' s3 cp --only-show-errors s3://'*) s3 "$6" /dev/null --output "$7" ;;
'aws '*' s3 cp --only-show-errors '*) s3 "$7" "$6" --upload-file "$6" ;;
'aws '*' ec2 attach-volume '*) ln -s "$FOLDER/$6" "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${6/-/}" ;;
'systemctl start snugfit.service') start ;;
'systemctl stop snugfit.service') stop ;;
'systemctl '* | 'apt-get '*) ;;
'journalctl '*) tail -n 15 "$FOLDER/journal" ;;
*) exit 127 ;;
esac
