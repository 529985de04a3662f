#!/usr/bin/env bash
# From the top of a checkout: setup.sh FOLDER EXTRAS
# Installs the project into FOLDER/venv. uv fetches Python 3.14, which the pins are for, if the host lacks it.
set -euo pipefail
folder=$1 extras=$2
mkdir -p "$folder"
PATH=$PATH:$folder/uv/bin

if ! command -v uv > /dev/null; then
  # pip comes first, since it follows a site's mirror.
  python3 -m pip install --quiet --target "$folder/uv" uv ||
    curl --fail --silent --show-error --location https://astral.sh/uv/install.sh |
    UV_UNMANAGED_INSTALL=$folder/uv/bin sh
fi
[[ -x $folder/venv/bin/python ]] || uv venv --quiet --python 3.14 "$folder/venv"
uv pip install --quiet --compile-bytecode --python "$folder/venv/bin/python" \
  --constraint requirements.txt ./compat/editdistance --editable ".${extras:+[$extras]}"
