#!/usr/bin/env bash
# Runs the demo and a paired run with the given conebench executable, outside the checkout.
set -euo pipefail
conebench=$1
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
cd "$directory"
export XDG_CACHE_HOME=$directory/cache XDG_DATA_HOME=$directory/data
unset MLFLOW_TRACKING_URI MLFLOW_EXPERIMENT_NAME

"$conebench" run output=demo
"$conebench" mix +speech.options.speakers=3 +noise.options.noise_count=2 snr_db=5 output=set
"$conebench" run experiment=paired test_set.clean=set/clean test_set.noisy=set/noisy test_set.labels=set/labels.csv \
  +systems.mmse.enhancer=log_mmse +systems.input.outputs=set/noisy output=paired
test -s demo/report.html
test -s paired/report.html
