# shellcheck shell=bash
# What dist/server/first-boot.sh needs on Azure. SETUP_BUCKET is a container's URL, and STATE_DISK a LUN.

# shellcheck disable=SC2034
TOOLS=jq

# The token goes through a pipe, so that it is on no command line.
storage() {
    curl --fail --silent --show-error --noproxy '*' --header 'Metadata: true' \
        'http://169.254.169.254/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://storage.azure.com/' |
        jq --raw-output '"Authorization: Bearer " + .access_token' |
        curl --fail --silent --show-error --retry 3 --header @- --header 'x-ms-version: 2023-11-03' "${@:2}" "$SETUP_BUCKET/$1"
}

fetch() {
    storage "$1" --output "$2"
}

publish() {
    storage "$1" --header 'x-ms-blob-type: BlockBlob' --upload-file "$2"
}

# The images have two sets of udev rules, and only the first covers NVMe.
state_device() {
    local device=/dev/disk/azure/data/by-lun/$STATE_DISK
    [ -e "$device" ] || device=/dev/disk/azure/scsi1/lun$STATE_DISK
    echo "$device"
}
