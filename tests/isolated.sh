#!/usr/bin/env bash
# Run a command in a loopback-only network namespace, with a fresh HOME and no environment but PATH.
# Third-party servers may listen on every interface, or call home. Needs iproute2.
set -euo pipefail
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
user=()
((EUID == 0)) || user=(--map-root-user)
unshare "${user[@]}" --net -- env -i HOME="$home" PATH="$PATH:/usr/sbin:/sbin" \
  sh -c 'ip link set lo up && exec "$@"' isolated "$@"
