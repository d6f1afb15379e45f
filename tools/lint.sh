#!/usr/bin/env bash
# Runs every linter, and fails if any finds something. The build folder must be configured as a unity build.
#
#     tools/lint.sh BUILD_FOLDER
set -uo pipefail
cd "$(dirname "$0")/.."
build=${1:?give the build folder}
status=0

git ls-files -z '*.cpp' '*.h' '*.cuh' | xargs -0 clang-format-14 --dry-run --Werror || status=1
.venv/bin/ruff format --check --quiet . || status=1
.venv/bin/ruff check --quiet . || status=1
.venv/bin/mypy || status=1

# One unity file stands for a whole folder, so the standard headers are parsed once for each.
.venv/bin/python - "$build" <<'PYTHON' |
import json, re, sys

for entry in json.load(open(f"{sys.argv[1]}/compile_commands.json")):
    if re.search(r" -o (python/)?CMakeFiles/ferrule", entry["command"]):
        print(entry["file"], end="\0")
PYTHON
  xargs -0 -n 1 -P "$(nproc)" clang-tidy-14 -p "$build" --quiet --extra-arg=-w --extra-arg=-Qunused-arguments \
    2> >(grep -v 'warnings* generated' >&2) || status=1
exit $status
