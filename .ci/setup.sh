# shellcheck shell=bash
# Shared by .ci/run and .ci/full: the packages, and a Python environment with the peers, kept between runs.
# shellcheck source=cmake/prepare.sh
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/prepare.sh"
cd "$root" || exit 1

need "${build_packages[@]}" git ccache clang-format clang-tidy shellcheck python3-venv iproute2
python_tools=${SPOOL_PYTHON:-${XDG_CACHE_HOME:-$HOME/.cache}/spool/python}/bin
[[ -x $python_tools/pip ]] || python3 -m venv "${python_tools%/bin}"
"$python_tools/python" -m pip install --quiet --requirement tests/peers/requirements.txt

# peer_tests ARGUMENT...: pytest, with a real S3 server at hand.
peer_tests() {
  local seaweed=${XDG_CACHE_HOME:-$HOME/.cache}/spool/seaweedfs
  command -v weed >/dev/null || [[ -x $seaweed/bin/weed ]] || micromamba create --quiet --yes --prefix "$seaweed" -c conda-forge seaweedfs
  PATH=$PATH:$seaweed/bin "$python_tools/python" -m pytest -q -p no:cacheprovider "$@"
}

stage() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
