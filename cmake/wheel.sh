#!/usr/bin/env bash
# Writes to dist/ a wheel that holds the program and the libraries that it needs.
# Usage: cmake/wheel.sh [SOURCE], where the source is this checkout, or a git URL as pip takes it.
set -euo pipefail
# shellcheck source=cmake/prepare.sh
source "$(dirname "$(readlink -f "$0")")/prepare.sh"

need "${build_packages[@]}" git python3-venv || true
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python3 -m venv "$work"
export PATH=$work/bin:$PATH
pip install --quiet 'auditwheel>=6.3' patchelf
CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) pip wheel --wheel-dir "$work" "${1:-$root}"
auditwheel repair --wheel-dir dist "$work"/spool-*.whl
