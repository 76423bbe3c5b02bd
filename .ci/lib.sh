# shellcheck shell=bash
# What the checks share.
set -euo pipefail
# The checks mostly build from nothing, which these two would only slow down.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

# Installs those of the named Debian packages that are missing.
need_packages() (
  # Two checks may run at once, and apt does not wait for its locks.
  exec 9<.ci/lib.sh && flock 9
  if ! dpkg -s "$@" >/dev/null 2>&1; then
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qqy --no-install-recommends "$@" >/dev/null 9<&-
  fi
)

# Puts ruff and mypy on the PATH.
need_python_tools() {
  local tools=$PWD/target/python-tools
  if [[ ! -x $tools/bin/mypy ]]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "ruff==0.17.*" "mypy==2.5.*"
  fi
  PATH=$tools/bin:$PATH
}

# Puts conda-forge's builds of the named packages on the PATH, from a folder named by the first.
need_conda() {
  local tools=$PWD/target/conda/${1/=/-}
  if [[ ! -e $tools/complete ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "This check needs $*. Install micromamba, and it fetches them from conda-forge." >&2
      exit 1
    fi
    rm -rf "$tools"
    micromamba create --quiet --yes --no-deps --prefix "$tools" --channel conda-forge "$@"
    touch "$tools/complete"
  fi
  PATH=$tools/bin:$PATH
}

# Makes cargo use the oldest Rust that the project supports, if that is installed.
use_oldest_rust() {
  local oldest toolchain
  oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  [[ $(rustc --version) != "rustc $oldest."* ]] || return 0
  if toolchain=$(rustup toolchain list | grep -om1 "^${oldest}[.-][^ ]*"); then
    export RUSTUP_TOOLCHAIN=$toolchain
  else
    echo "NOT TRIED with Rust $oldest; run: rustup toolchain install $oldest" >&2
  fi
}
