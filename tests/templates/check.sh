#!/usr/bin/env bash
# Validates the Terraform and Bicep templates, as they are in dist and as `up` prints them. It needs no network.
# Usage: check.sh SNUGFIT PREFIX, where PREFIX has conda-forge's terraform, terraform-provider-google and bicep.
set -euo pipefail
snugfit=$(realpath "$1")
export CONDA_PREFIX
CONDA_PREFIX=$(realpath "$2")
export PATH=$CONDA_PREFIX/bin:$PATH DOTNET_ROOT=$CONDA_PREFIX/lib/dotnet DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
export DOTNET_ROLL_FORWARD=Major CHECKPOINT_DISABLE=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/../../dist" "$work"
cd "$work"
mkdir printed
export HOME=$work TF_CLI_CONFIG_FILE=/dev/null

print() {
    "$snugfit" up --cloud "$1" --region "$2" --allow-from 203.0.113.0/24,198.51.100.7 --name lab --print-template 2> /dev/null
}
print gcp europe-west4 > printed/main.tf
print azure westeurope > printed/main.bicep

terraform -chdir=dist/gcp fmt -check -diff
for folder in dist/gcp printed; do
    terraform -chdir=$folder init -no-color -plugin-dir "$CONDA_PREFIX/plugins" > /dev/null
    terraform -chdir=$folder validate -no-color
done
# A warning fails too, since a misspelt property gets no more than that.
for folder in dist/azure printed; do
    bicep build $folder/main.bicep 2>&1 | diff /dev/null -
done

# The scripts must come through each language's quoting unchanged.
mkdir quoted
{
    printf 'locals {\nscripts = [\n'
    sed -n '/<<SCRIPT$/,/^    ,$/p' printed/main.tf
    printf ']\n}\n'
} > quoted/main.tf
terraform -chdir=quoted console <<< 'base64encode(join("", local.scripts))' | tr -d '"' | base64 --decode |
    diff <(cat dist/gcp/cloud.sh dist/server/first-boot.sh) -
python3 - << 'END'
import json

template = json.load(open("printed/main.json"))
for file in ("dist/azure/cloud.sh", "dist/server/first-boot.sh"):
    assert json.dumps(open(file).read().replace("'", "''"))[1:-1] in json.dumps(template), file
END
echo 'The templates are valid.'
