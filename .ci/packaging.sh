# shellcheck shell=bash disable=SC2154
# Stages of .ci/full: spool as its users get it, outside the checkout.
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

# block LANGUAGE N: the Nth such block of docs/library.md.
block() { awk -v fence="\`\`\`$1" -v wanted="$2" '/^```/ { inside = $0 == fence && ++seen == wanted; next } inside' docs/library.md; }

# user_project NAME CMAKE_LINES CMAKE_FLAG...: builds and runs the first program of docs/library.md, and the example of a
# whole program. The project enables only C++, and has CMake's default generator.
user_project() {
  local folder=$scratch/$1
  need dataset-fashion-mnist make
  mkdir -p "$folder"
  block cpp 1 >"$folder/main.cpp"
  cp apps/examples/own_program.cpp "$folder"
  printf '%s\n' 'cmake_minimum_required(VERSION 3.22)' 'project(mine CXX)' "$2" "$(block cmake 3)" >"$folder/CMakeLists.txt"
  cmake -S "$folder" -B "$folder/build" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:3}"
  cmake --build "$folder/build" -j "$(job_count)"
  (
    cd "$folder" || exit 1
    build/my_program fashion-mnist
    test -s net.safetensors
    build/own_program train --model small_cnn --data fashion-mnist --steps 20 --out run
    build/own_program eval --weights run/model.safetensors --data fashion-mnist
  )
}

# `cmake --install` of the static libraries. The example that ships a model needs none of the large dependencies.
installed() {
  build all
  cmake --install build --prefix "$scratch/prefix" >/dev/null
  user_project static "$(block cmake 1)" -DCMAKE_PREFIX_PATH="$scratch/prefix"
  cmake -S "$scratch/prefix/share/doc/spool/apps/examples" -B "$scratch/examples" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix"
  ninja -C "$scratch/examples" classify_pixels mirror_plugin language_model
  if { ninja -C "$scratch/examples" -t commands classify_pixels && ldd "$scratch/examples/classify_pixels"; } | grep -E 'lib(mpi|curl|cud)'; then return 1; fi
  "$scratch/prefix/bin/spool" train --model resnet20 --data synthetic --steps 2 --out "$scratch/run"
  "$scratch/examples/classify_pixels" "$scratch/run/model.safetensors"
  "$scratch/examples/language_model" train --data README.md --steps 2 --out "$scratch/language"
  "$scratch/examples/language_model" eval --data README.md --weights "$scratch/language"
}

# A minimal Debian 12 in $scratch/debian, which gets its packages where this machine does.
debian_root() {
  [[ ! -d $scratch/debian ]] || return 0
  need debootstrap
  # shellcheck disable=SC2016
  debootstrap --variant=minbase bookworm "$scratch/debian" "$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)" >/dev/null
  cp --dereference /etc/hosts /etc/resolv.conf "$scratch/debian/etc/"
  apt-config dump | { grep -i '^Acquire::http.*proxy' || true; } >"$scratch/debian/etc/apt/apt.conf.d/proxy"
}

# inside ROOT SCRIPT: runs a script there, with none of this shell's settings. The mounts end with it.
inside() {
  # shellcheck disable=SC2016
  unshare --mount sh -ec 'for part in proc sys dev; do mount --rbind /$part "$0/$part"; done
    exec env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot "$0" sh -ec "$1"' "$1" "$2"
}

# The .deb on a minimal Debian: the program trains with two workers, and a project finds the shared library.
package() {
  need dpkg-dev file
  cmake --preset package -DSPOOL_CUDA=OFF -DSPOOL_WARNINGS_AS_ERRORS=ON
  ninja -C build-package -j "$(job_count)"
  (cd build-package && cpack)
  debian_root
  cp -a "$scratch/debian" "$scratch/with_package"
  cp build-package/spool_*.deb "$scratch/with_package/tmp/"
  inside "$scratch/with_package" 'cd /tmp
    { apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ./spool_*.deb; } >/dev/null
    spool train --model resnet20 --data synthetic --steps 10 --workers 2 --out run
    spool eval --data synthetic --weights run/model.safetensors'
  user_project shared "$(block cmake 1)" -DCMAKE_PREFIX_PATH="$scratch/with_package/usr"
}

# The wheel, built from the last commit's git URL. On a minimal Debian with only pip, it trains, resumes and translates.
wheel() {
  (cd "$scratch" && "$root/cmake/wheel.sh" "git+file://$root")
  du -h "$scratch"/dist/*.whl
  (($(stat -c %s "$scratch"/dist/*.whl) < 25 << 20))
  debian_root
  cp -a "$scratch/debian" "$scratch/with_pip"
  cp "$scratch"/dist/*.whl "$scratch/with_pip/tmp/"
  # shellcheck disable=SC2016
  inside "$scratch/with_pip" 'cd /tmp
    { apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip; } >/dev/null
    bash -c "time pip install --no-index --user --break-system-packages spool-*.whl"
    PATH=$PATH:$HOME/.local/bin
    spool info
    for n in $(seq 200); do printf "Ich habe %d Hunde.\tI have %d dogs.\n" "$n" "$n"; done >pairs.tsv
    train="spool train pairs.tsv --schedule constant --warmup-epochs 0"
    $train --steps 6 --out whole
    $train --steps 3 --out parts
    $train --steps 6 --out parts --resume
    cmp whole/model.safetensors parts/model.safetensors
    test "$(echo "Ich habe 3 Hunde." | spool translate --weights parts | wc -l)" = 1'
}

# The acceptance pack on a minimal Debian, with the emulator for a GPU. Only compute-sanitizer's stage may be skipped.
acceptance() {
  need_cuda
  debian_root
  tests/acceptance/pack "$scratch/real.tar.gz"
  (($(stat -c %s "$scratch/real.tar.gz") < 60 << 20))
  tests/acceptance/pack --emulator "$scratch/debian/tmp/pack.tar.gz"
  inside "$scratch/debian" 'cd /tmp && tar -xzf pack.tar.gz && spool-acceptance/accept --rounds 1 || { cat acceptance/report.md; false; }'
  (($(grep -c '| passed |' "$scratch/debian/tmp/acceptance/report.md") == 9))
}

# embedded NAME CMAKE_LINES CMAKE_FLAG...: spool within a user's build makes no tests or program, and leaks no flags.
embedded() {
  user_project "$@"
  if find "$scratch/$1/build" -type f -name spool -o -name '*_tests*' | grep .; then return 1; fi
  grep '"command".*my_program.dir' "$scratch/$1/build/compile_commands.json" | grep -Ev ' -(W|O|f|D|m|isystem)'
}

# FetchContent of the last commit, with no options.
fetched() {
  embedded fetched "$(block cmake 2)" -Dspool_repository="file://$root" -Dspool_version="$(git rev-parse HEAD)"
}

# add_subdirectory, without any optional library.
added() {
  embedded added "add_subdirectory(\"$root\" spool)"$'\n'"$(block cmake 1 | grep -v find_package)" \
    -DSPOOL_{CUDA,CURL,MPI}=OFF
}

# The README's first two commands, on a minimal Debian.
bare_debian() {
  debian_root
  mkdir "$scratch/debian/spool"
  git archive HEAD | tar -x -C "$scratch/debian/spool"
  inside "$scratch/debian" "cd /spool; $(awk '/^```/ { if (seen++) exit; next } seen' README.md)" | tail -n 25
}
