#!/usr/bin/env bash
# Installs the trainer's environment: torch, the locked packages and the patched `datasets`.
# The Dockerfile, `make setup` and `--on native` all run this script. It is safe to run again.
#
#   install.sh VENV [cuda|cu126|cpu|default]
#
# `default` takes whichever build pip finds for this machine. PYTHON names the interpreter for a new VENV.
set -euo pipefail

venv=${1:?usage: install.sh VENV [cuda|cu126|cpu|default]}
flavour=${2:-default}
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
torch_version=2.13.0
torch_index=${TORCH_INDEX:-https://download.pytorch.org/whl}

case $flavour in
  cuda | default) torch=("torch==$torch_version") ;;
  cu126 | cpu) torch=("torch==$torch_version+$flavour" --index-url "$torch_index/$flavour") ;;
  *)
    echo "install.sh: there is no flavour '$flavour'. Use cuda, cu126, cpu or default." >&2
    exit 2
    ;;
esac

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "install.sh: '$python' is not Python 3.11 or newer. Name one, as in PYTHON=python3.12." >&2
  exit 1
fi
if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  if "$python" -c 'import ensurepip' 2>/dev/null; then
    "$python" -m venv "$venv"
  else # as on Colab
    "$python" -m venv --without-pip "$venv"
    "$python" -m pip --python "$venv/bin/python" install --disable-pip-version-check --quiet pip
  fi
fi

pip=("$venv/bin/python" -m pip install --disable-pip-version-check --progress-bar off)
"${pip[@]}" --no-deps --requirement "$here/requirements.lock"
"${pip[@]}" --constraint "$here/requirements.lock" "${torch[@]}"

if [ "$flavour" = cuda ] && ! "$venv/bin/python" -c 'import sys, torch; sys.exit(not torch.version.cuda)'; then
  echo "install.sh: pip chose a torch without CUDA. Remove the local wheel or index that offers it." >&2
  exit 1
fi
"$venv/bin/python" "$here/../patches/apply.py"
