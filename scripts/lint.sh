#!/usr/bin/env bash
# Runs every linter, and fails at the end if any did. Usage: lint.sh BUILD_DIR
set -uo pipefail
build=$1
status=0

git ls-files '*.cpp' '*.h' '*.cuh' | xargs clang-format --dry-run --Werror || status=1
ruff check --quiet || status=1
ruff format --check --quiet || status=1
git ls-files '*.py' | grep -v '^tests/' | xargs mypy --no-error-summary || status=1

# A file that this configuration does not build, such as GPU code without CUDA, has no flags.
git ls-files '*.cpp' | while read -r file; do
  if grep -qF "/$file\"" "$build/compile_commands.json"; then echo "$file"; fi
done | xargs -P "$(nproc)" -n 4 clang-tidy -p "$build" --quiet \
  --extra-arg=-Wno-error --extra-arg=-Wno-ignored-optimization-argument \
  2> >(grep -Ev ' generated\.$|^\[[0-9]+/[0-9]+\] Processing file ' >&2) || status=1

exit $status
