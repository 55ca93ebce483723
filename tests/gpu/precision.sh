#!/bin/bash
# Lower precision on a GPU. DIR holds the models that `tests/precision/hard_cases.py DIR` writes.
set -u
cases=${1:?usage: tests/gpu/precision.sh DIR [CAMSHAFT]}
camshaft=${2:-build/bin/camshaft}
failures=0

# expect TEXT CASE FLAGS...: the report of `verify` must hold TEXT.
expect() {
  local text=$1 folder=$2 report
  shift 2
  report=$("$camshaft" verify "$folder/model.onnx" "$folder"/samples/input_*.npy --device cuda --json "$@" | tr -d ' \n')
  echo "$(basename "$folder") $1 $2: $report"
  [[ $report == *"$text"* ]] || failures=$((failures + 1))
}

for folder in "$cases"/safe_*; do expect '"ok":true' "$folder" --precision fp16 --tolerance 0.003; done
expect '"first_divergence":"STREAM2"' "$cases/growing_residual" --precision fp16
expect '"ok":true' "$cases/growing_residual" --precision fp16 --calibration "$cases/growing_residual/samples"
expect '"ok":true' "$cases/growing_residual" --precision bf16
expect '"ok":true' "$cases/residual_convnet" --precision int8 --tolerance 0.02
expect '"ok":true' "$cases/feed_forward" --precision int8 --tolerance 0.02
expect '"ok":true' "$cases/feed_forward" --precision fp8 --tolerance 0.06
echo "$failures failed"
[ "$failures" = 0 ]
