#!/usr/bin/env bash
# Tests the charts and the Dockerfile. Arguments go to pytest. Needs Linux, root and iproute2.
#
# The tests run in a loopback-only network namespace, because the rendered container listens on every interface.
set -euo pipefail
cd "$(dirname "$0")/../.."
command -v ip >/dev/null || { echo "$0 needs the ip command, from iproute2" >&2; exit 1; }
unshare --net true || { echo "$0 needs root, to make namespaces" >&2; exit 1; }

# The build needs the network, so it runs out here, beside the tests that can do without it.
IMAGE_DIR=$(mktemp -d -p /var/tmp)
export IMAGE_DIR
setsid python -m tests.deploy.image &
build=$!
trap 'kill -- -$build 2>/dev/null || true; rm -rf "$IMAGE_DIR"' EXIT

tools=$(tests/deploy/tools.sh)
PATH=$tools:$PATH unshare --net sh -c 'ip link set lo up && exec pytest -q --timeout 300 tests/deploy "$@"' sh "$@"
