#!/usr/bin/env python3
"""Times training steps on the CPU in spool and in tuned PyTorch, in turns, and prints a table of the medians.

Tuned PyTorch is channels-last, with fused Adam, and has tcmalloc preloaded (Debian's libtcmalloc-minimal4).
Run it on a quiet machine. The exit status is 1 if spool is slower or larger on any workload, or less than 1.1 times
as fast on Multi30k, or 1.3 times in inference, for which PyTorch has its batch norms folded.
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
BATCHES = {"resnet50": 32, "vgg16": 16, "resnet56": 128, "seq2seq": 64}
SPOOL = os.environ.get("SPOOL_PROGRAM", str(HERE.parents[1] / "run"))


def measure(command: list[str], environment: dict[str, str]) -> dict[str, float]:
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    print(output, end="", file=sys.stderr)
    return json.loads(output)


def ours(words: list[str]) -> dict[str, float]:
    return measure([SPOOL, *words, "--device", "cpu", "--json"], {})


def theirs(script: str, words: list[str]) -> dict[str, float]:
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        sys.exit("the peer needs tcmalloc: apt-get install libtcmalloc-minimal4")
    return measure([sys.executable, str(HERE / script), *words], {"LD_PRELOAD": tcmalloc})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=list(BATCHES), default=list(BATCHES))
    parser.add_argument("--multi30k", type=Path, help="also time an epoch on this folder's train.de and train.en")
    parser.add_argument("--inference", action="store_true", help="also time ResNet-50's inference")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    def compare(name: str, our_words: list[str], script: str, their_words: list[str], goal: float) -> bool:
        rounds = [(ours(our_words), theirs(script, their_words)) for _ in range(args.rounds)]
        speed, their_speed, memory, their_memory = (
            statistics.median(pair[side][key] for pair in rounds)
            for key in ("samples_per_second", "peak_rss_mib")
            for side in (0, 1))
        print(f"| {name} | {speed:,.1f} | {their_speed:,.1f} | {speed / their_speed:.2f} "
              f"| {memory:,.0f} | {their_memory:,.0f} | {memory / their_memory:.2f} |", flush=True)
        return speed >= goal * their_speed and memory <= their_memory

    print("| workload | spool, samples/s | PyTorch | ratio | spool, peak MiB | PyTorch | ratio |\n" + "|---" * 7 + "|")
    met = []
    for model in args.models:
        flags = ["--model", model, "--batch-size", str(BATCHES[model]), "--warmup", "2", "--steps", "5"]
        met.append(compare(f"{model}, batch {BATCHES[model]}", ["bench", *flags], "torch_step.py", flags, 1))
    for batch, steps in ((1, "100"), (32, "7")) if args.inference else ():
        flags = ["--model", "resnet50", "--batch-size", str(batch), "--warmup", "3", "--steps", steps, "--inference"]
        met.append(compare(f"resnet50 inference, batch {batch}", ["bench", *flags], "torch_step.py", flags, 1.3))
    if args.multi30k:
        files = ["--source", str(args.multi30k / "train.de"), "--target", str(args.multi30k / "train.en")]
        met.append(compare("seq2seq, an epoch of Multi30k", ["train", "--model", "seq2seq", *files],
                           "torch_accuracy.py", ["multi30k", str(args.multi30k), "--epochs", "1"], 1.1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
