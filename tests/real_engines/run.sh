#!/usr/bin/env bash
# Runs these tests beside real SGLang. Arguments go to pytest.
set -euo pipefail
here=$(dirname "$0")
"$here/with_sglang.sh" http "$(command -v pytest)" -v --timeout 600 "$here" "$@"
