#!/bin/sh
# Runs models in FP16 under compute-sanitizer's memcheck. Usage: memcheck.sh CAMSHAFT CASE_FOLDER...
# A case folder holds model.onnx and set_0/input_K.npy.
set -eu
camshaft=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for case in "$@"; do
  "$camshaft" build "$case/model.onnx" -o "$scratch/plan" --device cuda --precision fp16 --optimization-level 0 2>/dev/null
  echo "$case"
  compute-sanitizer --tool memcheck --error-exitcode 1 "$camshaft" run "$scratch/plan" "$case"/set_0/input_*.npy \
    --device cuda -o "$scratch/outputs"
done
