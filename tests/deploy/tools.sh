#!/usr/bin/env bash
# Installs the programs that these tests need into a cache folder, once, and prints that folder's bin.
# Needs micromamba, and apt if promtool is missing.
set -euo pipefail
tools=${DEPLOY_TOOLS:-$HOME/.cache/tokenmend-deploy}
packages=(kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 bubblewrap actionlint)

if [ "$(cat "$tools/packages" 2>/dev/null)" != "${packages[*]}" ]; then
  command -v micromamba >/dev/null || { echo "$0 needs micromamba, to install ${packages[*]}" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$tools/env" --override-channels -c conda-forge "${packages[@]}" >&2
  echo "${packages[*]}" >"$tools/packages"
fi

# Unpacked and not installed, because Debian's package starts a server.
if ! PATH=$tools/env/bin:$PATH command -v promtool >/dev/null; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  chmod 777 "$scratch" # apt downloads as its own user
  apt-get update -qq >&2
  package=$(apt-cache pkgnames promtool) # a package of its own in later releases
  (cd "$scratch" && apt-get download -qq "${package:-prometheus}" && dpkg-deb --extract ./*.deb .) >&2
  cp "$scratch/usr/bin/promtool" "$tools/env/bin/"
fi
echo "$tools/env/bin"
