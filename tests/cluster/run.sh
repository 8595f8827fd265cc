#!/usr/bin/env bash
# Builds the image, and tests the chart and the patch on a real kubelet. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
archive=$(mktemp -p /var/tmp)
trap 'rm -f "$archive"' EXIT

tests/cluster/build_image.sh . "$archive"
NODE_IMAGE=$archive tests/cluster/with_node.sh pytest -v -rP --timeout 2400 tests/cluster "$@"
