# shellcheck shell=bash disable=SC2154
# Stages of .ci/full: other processors, compilers and sources of libraries.

# The one binary, on a processor that has only x86-64's first instructions.
without_avx() {
  need qemu-user
  build spool_program
  qemu-x86_64 -cpu qemu64 build/spool bench --model resnet20 --batch-size 2 --device cpu --json | grep '"instruction_set":"baseline"'
  qemu-x86_64 -cpu qemu64 build/spool train --model seq2seq --hidden 32 --batch-size 2 --steps 2 --val-data none --device cpu
}

# The kernels' tests, cross-compiled. The libraries that they link are unpacked, not installed.
aarch64() {
  need qemu-user g++-aarch64-linux-gnu
  local libraries=$root/build-aarch64/libraries
  if [[ ! -d $libraries/usr ]]; then
    mkdir -p "$libraries/lists/partial"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Dir::State::Lists="$libraries/lists"
      -o Dir::State::status=/dev/null -o Dir::Cache="$libraries" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    (cd "$libraries" && "${apt[@]}" download zlib1g{,-dev} libfmt{9,-dev} libutf8proc{2,-dev} libjpeg62-turbo{,-dev} \
      libwebp{7,-dev} libzip{4,-dev} libsentencepiece{0,-dev})
    for file in "$libraries"/*.deb; do dpkg-deb --extract "$file" "$libraries"; done
  fi
  cmake -S . -B build-aarch64 -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CROSSCOMPILING_EMULATOR='qemu-aarch64;-L;/usr/aarch64-linux-gnu' \
    -DCMAKE_PREFIX_PATH="$libraries/usr" -DZLIB_LIBRARY="$libraries/usr/lib/aarch64-linux-gnu/libz.a" \
    -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined -DSPOOL_WARNINGS_AS_ERRORS=ON -DSPOOL_{BUILD_APPS,CUDA,CURL,MPI}=OFF
  ninja -C build-aarch64 -j "$(job_count)" autograd_tests
  run_tests build-aarch64 -R '^ops_baseline$'
}

# Clang, as a shared library.
clang() {
  need clang
  cmake -S . -B build-clang -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DBUILD_SHARED_LIBS=ON -DSPOOL_WARNINGS_AS_ERRORS=ON \
    -DSPOOL_{BUILD_APPS,CUDA}=OFF
  ninja -C build-clang -j "$(job_count)" {core,autograd,nn,optim,data,inference}_tests
  run_tests build-clang -R '^(core|autograd|nn|optim|data|inference)/|^ops_baseline'
}

# ./run as a user without root, with environment.yml's compiler and libraries, which are far newer than Debian's.
conda() {
  micromamba create --quiet --yes --prefix "$scratch/conda" --file environment.yml
  mkdir "$scratch/home"
  git archive HEAD | tar -x -C "$scratch/home"
  chmod a+rx "$scratch"
  chown -R nobody "$scratch/home"
  (cd "$scratch/home" && setpriv --reuid=nobody --regid=nogroup --clear-groups env -i HOME="$scratch/home" PATH=/usr/bin:/bin \
    "$(command -v micromamba)" run --prefix "$scratch/conda" ./run train --model resnet20 --data synthetic --steps 5 --workers 2 --out out | tail -n 3)
  grep -q "^STB_INCLUDE_DIR:PATH=$scratch/conda" "$scratch/home/build/CMakeCache.txt"
  if ldd "$scratch/home/build/spool" | grep -E 'lib(stdc|fmt|yaml|mpi|curl|jpeg|utf8|sentence|webp|zip)' | grep -v "$scratch/conda"; then return 1; fi
  conda_tests "$scratch/home/build"
}

# conda_tests BUILD: workers, S3 and the peers with the newest libraries, and S3 again with a libcurl from between.
conda_tests() (
  set +u # micromamba's scripts read variables that are not set
  eval "$(micromamba shell hook --shell bash)"
  micromamba activate "$scratch/conda"
  export SPOOL_BUILD=$1
  cmake --install "$1" --prefix "$scratch/installed" >/dev/null # of what ./run has built
  "$scratch/installed/bin/spool" --version
  ninja -C "$1" -j "$(job_count)" apps_tests peer_probe mirror_plugin own_program unet
  "$1/tests/apps_tests" --source-file='*workers.cpp,*folders.cpp,*config.cpp'
  curl-config --version
  peer_tests tests/peers
  micromamba create --quiet --yes --prefix "$scratch/curl" -c conda-forge 'libcurl=8.18'
  export LD_PRELOAD=$scratch/curl/lib/libcurl.so.4
  (($(ldd "$1/spool" | grep -c 'libcurl.* => ') == 0)) # so no other one is loaded
  peer_tests tests/peers/test_servers.py
)
