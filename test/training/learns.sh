#!/usr/bin/env bash
# Does each recipe learn? Trains every network on one small clip, and prints its PSNR there beside blend's.
# Usage: test/training/learns.sh FOLDER [STEPS]. A clip.npz in FOLDER is used if it is there.
set -euo pipefail
mkdir -p "$1" && cd "$1"
[ -e clip.npz ] || python -m evfi_ros simulate -o clip.npz --size 64x64 --colour --duration 0.4

train() {
  local name=$1
  shift
  python -m evfi_ros train clip.npz --validate clip.npz -o "$name" --workers 0 --set steps="$steps" --set side=64 \
    --set batch=2 --set 'skips=[1]' --set validation_examples=9 --set warm_up=0.1 "$@" 2> "$name.log" |
    sed -n "s/^interpolate/$name/p"
}
steps=${2:-600}
train realtime --recipe realtime --set reuse=1 --set pool=0 &
train evfia --recipe evfia &
for model in cbmnet cbmnet_large; do
  {
    train "$model-flow" --recipe cbmnet_flow --set model=$model > /dev/null
    train $model --recipe cbmnet_synthesis --set model=$model --from "$model-flow/weights.safetensors"
  } &
done
wait
