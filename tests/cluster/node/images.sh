#!/usr/bin/env bash
# Makes the disk that the guest has as containerd's folder: images.sh CACHE DISK ARCHIVE...
#
# The guest's own containerd unpacks the archives out here, in seconds. Emulated, it would take minutes.
set -euo pipefail
programs=$1/root/usr/bin disk=$2
scratch=$(mktemp -d -p /var/tmp)
cat >"$scratch/config.toml" <<EOF
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
EOF
"$programs/containerd" --config "$scratch/config.toml" --root "$scratch/root" --state "$scratch/state" \
  --address "$scratch/socket" &
containerd=$!
trap 'kill $containerd 2>/dev/null || true; rm -rf "$scratch"' EXIT

for archive in "$1/root/pause.tar" "${@:3}"; do
  "$programs/ctr" --address "$scratch/socket" --connect-timeout 120s --namespace k8s.io images import "$archive"
done
kill $containerd
wait $containerd
mke2fs -q -t ext4 -d "$scratch/root" "$disk" 8G
