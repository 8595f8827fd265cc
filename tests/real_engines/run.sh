#!/usr/bin/env bash
# Runs these tests beside real SGLang: over HTTP, over gRPC, and with granite-4.0-350m under an alias.
# Arguments go to pytest. ENGINE_MODES=http, grpc or alias runs one part.
set -euo pipefail
here=$(dirname "$0")
# The HTTP part leaves the engine's greedy answers here, and the gRPC part must give the same.
answers=$(mktemp)
trap 'rm -f "$answers"' EXIT
status=0
for mode in ${ENGINE_MODES:-http grpc alias}; do
  engine=("$here/with_sglang.sh" "$mode")
  if [ "$mode" = alias ]; then
    engine=(env MODEL=granite SGLANG_ARGS="--served-model-name assistant" "$here/with_sglang.sh" http)
  fi
  "${engine[@]}" env GREEDY_ANSWERS="$answers" \
    "$(command -v pytest)" -v --timeout 600 "$here" "$@" || status=1
done
exit $status
