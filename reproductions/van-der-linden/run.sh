#!/usr/bin/env bash
# Van der Linden's studies, scaled down. Each leaves a report in OUT; run it again to resume.
# Further arguments, such as --set fleet.workers=1, go to every study.
# PARTS=in_the_house, say, runs only that part; in_a_real_room continues a run of on_real_data.
#   reproductions/van-der-linden/run.sh DIR/csi-activity OUT
set -euo pipefail
data=${1:?the csi-activity folder}
out=${2:?a folder for the results}
extra=(--resume "${@:3}")

# Real recordings, with the thesis's pipeline: one room's five people, a 4 Hz clock, every other
# window, and 100 epochs. Under min-max scaling it hardly starts to learn in so few.
real=("$(dirname "$0")/dense.toml" --data "$data" --set data.only.room=bedroom
      --set signal.rate=4 --set signal.rolling_mean=0.5 --set signal.step=2
      --set scaling.inputs=standard --set scaling.per=channel
      --set split.validation=0 --set rounds=20)

study() {
  covey sweep "${@:2}" --out "$out/$1" "${extra[@]}"
}

# As the thesis has it: only the new data, until a training accuracy of 0.8 or a budget.
adapt() {
  covey adapt "$out/$1" "${@:3}" --target 0.8 --set stop.on=train \
    --out "$out/$1-$2" "${extra[@]}"
}

on_real_data() {
  study centralised "${real[@]}" --grid partition.kind=field,iid --grid partition.clients=1
  covey run "${real[@]}" --set scaling.inputs=minmax --set scaling.per=all --out "$out/min-max" "${extra[@]}"
  study algorithms "${real[@]}" --grid strategy.name=fedavg,fedprox,mimelite \
    --grid strategy.mu=0.01,1 --grid training.momentum=0,0.9 --compare strategy.mu,training.momentum
  for epochs in 1 10; do
    covey run "${real[@]}" --set training.epochs=$epochs --set rounds=$((100 / epochs)) \
      --out "$out/epochs-$epochs" "${extra[@]}"
  done
  study batch "${real[@]}" --grid training.batch_size=10,40 --compare training.batch_size
}

in_a_real_room() {
  for fraction in 0.06 0.3 0.6; do
    adapt epochs-10 $fraction --new room=meeting-room --rounds 10 --scheme alone --fraction $fraction
  done
}

# Simulated captures, with the motion features and the model of the csi-activity recipe.
simulated() {
  [ -f "$out/$1/experiment.toml" ] || { rm -rf "${out:?}/$1"; covey simulate "$@" --out "$out/$1"; }
}

in_the_pilot() {
  simulated pilot --trials 7
  local pilot=("$out/pilot/experiment.toml" --set training.batch_size=16 --set split.validation=0)
  study scenarios "${pilot[@]}" --folds 3 --grid data.only.person=p1,p2 \
    --grid data.only.near=tx,rx --grid data.only.company=alone,bystander
  study regularisation "${pilot[@]}" --folds 7 --set data.only.company=bystander \
    --set training.weight_decay=0 --grid training.activity_l1=0,5e-5,0.1 --grid training.l2=0,8e-4 \
    --compare training.activity_l1,training.l2
}

in_the_house() {
  simulated house --trials 4
  local house=$out/house/experiment.toml
  for location in tv table kitchen; do
    covey run "$house" --set split.holdout.location=$location --out "$out/location-$location" "${extra[@]}"
    adapt location-$location 0.6 --rounds 50 --scheme alone --fraction 0.6
  done
  # A tenth, a fifth and a half of the thesis's training share, which is 60%.
  for fraction in 0.06 0.12 0.3; do
    adapt location-tv $fraction --rounds 50 --scheme alone --fraction $fraction
  done
  for pair in 'ap ["tv","table","kitchen"]' 'tv ["ap","table","kitchen"]'; do
    read -r node old <<< "$pair"
    covey run "$house" --set "data.only={tx=$old,rx=$old}" --out "$out/node-$node" "${extra[@]}"
    adapt "node-$node" receiver --new "node=$node" --rounds 50 --fraction 0.6 --scheme receiver
    for scheme in transmitter complete; do
      adapt "node-$node" $scheme --new "node=$node" --rounds 50 --fraction 0.6 --scheme $scheme --replay 0
    done
  done
}

for part in ${PARTS:-on_real_data in_a_real_room in_the_pilot in_the_house}; do
  "$part"
done
