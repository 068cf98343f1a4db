#!/usr/bin/env bash
# Gives a user's script an environment of its own, on top of the trainer's.
#
#   extras.sh PYTHON VENV REQUIREMENTS
#
# VENV sees every package that PYTHON has, and holds only those that are added or replaced. So a script can pin an
# old transformers while the launcher keeps its locked one.
set -euo pipefail

usage='usage: extras.sh PYTHON VENV REQUIREMENTS'
python=${1:?$usage} venv=${2:?$usage} requirements=${3:?$usage}
[ -s "$requirements" ] || exit 0

packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -m venv --without-pip "$venv"
paths=$("$venv/bin/python" -c "$packages")/trainer.pth
"$python" -c "$packages" >"$paths"

# Another torch might not suit the driver, and another `datasets` would lack the patch.
"$python" -c 'from importlib.metadata import version
for name in ("torch", "datasets"): print(f"{name}=={version(name)}")' >"$venv/kept.txt"
"$venv/bin/python" -m pip install --disable-pip-version-check --progress-bar off --no-warn-conflicts \
  --constraint "$venv/kept.txt" --requirement "$requirements"

if ! "$venv/bin/python" -c 'import datasets' 2>/dev/null; then
  echo "Warning: these requirements replace a package that \`datasets\` needs, so the script cannot import it." >&2
  # Libraries that use it only if it is there, as transformers does, must find that it is not.
  echo 'import sys; sys.modules["datasets"] = None' >>"$paths"
fi
