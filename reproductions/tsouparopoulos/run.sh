#!/usr/bin/env bash
# The studies of Tsouparopoulos and Koutsopoulos on base.toml. Each leaves a report in OUT; run it
# again to resume. Any further arguments go to every study, such as --set device=cuda.
#   reproductions/tsouparopoulos/run.sh DIR/cifar10 OUT
# ROUNDS, a multiple of 6, scales them all.
set -euo pipefail
data=${1:?the cifar10 folder}
out=${2:?a folder for the results}
rounds=${ROUNDS:-36}
common=("$(dirname "$0")/base.toml" --data "$data" --set "rounds=$rounds" --resume "${@:3}")

study() {
  covey sweep "${common[@]}" --out "$out/$1" "${@:2}"
}

one() {
  covey run "${common[@]}" --out "$out/$1" "${@:2}"
}

study fraction --grid strategy.fraction=0.2,0.4,0.6,1
study fraction-2-classes --set partition.kind=classes --set partition.classes=2 --grid strategy.fraction=0.2,0.6,1
one 8-classes --set partition.kind=classes --set partition.classes=8
study online --set availability.offline=train --grid availability.online=0.25,0.5,0.75

# As many passes over the data as the rounds of one epoch.
one epochs-3 --set "rounds=$((rounds / 3))" --set training.epochs=3
one epochs-6 --set "rounds=$((rounds / 6))" --set training.epochs=6

# One, two or three devices leave halfway.
half=$((rounds / 2 + 1))
gone=("client-1=$half" "client-1=$half,client-2=$half" "client-1=$half,client-2=$half,client-3=$half")
study departures --grid "availability.leaves=[{${gone[0]}},{${gone[1]}},{${gone[2]}}]"

# Distance changes the time and not the model, so two rounds show it.
study distance --set rounds=2 --grid availability.link=1m,12m,30m
