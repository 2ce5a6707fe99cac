#!/usr/bin/env python3
"""Times training steps in spool and in tuned PyTorch, in turns, and prints a table of the medians.

Tuned PyTorch is channels-last, with fused Adam and with tcmalloc preloaded (Debian's libtcmalloc-minimal4).
Run it on a quiet machine. The exit status is 1 if spool is slower or larger on any workload.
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
WORKLOADS = {"resnet50": 32, "vgg16": 16, "resnet56": 128}
FIGURES = ("samples_per_second", "peak_rss_mib")


def measure(command: list[str], environment: dict[str, str]) -> dict[str, float]:
    output = subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output, end="", file=sys.stderr)
    result = json.loads(output)
    return {name: result[name] for name in FIGURES}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        parser.error("the peer needs tcmalloc: apt-get install libtcmalloc-minimal4")

    print("| workload | spool, samples/s | PyTorch | ratio | spool, peak MiB | PyTorch | ratio |\n" + "|---" * 7 + "|")
    ahead = True
    for model in args.models:
        flags = ["--model", model, "--batch-size", str(WORKLOADS[model]), "--warmup", "2", "--steps", "5"]
        rounds = [(measure([str(HERE.parents[1] / "run"), "bench", "--json", *flags], {}),
                   measure([sys.executable, str(HERE / "torch_step.py"), *flags], {"LD_PRELOAD": tcmalloc}))
                  for _ in range(args.rounds)]
        speed, their_speed, memory, their_memory = (
            statistics.median(pair[side][name] for pair in rounds) for name in FIGURES for side in (0, 1))
        print(f"| {model}, batch {WORKLOADS[model]} | {speed:.1f} | {their_speed:.1f} | {speed / their_speed:.2f} "
              f"| {memory:,.0f} | {their_memory:,.0f} | {memory / their_memory:.2f} |", flush=True)
        ahead = ahead and speed >= their_speed and memory <= their_memory
    return 0 if ahead else 1


if __name__ == "__main__":
    sys.exit(main())
