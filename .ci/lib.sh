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

# Puts ruff and mypy on the PATH.
need_python_tools() {
  local tools=$PWD/target/python-tools
  if [[ ! -x $tools/bin/mypy ]]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "ruff==0.17.*" "mypy==2.5.*"
  fi
  PATH=$tools/bin:$PATH
}
