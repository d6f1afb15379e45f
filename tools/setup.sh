#!/usr/bin/env bash
# Installs what is missing for a purpose: system packages with apt, and Python packages into .venv.
#
#     tools/setup.sh build|test|slow|lint|packages
set -euo pipefail
cd "$(dirname "$0")/.."

purpose=${1:?give a purpose: build, test, slow, lint or packages}
packages=(cmake g++ libcli11-dev libfmt-dev libgmock-dev libgtest-dev libhwy-dev libprotozero-dev libsqlite3-dev
  libxxhash-dev ninja-build nlohmann-json3-dev node-d3 python3-dev python3-venv zlib1g-dev)
requirements=(build)
[[ -e ${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h ]] || requirements+=(cuda)
case $purpose in
  build) ;;
  test) requirements+=(test) packages+=(fish zsh) ;;
  slow) requirements+=(test slow) ;;
  lint) requirements+=(test lint) packages+=(clang-format-14 clang-tidy-14 git) ;;
  packages) packages+=(ccache dpkg-dev file git) ;;
  *) echo "the purpose '$purpose' is not known" >&2 && exit 2 ;;
esac
if [[ $purpose == test || $purpose == slow ]] && ! perf --version &>/dev/null; then
  if grep -qi ubuntu /etc/os-release; then packages+=(linux-tools-generic); else packages+=(linux-perf); fi
fi
# The tests of the HTML page drive Chromium. Ubuntu has it only as a snap, so there Playwright brings its own.
browser=none
if [[ $purpose == test ]] && ! chromium --version &>/dev/null; then
  if grep -qx ID=debian /etc/os-release; then packages+=(chromium); else browser=playwright; fi
fi

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so make sure that the like of these are installed: ${packages[*]}" >&2
    return
  fi
  local missing=() as_root=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_python_packages() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  for name in "${requirements[@]}"; do
    # A copy of each list that was installed spares asking pip again.
    cmp -s "tools/requirements/$name.txt" ".venv/installed-$name.txt" && continue
    echo "Installing tools/requirements/$name.txt into .venv"
    .venv/bin/pip install --quiet --disable-pip-version-check --no-compile -r "tools/requirements/$name.txt"
    cp "tools/requirements/$name.txt" ".venv/installed-$name.txt"
  done
}

install_system_packages
install_python_packages
if [[ $browser == playwright && ! -e .venv/installed-browser ]]; then
  with_libraries=()
  ! command -v apt-get >/dev/null || with_libraries=(--with-deps)
  .venv/bin/playwright install --only-shell "${with_libraries[@]}" chromium
  touch .venv/installed-browser
fi
