# shellcheck shell=bash disable=SC2154
# The stages of `accept` that time training steps beside PyTorch, in turns. Each result is a line of JSON in a file
# named after its row and column of the table.

python=${PYTHON:-python3}
declare -A gpu_batch=([resnet50]=256 [vgg16]=128 [resnet56]=128 [seq2seq]=64)
declare -A cpu_batch=([resnet50]=32 [vgg16]=16 [resnet56]=128 [seq2seq]=64)

has_peer() { "$python" -c 'import importlib.util as u; assert u.find_spec("torch") and u.find_spec("torchvision")' 2>/dev/null; }

# workload MODEL BATCH: spool's flags. For the emulator, each model has a small stand-in.
workload() {
  if [[ -z $emulated ]]; then
    echo --model "$1" --batch-size "$2"
  elif [[ $1 == seq2seq ]]; then
    echo --model seq2seq --batch-size 2 --hidden 8 --embedding 8 --num-words 20
  else
    echo "${small[@]}"
  fi
}

# keep NAME COMMAND...: adds the command's line of JSON to that result.
keep() { "${@:2}" | tee -a "$scratch/$1.json" >&2; }

# median NAME KEY, or nothing.
median() {
  [[ -s $scratch/$1.json ]] || return 0
  values "$2" <"$scratch/$1.json" | sort -g | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}
speed() { median "$1" samples_per_second | awk '{ printf $1 < 1000 ? "%.1f" : "%.0f", $1 }'; }
ratio() { echo "$(median "$1" samples_per_second) $(median "$2" samples_per_second)" | awk 'NF == 2 { printf "%.2f", $1 / $2 }'; }
row() { printf '| %s ' "$@" && echo '|'; }
heading() { row "$@" && printf '|---%.0s' "$@" && echo '|'; }

# A peer stays alive for a whole stage, since it takes long to start and to compile.
declare -A requests replies
start_peer() {
  local fd
  mkfifo "$scratch/$1".{in,out}
  "$python" "$pack/peer/torch_step.py" --serve --model "$@" <"$scratch/$1.in" >"$scratch/$1.out" &
  exec {fd}>"$scratch/$1.in" && requests[$1]=$fd
  exec {fd}<"$scratch/$1.out" && replies[$1]=$fd
}
tell_peer() { echo "${*:2}" >&"${requests[$1]}"; }
hear_peer() { local line && read -r -u "${replies[$1]}" line && echo "$line"; }
ask_peer() { tell_peer "$@" && hear_peer "$1"; }

time_gpu() {
  local precision=$1 model round peer='' warmup=5 steps=$2 flags
  if [[ -n $emulated ]]; then warmup=3 steps=1; elif has_peer; then peer=yes; fi
  if [[ $(spool bench --device cuda --precision "$precision" --model none 2>&1) == *'compute capability'* ]]; then
    skip "This GPU has no $precision."
  fi
  if [[ -n $peer ]]; then
    for model in "${models[@]}"; do start_peer "$model" --batch-size "${gpu_batch[$model]}" --device cuda --precision "$precision"; done
    # Each times cuDNN's algorithms with the GPU to itself. Compiling is the processors' work, so all do it at once.
    for model in "${models[@]}"; do ask_peer "$model" channels-last 0 1 >&2; done
    for model in "${models[@]}"; do tell_peer "$model" compile 0 1; done
    for model in "${models[@]}"; do hear_peer "$model" >&2; done
  fi
  for model in "${models[@]}"; do
    read -r -a flags < <(workload "$model" "${gpu_batch[$model]}")
    flags+=(--device cuda --precision "$precision" --warmup "$warmup")
    for ((round = 0; round < ${rounds:-3}; ++round)); do
      keep "$model-spool" spool bench "${flags[@]}" --steps "$steps" --json
      keep "$model-tuned" spool bench "${flags[@]}" --steps "$steps" --json --autotune
      [[ -z $peer ]] || keep "$model-eager" ask_peer "$model" channels-last "$warmup" "$steps"
      [[ -z $peer ]] || keep "$model-compiled" ask_peer "$model" compile "$warmup" "$steps"
    done
    spool bench "${flags[@]}" --steps 1 --profile >"$scratch/$model.profile"
  done

  echo "Samples per second: the median of ${rounds:-3} rounds in turns, each the median of $steps steps."
  if [[ -n $peer ]]; then
    echo "The peer is $(values peer <"$scratch/$model-eager.json" | sed -n '1s/"\(.*\) .*/\1/p'), channels-last, with fused Adam and cuDNN's algorithms timed."
  else
    echo "PyTorch was not timed: $python lacks torch or torchvision, or the GPU is an emulator."
  fi
  echo
  heading workload spool --autotune "PyTorch eager" compiled "spool to eager" "to compiled" "spool, peak MiB" eager compiled
  for model in "${models[@]}"; do
    row "$model, batch ${gpu_batch[$model]}" "$(speed "$model-spool")" "$(speed "$model-tuned")" "$(speed "$model-eager")" \
      "$(speed "$model-compiled")" "$(ratio "$model"-{spool,eager})" "$(ratio "$model"-{spool,compiled})" \
      "$(median "$model-spool" peak_tensor_mib)" "$(median "$model-eager" peak_tensor_mib)" "$(median "$model-compiled" peak_tensor_mib)"
  done
  printf '\nThe profiles wait for each op, so they take longer than a step does.\n'
  for model in "${models[@]}"; do echo && sed -n 1,14p "$scratch/$model.profile" | indent; done
}

stage_bf16() { time_gpu bf16 30; }
stage_tf32() { time_gpu tf32 15; }
stage_fp32() { time_gpu fp32 7; }

# One processor of each core that this process may use.
own_cores() {
  local processor
  lscpu --parse=CPU,CORE,SOCKET | awk -F, '!/^#/ && !seen[$2 FS $3]++ { print $1 }' | while read -r processor; do
    if taskset -c "$processor" true 2>/dev/null; then echo "$processor"; fi
  done
}

stage_cpu() {
  local cores count model round flags on peer='' preload=''
  mapfile -t cores < <(own_cores)
  if [[ -z $emulated ]] && has_peer; then peer=yes; fi
  [[ ! -f $pack/peer/tcmalloc.so ]] || preload=$pack/peer/tcmalloc.so
  echo "Samples per second in float32: the median of ${rounds:-1} rounds in turns, each of two steps after a first."
  [[ -z $peer ]] || echo "PyTorch is channels-last, with fused Adam${preload:+ and tcmalloc}."
  echo
  heading workload cores spool PyTorch ratio
  for count in 16 8 4 2 1; do # the slowest last, in case the time runs out
    ((count <= ${#cores[@]})) || continue
    on=(taskset -c "$(IFS=, && echo "${cores[*]:0:count}")")
    for model in "${models[@]}"; do
      read -r -a flags < <(workload "$model" "${cpu_batch[$model]}")
      flags+=(--warmup 1 --steps 2)
      for ((round = 0; round < ${rounds:-1}; ++round)); do
        keep "$model-$count-spool" packed "${on[@]}" spool bench "${flags[@]}" --device cpu --json
        [[ -z $peer ]] || keep "$model-$count-peer" env OMP_NUM_THREADS="$count" LD_PRELOAD="$preload" "${on[@]}" \
          "$python" "$pack/peer/torch_step.py" "${flags[@]}"
      done
      row "$model, batch ${cpu_batch[$model]}" "$count" "$(speed "$model-$count-spool")" "$(speed "$model-$count-peer")" \
        "$(ratio "$model-$count"-{spool,peer})"
    done
  done
}
