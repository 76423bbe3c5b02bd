# shellcheck shell=bash
# What the checks share.
set -euo pipefail

# Installs those of the named Debian packages that are missing.
need_packages() {
  if ! dpkg -s "$@" >/dev/null 2>&1; then
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qqy --no-install-recommends "$@" >/dev/null
  fi
}
