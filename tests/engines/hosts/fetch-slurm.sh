#!/bin/bash
# fetch-slurm.sh SUITE DIR: unpacks the Slurm of another Debian suite into DIR, and installs nothing.
# The mirror is the one that apt has for this machine's suite. Give the tests DIR as SNUGFIT_TEST_SLURM.
set -euo pipefail
suite=$1 folder=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
[ -n "$mirror" ] || { echo 'fetch-slurm.sh: apt knows no Debian mirror; run apt-get update' >&2 && exit 1; }
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" > "$work/sources.list"
mkdir -p "$work"/{lists,archives}/partial "$work/root"
# With an empty status, apt takes the suite's own libraries too, its C library included.
: > "$work/status"
apt=(apt-get -qq -o "Dir::State=$work" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work"
    -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o APT::Sandbox::User=root -o Acquire::Retries=3)
"${apt[@]}" update --error-on=any
"${apt[@]}" install --download-only --no-install-recommends slurmctld slurmd slurm-client
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done

rm -rf "$folder"
mkdir -p "$folder"
mv "$work/root/usr" "$folder"
