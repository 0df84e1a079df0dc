#!/usr/bin/env bash
# The grid of Bouberra and Seghiri's chapter 4 on base.toml: 4 sets, 4 strategies and 2 to 20
# hospitals, beside centralised training. Each leaves a report in OUT; run it again to resume. Any
# further arguments go to every study, such as --set device=cuda.
#   reproductions/bouberra/run.sh DIR OUT
# CLIENTS lists the numbers of hospitals.
set -euo pipefail
data=${1:?the folder that holds the four sets}
out=${2:?a folder for the results}
common=("$(dirname "$0")/base.toml" --resume "${@:3}")

for set in brain_tumor_mri chest_xray_pneumonia covid_radiography alzheimer_mri; do
  covey sweep "${common[@]}" --data "$data/$set" --out "$out/$set" \
    --grid strategy.name=fedavg,fedprox,fedadam,fedadagrad --grid partition.clients="${CLIENTS:-2,5,10,20}"
  covey run "${common[@]}" --data "$data/$set" --out "$out/$set-centralised" --set partition.clients=1
done
