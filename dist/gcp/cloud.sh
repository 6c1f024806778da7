# shellcheck shell=bash
# What dist/server/first-boot.sh needs on Google Cloud. STATE_DISK is a disk's device name.

# shellcheck disable=SC2034
TOOLS=jq

# The token goes through a pipe, so that it is on no command line.
storage() {
    curl --fail --silent --show-error --noproxy '*' --header 'Metadata-Flavor: Google' \
        http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token |
        jq --raw-output '"Authorization: Bearer " + .access_token' |
        curl --fail --silent --show-error --retry 3 --header @- "${@:2}" "https://storage.googleapis.com/$SETUP_BUCKET/$1"
}

fetch() {
    storage "$1" --output "$2"
}

publish() {
    storage "$1" --upload-file "$2"
}

state_device() {
    echo "/dev/disk/by-id/google-$STATE_DISK"
}
