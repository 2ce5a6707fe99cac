# shellcheck shell=bash
# Shared by ./run, ./run-tests and .ci: installs what is missing, and builds. All messages go to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CCACHE_BASEDIR=$root # so that build folders with the same flags share their objects
build_packages=(g++ cmake ninja-build libeigen3-dev libstb-dev nlohmann-json3-dev zlib1g-dev libfmt-dev
  doctest-dev libutf8proc-dev libsentencepiece-dev libjpeg62-turbo-dev libcurl4-openssl-dev ca-certificates
  libssl-dev libwebp-dev libzip-dev libyaml-cpp-dev libopenmpi-dev openmpi-bin)

# need PACKAGE...: installs those of these Debian packages that are missing. Fails if it cannot.
need() {
  command -v apt-get >/dev/null || return 1
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "spool: installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
    command -v sudo >/dev/null || return 1
  fi
  "${as_root[@]}" apt-get update -qq >&2 </dev/null || return 1
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
    >&2 </dev/null
}

# As many jobs as there are cores, but with 1.5 GiB of memory for each.
job_count() {
  local jobs kibibytes limit
  jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
  kibibytes=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo 2>/dev/null || true)
  limit=$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null | head -n 1 || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < ${kibibytes:-0})); then kibibytes=$((limit / 1024)); fi
  if [[ -n $kibibytes ]] && ((kibibytes / 1572864 < jobs)); then jobs=$((kibibytes / 1572864)); fi
  echo $((jobs > 0 ? jobs : 1))
}

# build TARGET: brings a target in build/ up to date, silently if it is so already.
build() {
  local log
  if [[ -z ${CONDA_PREFIX:-} || ! -d $CONDA_PREFIX/include/eigen3 ]]; then need "${build_packages[@]}" || true; fi
  if [[ ! -f $root/build/build.ninja ]] && ! log=$(cmake -S "$root" -B "$root/build" -G Ninja 2>&1); then
    printf '%s\n\n' "$log" >&2
    echo "spool: cannot configure the build. On Debian, install as root: ${build_packages[*]}" >&2
    echo "Without apt or root: conda env create --file $root/environment.yml && conda activate spool" >&2
    return 1
  fi
  # Jobs that start together take turns, where the system has locks.
  # shellcheck disable=SC2094
  {
    flock 9 2>/dev/null || true
    if [[ $(ninja -C "$root/build" -n "$1" </dev/null) == *'no work to do'* ]]; then return 0; fi
    echo "spool: building in $root/build" >&2
    ninja -C "$root/build" -j "$(job_count)" "$1" >&2 </dev/null
  } 9<"$root/build"
}
