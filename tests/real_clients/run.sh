#!/usr/bin/env bash
# Runs real clients from npm and PyPI against the proxy and a scripted engine. Arguments go to pytest.
#
# The clients are installed under $CLIENTS, without their install scripts. They run in a loopback-only network
# namespace, with an empty environment and a fresh home folder. Needs root, npm and iproute2.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
CLIENTS=${CLIENTS:-$HOME/.cache/tokenmend-clients}

for tool in node npm ip unshare python pytest; do
  command -v $tool >/dev/null || { echo "$0 needs the $tool command" >&2; exit 1; }
done
unshare --net true || { echo "$0 needs root, to make a network namespace" >&2; exit 1; }

mkdir -p "$CLIENTS"
if ! cmp -s "$here/package.json" "$CLIENTS/installed.json"; then
  cp "$here/package.json" "$CLIENTS/"
  npm install --prefix "$CLIENTS" --ignore-scripts --no-audit --no-fund --loglevel error
  cp "$here/package.json" "$CLIENTS/installed.json"
fi
if ! cmp -s "$here/frameworks.txt" "$CLIENTS/installed.txt"; then
  python -m venv "$CLIENTS/python"
  "$CLIENTS/python/bin/pip" install --quiet --only-binary :all: -r "$here/frameworks.txt"
  cp "$here/frameworks.txt" "$CLIENTS/installed.txt"
fi
cp "$here/ai_sdk.js" "$CLIENTS/" # Node looks for packages beside the script

# The timeout is above CLIENT_SECONDS in conftest.py, which shows a stuck client's output.
exec "$here/../isolated.sh" env -i CLIENTS="$CLIENTS" NODE="$(node -p process.execPath)" \
  "$(command -v pytest)" -v --timeout 360 "$here" "$@"
