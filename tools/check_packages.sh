#!/usr/bin/env bash
# Builds every package of the last commit into dist/, and tries each as a user would, outside the checkout.
#
#     tools/check_packages.sh [wheel] [git] [cpack]
#
# PYTHON names the Python to build for. The routes share their objects through ccache.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD dist=$PWD/dist python=${PYTHON:-python3}
(($# > 0)) || set -- wheel git cpack

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"
cd "$work"
unset PYTHONPATH LD_LIBRARY_PATH FERRULE_NVRTC FERRULE_CUPTI
# With each build folder two levels inside its sources, every route gives ccache the same paths.
export TMPDIR=$work CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1 SKBUILD_BUILD_DIR=build/wheel
# Left alone, pip and CMake would call the compiler by different names, which ccache tells apart.
export CXX=${CXX:-g++} CMAKE_CXX_COMPILER_LAUNCHER=ccache FERRULE_CACHE_DIR=$work/cache
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

quietly() {
  "$@" >log 2>&1 || { tail -n 40 log >&2 && fail "$*"; }
}

# FILE MEGABYTES
require_under() {
  local bytes
  bytes=$(stat -Lc %s "$1")
  echo "$(basename "$1"): $bytes bytes"
  ((bytes < $2 * 1000000)) || fail "$1 is not under $2 MB"
}

# PREFIX FILE...: each library that a file needs lies in PREFIX, or is one that every Linux has.
require_self_contained() {
  local prefix=$1 foreign
  shift
  foreign=$(ldd "$@" | grep '=>' | grep -vF "=> $prefix/" |
    grep -Ev '^\s*(lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+)\.so|/lib)' || true)
  [[ -z $foreign ]] || fail "the package needs $foreign"
}

# Where this user may have mounts of its own, the command sees no CUDA toolkit.
without_toolkit() {
  # shellcheck disable=SC2016
  local hide='for folder in /usr/local/cuda*/; do [[ ! -d $folder ]] || mount -t tmpfs none "$folder"; done; "$@"'
  if unshare --map-root-user --mount true 2>/dev/null; then
    env -u CUDA_HOME unshare --map-root-user --mount bash -ec "$hide" -- "$@"
  else
    env -u CUDA_HOME "$@"
  fi
}

# PREFIX
try_commands() {
  require_self_contained "$1" "$1/bin/ferrule" "$1"/lib/ferrule/*
  without_toolkit "$1/bin/ferrule" bench model.onnx --duration 0.1 | grep -E 'Accuracy|Compute'
  "$1/bin/ferrule-trtexec" --onnx=model.onnx --device=cpu --duration=0 --warmUp=0 | grep '&&&& PASSED'
}

# NAME REQUIREMENT
try_python_package() {
  local prefix=$work/$1
  "$python" -m venv "$prefix"
  quietly "$prefix/bin/pip" install --no-compile "$2"
  try_commands "$prefix"
  require_self_contained "$prefix" "$prefix"/lib/python3*/site-packages/ferrule/*.so
  "$prefix/bin/python" -c 'import ferrule
report = ferrule.report(ferrule.profile(ferrule.build("model.onnx"), duration=0))
print("Python profiled", report.kernels[0]["onnx_nodes"])'
}

check_wheel() {
  "$python" -m venv builder
  quietly builder/bin/pip install --no-compile build
  rm -f "$dist"/ferrule-*.whl
  # This makes the source distribution, and the wheel from that.
  quietly builder/bin/python -m build --outdir "$dist" sources
  local wheel=("$dist"/ferrule-*.whl)
  require_under "${wheel[0]}" 15
  try_python_package from-wheel "${wheel[0]}[cuda]"
  compgen -G 'from-wheel/lib/python3*/site-packages/ferrule-*.dist-info/licenses/THIRD_PARTY_NOTICES'

  without_toolkit from-wheel/bin/ferrule doctor | grep -E '^ok +(NVRTC|CUPTI)' | tee found
  [[ $(wc -l <found) == 2 ]] || fail "the cuda extra did not give NVRTC and CUPTI"
  grep -q site-packages found || echo "note: a CUDA toolkit could not be hidden, so NVIDIA's wheels were not tried"
  without_toolkit from-wheel/bin/ferrule build model.onnx -o model.engine --target sm_90 --effort 0 --no-cache
  without_toolkit from-wheel/bin/python -c 'import ferrule
ferrule.build("model.onnx", target="sm_90", effort=0, cache_dir="").save("model.engine")'
}

check_git() {
  try_python_package from-git "git+file://$work/sources"
}

# PREFIX
try_cpp_package() {
  try_commands "$1"
  require_self_contained "$1" "$1"/lib*/libferrule*.so
  require_under "$1"/lib*/libferrule_runtime.so 3
  rm -rf user
  quietly cmake -S sources/examples/cpp -B user -DCMAKE_PREFIX_PATH="$1"
  quietly cmake --build user
  user/run_model model.onnx
}

check_cpack() {
  quietly cmake -S sources --preset package -DPython_EXECUTABLE="$checkout/.venv/bin/python"
  quietly cmake --build sources/build/package
  quietly cpack --config sources/build/package/CPackConfig.cmake -B packed
  cp packed/ferrule*.* "$dist"
  mkdir from-archive
  tar -xf packed/ferrule-*.tar.gz -C from-archive --strip-components 1
  try_cpp_package "$work/from-archive"
  compgen -G 'packed/*.deb' >/dev/null || return 0
  dpkg-deb --field packed/*.deb Depends
  dpkg-deb --extract packed/*.deb from-deb
  try_cpp_package "$work/from-deb/usr"
}

git clone --quiet "$checkout" sources
"$checkout/.venv/bin/python" -c 'import onnx
onnx.save(onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
model (float[64, 64] x) => (float[64, 64] y) { [product] p = MatMul(x, x) [relu] y = Relu(p) }"""), "model.onnx")'
for route in "$@"; do
  echo "== $route"
  declare -F "check_$route" >/dev/null || fail "there is no route '$route': give wheel, git or cpack"
  "check_$route"
done
ls -l "$dist"
