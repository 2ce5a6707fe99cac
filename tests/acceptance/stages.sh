# shellcheck shell=bash disable=SC2154
# The stages of `accept` that test results.

skipped=77 # a stage's exit status
emulated=$([[ ! -e $pack/emulated ]] || echo yes)

packed() { "$pack/with-libraries" "$@"; }
spool() { packed spool "$@"; }
indent() { sed 's/^/    /'; }
skip() { echo "$1" && exit "$skipped"; }
fail() { echo "$1" && exit 1; }

# values KEY: that key's values in the JSON lines of standard input.
values() { grep -o "\"$1\": *[^,}]*" | sed 's/^[^:]*: *//'; }

# reported PATTERN COMMAND...: all of its output goes to the log, and the lines that match to the report too.
reported() {
  local status=0
  "${@:2}" >"$scratch/output" 2>&1 || status=$?
  cat "$scratch/output" >&2
  { grep -E "$1" "$scratch/output" || true; } | sed -n 1,40p | indent
  return "$status"
}

# A training run that is small enough for the emulator where need be.
if [[ -n $emulated ]]; then
  small=(--model resnet20 --image-size 8 --batch-size 2)
else
  small=(--model resnet56 --batch-size 128)
fi

stage_check() {
  echo $'Each kernel and model against the CPU, and against its own second run.\n'
  reported 'FAILED|skipped|passed|spool:' spool check --device cuda ${emulated:+--model resnet20}
}

stage_tests() {
  echo $'The op table, training, captured steps and the memory budget.\n'
  reported 'ERROR|TEST CASE|doctest\] (test cases|assertions)' packed gpu_tests ${emulated:+--source-file=*graph.cpp}
}

stage_sanitizer() {
  local tool sanitizer
  sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
    skip "compute-sanitizer is not installed."
  echo $'Our kernels in the op table and in training, with each tensor in an allocation of its own.\n'
  for tool in memcheck racecheck; do
    SPOOL_CUDA_CACHE=0 reported 'SUMMARY|=== (Invalid|Error|Race|Warning)|doctest\] test cases' packed "$sanitizer" --tool "$tool" \
      --error-exitcode 1 --report-api-errors no --kernel-name kns=spool gpu_tests --test-case='*with the CPU in bf16,a small ResNet*'
  done
}

# The run under a budget must keep to it by the driver's count, and end with the same weights.
stage_budget() {
  local run=(train --data synthetic --device cuda --precision bf16 --steps 4 --report-every 1 --model resnet50 --batch-size 256)
  local budget=6144 free bound
  if [[ -n $emulated ]]; then run=("${run[@]:0:11}" "${small[@]}") budget=1400; fi
  spool "${run[@]}" --out "$scratch/free" >&2
  spool "${run[@]}" --out "$scratch/bound" --memory-budget "${budget}MiB" >&2
  free=$(values gpu0_mib <"$scratch/free/metrics.jsonl" | sort -n | tail -n 1) || fail "NVML does not tell the GPU's memory."
  bound=$(values gpu0_mib <"$scratch/bound/metrics.jsonl" | sort -n | tail -n 1)
  echo "\`spool ${run[*]}\`: the driver reports $free MiB in use, and $bound MiB under a budget of $budget MiB."
  ((bound <= budget)) || fail "That is over the budget. Is another process using this GPU?"
  cmp "$scratch"/{free,bound}/model.safetensors >&2 || fail "The weights differ."
  echo "The weights are the same."
}

stage_resume() {
  local precision key run steps=60 job
  [[ -z $emulated ]] || steps=8
  for precision in fp16 fp32; do
    run=(spool train --data synthetic --device cuda "${small[@]}" --precision "$precision" --dropout 0.1 --schedule cosine
      --steps "$steps" --resume)
    packed "${run[@]}" --out "$scratch/whole-$precision" --no-cuda-graph >&2
    "$pack/with-libraries" "${run[@]}" --out "$scratch/killed-$precision" --cuda-graph --checkpoint-every $((steps / 8)) >&2 &
    job=$!
    until [[ -e $scratch/killed-$precision/model.safetensors ]] || ! kill -0 "$job"; do sleep 0.01; done
    kill -KILL "$job"
    wait "$job" || true
    reported 'resuming after' packed "${run[@]}" --out "$scratch/killed-$precision" --cuda-graph >/dev/null
    grep -q 'resuming after' "$scratch/output" || fail "The run in $precision did not resume."
    ! grep 'the step stays plain' "$scratch/output" || fail "In $precision, the steps were not captured."
    cmp "$scratch"/{whole,killed}-"$precision"/model.safetensors >&2 || fail "In $precision, the weights differ."
    echo "- In $precision, a run with captured steps was killed, and went on $(grep -o 'after .*' "$scratch/output" | sed -n 1p)."
    echo "  Its final weights equal those of a plain, uninterrupted run."
  done
  for key in percent watts mib; do
    echo "- NVML's gpu0_$key: $(values "gpu0_$key" <"$scratch/whole-fp32/metrics.jsonl" | sort -n | tail -n 1 || true)"
    grep -q "gpu0_$key" "$scratch/whole-fp32/metrics.jsonl" || fail "  NVML does not tell that."
  done
}

# NCCL refuses two workers on one GPU, unless it takes them for two machines.
two_workers() {
  if (($(spool info --json | grep -o '"cuda:[0-9]*"' | wc -l) > 1)); then
    spool "$@" --workers 2
  else
    # shellcheck disable=SC2016
    NCCL_SOCKET_IFNAME=lo packed mpirun --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated \
      --mca btl_vader_single_copy_mechanism none -np 2 sh -c 'NCCL_HOSTID=worker$OMPI_COMM_WORLD_RANK exec spool "$@"' sh "$@"
  fi
}

stage_nccl() {
  [[ -x $pack/bin/mpirun ]] || skip "This spool was built without Open MPI."
  export SPOOL_EMULATOR_FOLDER=$scratch
  echo $'Two workers. On a machine with one GPU they share it, and NCCL goes through sockets.\n'
  reported "NCCL's|FAILED|passed|spool:" two_workers check --device cuda --model resnet20 --precision fp32 --worker-timeout 60s
  two_workers train --device cuda "${small[@]}" --precision fp16 --steps 5 --worker-timeout 60s --json | tee "$scratch/result" >&2
  [[ $(values workers_agree <"$scratch/result") == true ]] || fail "After five steps, their parameters differ."
  printf '\nAfter five steps, their parameters are the same.\n'
}
