#!/bin/bash
# ONNX's node tests on the GPU, with one kernel compiled for each region. It needs the onnx package.
# An argument is a regular expression that picks tests by name.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PYTHONPATH="build/python${PYTHONPATH:+:$PYTHONPATH}" CAMSHAFT_CUDA_BUDGET=0
exec python3 tests/onnx/node_suite.py --device cuda "$@"
