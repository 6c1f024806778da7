# shellcheck shell=bash
# What dist/server/first-boot.sh needs on AWS. STATE_DISK is a volume's id.

# shellcheck disable=SC2034
TOOLS=awscli

fetch() {
    aws --region "$REGION" s3 cp --only-show-errors "s3://$SETUP_BUCKET/$1" "$2"
}

publish() {
    aws --region "$REGION" s3 cp --only-show-errors "$2" "s3://$SETUP_BUCKET/$1"
}

# The machine that this one replaces may hold the volume for some minutes yet.
state_device() {
    local device=/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${STATE_DISK/-/}
    for _ in {1..60}; do
        if [ -e "$device" ]; then
            echo "$device"
            return
        fi
        aws --region "$REGION" ec2 attach-volume --volume-id "$STATE_DISK" --device /dev/sdf \
            --instance-id "$(cat /var/lib/cloud/data/instance-id)" > /dev/null || true
        [ -e "$device" ] || sleep 5
    done
    echo "$STATE_DISK did not appear as an NVMe disk" >&2
    return 1
}
