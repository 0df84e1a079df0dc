#!/usr/bin/env bash
# The studies of Khan's chapter 4 on base.toml. Each leaves a report in OUT; run it again to resume.
#   reproductions/khan-blockage/run.sh DIR/deepsense_blockage OUT
set -euo pipefail
data=${1:?the deepsense_blockage folder}
out=${2:?a folder for the results}
base=$(dirname "$0")/base.toml
both=(--grid strategy.name=fedavg,sd-fedavg)

study() {
  covey sweep "$base" --data "$data" --out "$out/$1" --resume --seeds 3 "${@:2}"
}

# Tables 4.2, 4.3 and 4.5. This run's report has the handovers, the latency and the energy.
covey run "$base" --data "$data" --out "$out/baselines" --resume --set baselines.run=true
study centralised --set 'data.client=[]'
covey sweep blockage --data "$data" --out "$out/tracks" --resume --seeds 3 --set split.kind=recording
study new-scenario --leave-out scenario --seeds 1

# Figures 4.5 and 4.6. The noise is a multiple of the update's size, where the thesis sets it by ε.
study fractions --grid blockage.train_share=0.2,0.4,0.6,0.8,1
study noisy "${both[@]}" --set attack.kind=noise --set attack.fraction=1 --grid attack.strength=3,10,30
study poisoned "${both[@]}" --set attack.kind=noise --set attack.clients=18 --grid attack.strength=10,100
