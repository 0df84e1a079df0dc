#!/usr/bin/env bash
# The studies of Khan's chapter 3 on base.toml. Each leaves a report in OUT; run it again to resume.
#   reproductions/khan-sdta/run.sh DIR/isone OUT
set -euo pipefail
data=${1:?the isone folder}
out=${2:?a folder for the results}
base=$(dirname "$0")/base.toml

# SDTA as the thesis has it, with Z = 20% and no bound on norms, beside FedAvg and FedDist.
theirs=(--grid strategy.name=fedavg,feddist,sdta --grid strategy.distance=manhattan
        --grid strategy.z=0.2 --grid strategy.norm_bound=0)

study() {
  covey sweep "$base" --data "$data" --out "$out/$1" --resume --metric mape "${@:2}"
}

covey run "$base" --data "$data" --out "$out/baselines" --resume --set baselines.run=true
study strategies "${theirs[@]}" --seeds 2
study z --set strategy.name=sdta --set strategy.norm_bound=0 --grid strategy.z=0,0.1,0.2,0.3,0.4,0.5
study attacks "${theirs[@]}" --set attack.kind=sign-flip --grid attack.fraction=0.2,0.4
study attacks-default-sdta --set strategy.name=sdta --set attack.kind=sign-flip --grid attack.fraction=0,0.2,0.4
study participation "${theirs[@]}" --grid strategy.fraction=0.7,0.5

# Noise on the clients for ε = 8, 1 and 0.1 a round, as the Gaussian mechanism sets it at δ = 1e-5.
# The ranges are public: two weather columns, 32 of the calendar, and three loads.
bounds="[$(printf '[-1,1],%.0s' 1 2)$(printf '[0,1],%.0s' {1..32})$(printf '[8000,28000],%.0s' 1 2 3)]"
study privacy "${theirs[@]}" --set "scaling.bounds=$bounds" --set 'scaling.target_bounds=[8000,28000]' \
  --set privacy.noise=clients --set privacy.clip=0.5 --grid privacy.noise_multiplier=0.606,4.845,48.45
