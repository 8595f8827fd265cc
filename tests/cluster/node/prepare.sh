#!/usr/bin/env bash
# Makes what the node needs, once, and prints the folder that holds it: the Kubernetes programs, a Debian root, the
# image's Python, and the guest's kernel and disk.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cache=${NODE_CACHE:-$HOME/.cache/tokenmend-node}
mkdir -p "$cache"
cd "$cache"
cache=$PWD

tools=(kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16)
python=(python3-pip python3-venv python-is-python3 ca-certificates)
image_python=python=$(sed -n 's/^ARG BASE=python:\([0-9.]*\).*/\1/p' "$here/../../../Dockerfile")
node=(linux-image-cloud-amd64 containerd runc containernetworking-plugins iptables iproute2 conntrack openssh-server
  catatonit procps)

for program in qemu-system-x86_64 debootstrap buildah mke2fs ip ssh openssl python3 micromamba; do
  command -v "$program" >/dev/null || { echo "$program is missing: see CONTRIBUTING.md" >&2; exit 1; }
done
unshare --net true || { echo "The node needs root, to make namespaces" >&2; exit 1; }

# Runs make_NAME, unless it has already run with the same recipe.
once() { # NAME RECIPE...
  local recipe
  recipe=$({ declare -f "make_$1"; echo "${@:2}"; } | sha256sum)
  [ "$(cat "$1.made" 2>/dev/null)" != "$recipe" ] || return 0
  echo "node: making the $1; the log is $cache/$1.log" >&2
  rm -f "$1.made"
  "make_$1" >"$1.log" 2>&1
  echo "$recipe" >"$1.made"
}

install_in() { # ROOT PACKAGE...
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d" # no package may start a service
  DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --root "$1" --mount-proc sh -ec \
    'apt-get update; apt-get install --yes --no-install-recommends "$@"; apt-get clean' sh "${@:2}"
}

make_tools() {
  rm -rf tools
  micromamba create --yes --quiet --prefix "$cache/tools" --override-channels -c conda-forge "${tools[@]}"
}

make_base() {
  rm -rf base
  unshare --mount debootstrap --variant=minbase bookworm base
  echo force-unsafe-io >base/etc/dpkg/dpkg.cfg.d/unsafe-io
  install_in base "${python[@]}"
  rm -rf base/usr/share/{doc,locale,man}/* base/var/lib/apt/lists/*
}

make_python() {
  rm -rf python
  micromamba create --yes --quiet --prefix "$cache/python" --override-channels -c conda-forge "$image_python" pip
}

make_root() {
  rm -rf root
  cp -a base root
  install_in root "${node[@]}"
}

make_disk() {
  local buildah=(buildah --root "$cache/storage" --runroot "$cache/storage" --storage-driver vfs) pause
  rm -rf disk.img root/pause.tar storage
  pause=$("${buildah[@]}" from scratch)
  "${buildah[@]}" copy "$pause" root/usr/bin/catatonit /pause
  "${buildah[@]}" config --entrypoint '["/pause", "-P"]' "$pause"
  "${buildah[@]}" commit --rm "$pause" docker-archive:root/pause.tar:localhost/pause:latest
  rm -rf storage

  install "$here/init" root/init
  install tools/bin/{kubelet,kube-proxy} root/usr/local/bin
  echo '127.0.0.1 localhost' >root/etc/hosts
  : >root/etc/resolv.conf
  cat /proc/sys/kernel/random/uuid >root/etc/machine-id
  cp root/boot/vmlinuz-* vmlinuz
  cp root/boot/initrd.img-* initrd.img
  mke2fs -q -t ext4 -d root disk.img 12G
}

once tools "${tools[@]}"
once base "${python[@]}"
once python "$image_python"
once root "${node[@]}" "$(cat base.made)"
once disk "$(cat root.made tools.made "$here/init")"
echo "$cache"
