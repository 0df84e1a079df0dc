#!/usr/bin/env bash
# Usage: check_wheel.sh [PYTHON], or `make wheel`. It needs uv, on the PATH or named by UV.
#
# Builds the sdist, and the wheel from it, into dist/. Then installs the wheel in a clean
# environment outside the checkout, and uses it as a new user would.
set -euo pipefail
uv=$(realpath "$(command -v "${UV:-uv}")")
python=$(command -v "${1:-python3}")
root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$uv" build --quiet --clear --python "$python" --out-dir "$root/dist" "$root"
"$uv" venv --quiet --python "$python" "$scratch/env"
cd "$scratch"
"$uv" pip install --quiet --python env --constraint "$root/constraints.txt" "$root"/dist/*.whl
export PATH=$scratch/env/bin:$PATH COVEY_CACHE=$scratch/cache
unset PYTHONDONTWRITEBYTECODE # or each command would compile torch anew

# Templates and recipes are as easily left out as they are needed.
diff --recursive --brief --exclude __pycache__ "$root/src/covey" env/lib/python*/site-packages/covey

covey demo --out demo | tail -n 2
covey simulate pilot --trials 2 --out pilot
covey run csi-activity --data pilot/captures --set rounds=2 --out recipe \
    --set 'data.pattern={room}/{label}/*_{trial}.dat' --set data.client=room | tail -n 2
test -s demo/report.html -a -s recipe/report.html

# The line that a missing extra gives must install it.
dicom='import covey.data.images.dicom'
advice=$(! python -c "$dicom" 2>&1)
PATH=$(dirname "$uv"):$PATH sh -c "${advice##*"'dicom': "} --quiet"
python -c "$dicom"
echo "The wheel works on $(python --version)."
