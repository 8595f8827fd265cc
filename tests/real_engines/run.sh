#!/usr/bin/env bash
# Runs these tests beside real SGLang, over HTTP and then over gRPC. Arguments go to pytest.
# ENGINE_MODES=http or ENGINE_MODES=grpc runs one half.
set -euo pipefail
here=$(dirname "$0")
# The HTTP half leaves the engine's greedy answers here, and the gRPC half must give the same.
answers=$(mktemp)
trap 'rm -f "$answers"' EXIT
status=0
for mode in ${ENGINE_MODES:-http grpc}; do
  "$here/with_sglang.sh" "$mode" env GREEDY_ANSWERS="$answers" \
    "$(command -v pytest)" -v --timeout 600 "$here" "$@" || status=1
done
exit $status
