#!/usr/bin/env python3
"""Times training steps in spool and in tuned PyTorch, in turns, and prints a table of the medians.

Tuned PyTorch is channels-last, with fused Adam and with tcmalloc preloaded (Debian's libtcmalloc-minimal4).
Run it on a quiet machine. The exit status is 1 if spool is slower or larger on any workload, or less than 1.1 times
as fast on Multi30k.
"""

import argparse
import ctypes.util
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = {"resnet50": 32, "vgg16": 16, "resnet56": 128, "seq2seq": 64}


def measure(command: list[str], environment: dict[str, str]) -> dict[str, float]:
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    print(output, end="", file=sys.stderr)
    return json.loads(output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--multi30k", type=Path, help="also time an epoch on this folder's train.de and train.en")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        parser.error("the peer needs tcmalloc: apt-get install libtcmalloc-minimal4")

    def compare(name: str, ours: list[str], script: str, theirs: list[str], goal: float) -> bool:
        rounds = [(measure([str(HERE.parents[1] / "run"), *ours, "--json"], {}),
                   measure([sys.executable, str(HERE / script), *theirs], {"LD_PRELOAD": tcmalloc}))
                  for _ in range(args.rounds)]
        speed, their_speed, memory, their_memory = (
            statistics.median(pair[side][key] for pair in rounds)
            for key in ("samples_per_second", "peak_rss_mib") for side in (0, 1))
        print(f"| {name} | {speed:.1f} | {their_speed:.1f} | {speed / their_speed:.2f} "
              f"| {memory:,.0f} | {their_memory:,.0f} | {memory / their_memory:.2f} |", flush=True)
        return speed >= goal * their_speed and memory <= their_memory

    print("| workload | spool, samples/s | PyTorch | ratio | spool, peak MiB | PyTorch | ratio |\n" + "|---" * 7 + "|")
    met = []
    for model in args.models:
        flags = ["--model", model, "--batch-size", str(WORKLOADS[model]), "--warmup", "2", "--steps", "5"]
        met.append(compare(f"{model}, batch {WORKLOADS[model]}", ["bench", *flags], "torch_step.py", flags, 1))
    if args.multi30k:
        files = ["--source", str(args.multi30k / "train.de"), "--target", str(args.multi30k / "train.en")]
        met.append(compare("seq2seq, an epoch of Multi30k", ["train", "--model", "seq2seq", *files],
                           "torch_accuracy.py", ["multi30k", str(args.multi30k), "--epochs", "1"], 1.1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
