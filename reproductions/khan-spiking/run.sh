#!/usr/bin/env bash
# The studies of Khan's chapter 5 on base.toml. Each leaves a report in OUT; run it again to resume.
#   reproductions/khan-spiking/run.sh DIR/hapt OUT [OPTION OF covey run]...
# The comparisons have 20 rounds. ROUNDS=120 gives them the length of the first run.
set -euo pipefail
data=${1:?the hapt folder}
out=${2:?a folder for the results}
options=("${@:3}")
here=$(dirname "$0")

run() {
  covey run "$here/base.toml" --data "$data" --out "$out/$1" --resume "${@:2}" ${options[@]+"${options[@]}"}
}

run protocol
for model in deep-cnn spiking-cnn deep-lstm s-lstm; do
  short=(--set "model.name=$model" --set "rounds=${ROUNDS:-20}")
  run "all/$model" "${short[@]}"
  # Half of five clients is rounded to three.
  run "half/$model" "${short[@]}" --set strategy.fraction=0.5
  # The thesis personalises with a client for each person.
  run "people/$model" "${short[@]}" --set partition.kind=field --set personalisation.compare=false
done
python "$here/../../benchmarks/spiking.py" "$out"
