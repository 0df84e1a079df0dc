#!/usr/bin/env bash
# The studies of Khan's chapter 6 on base.toml. Each leaves a report in OUT; run it again to resume.
#   reproductions/khan-ffq/run.sh DIR/csi-activity OUT [OPTION OF covey sweep]...
set -euo pipefail
data=${1:?the csi-activity folder}
out=${2:?a folder for the results}
options=("${@:3}")
base=$(dirname "$0")/base.toml

study() {
  covey sweep "$base" --data "$data" --out "$out/$1" --resume --seeds 2 "${@:2}" ${options[@]+"${options[@]}"}
}

# Plain features are the discriminants of the denoised amplitudes alone.
features=(--grid 'signal.features=[["amplitude"],["amplitude","statistics","differences"]]'
          --grid strategy.name=fedavg,feddist)

study features "${features[@]}"
# Whole weights are quantised, as in the thesis. The 32-bit run is FedDist on fused features, above.
study bits --set strategy.name=feddist --set compression.send=weights \
  --grid compression.bits=16,8 --grid compression.aware=false,true
study falls "${features[@]}" --set 'data.classes={fall="fall","*"="other"}' --set evaluation.positive=fall
