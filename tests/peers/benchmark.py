#!/usr/bin/env python3
"""Times spool and its peers on the CPU in one precision, in turns, and prints a table of the medians.

Tuned PyTorch is channels-last, with fused Adam, and has tcmalloc preloaded (Debian's libtcmalloc-minimal4).
For inference, the peer is the fastest of PyTorch, OpenVINO and, in float32, ONNX Runtime (runtimes.txt).
Run it on a quiet machine. The exit status is 3 if spool misses a goal. The goals for bf16 are those of a processor
with AVX-512 BF16.
"""

import argparse
import ctypes.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BATCHES = {"resnet50": 32, "vgg16": 16, "resnet56": 128, "seq2seq": 64}
# The batch, and the goal for speed in either precision. That for memory is 0.8.
FAMILIES = {"mobilenet_v2": (32, 2), "resnext50_32x4d": (16, 1.3), "resnet101": (16, 1.3), "vit_b_32": (32, 1.1)}
# At least this speed and at most this memory, as ratios to the peer's.
GOALS = {"fp32": {"resnet50": (1.45, 0.8), "vgg16": (3, 0.9), "resnet56": (2, 0.6), "seq2seq": (1.35, 0.5),
                  "inference": (1.2, math.inf), "multi30k": (1.1, 1)},
         "bf16": {"resnet50": (1.3, 0.7), "vgg16": (2, 0.8), "resnet56": (1.8, 0.5), "seq2seq": (1.2, 0.4),
                  "inference": (1.1, math.inf)}}
# Trained from ONNX files, with their batch norms kept: the batch, and the goal. The first is held against the built-in.
IMPORTED = {"resnet50": (16, 0.95), "efficientnet_b0": (32, 1.2), "densenet121": (16, 1.2)}
STEPS = {"resnet50": 3, "vgg16": 3, "resnet56": 7, "seq2seq": 11}
SPOOL = os.environ.get("SPOOL_PROGRAM", str(ROOT / "run"))
EXPORT = """import sys, torch, torchvision
model = torchvision.models.get_model(sys.argv[1]).eval()
torch.onnx.export(model, (torch.randn(2, 3, 224, 224),), sys.argv[2], optimize=False, verbose=False)"""
MISSED = 3  # the exit status for a missed goal; Python itself gives 1 for a failure, and 2 for a wrong flag
Figures = dict[str, float]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*columns: str) -> None:
    """Begins a Markdown table. A benchmark prints nothing but tables on its standard output."""
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def measure(command: list[str], environment: dict[str, str]) -> Figures:
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    print(output, end="", file=sys.stderr)
    return json.loads(output)


def ours(words: list[str]) -> Figures:
    return measure([SPOOL, *words, "--device", "cpu", "--json"], {})


def theirs(script: str, words: list[str]) -> Figures:
    if script == "spool":
        return ours(words)
    if script == "runtime_inference.py":  # the runtimes have their own allocators, and OpenVINO crashes with this one
        return measure([sys.executable, str(HERE / script), *words], {})
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        sys.exit("the peer needs tcmalloc: apt-get install libtcmalloc-minimal4")
    return measure([sys.executable, str(HERE / script), *words], {"LD_PRELOAD": tcmalloc})


def in_turns(rounds: int, *runs: Callable[[], Figures]) -> list[Figures]:
    """Each run's medians."""
    results = [[run() for run in runs] for _ in range(rounds)]
    return [{key: statistics.median(result[side][key] for result in results)
             for key in ("samples_per_second", "peak_rss_mib")} for side in range(len(runs))]


def flags_for(model: str, batch: int, steps: int, warmup: int = 1) -> list[str]:
    return ["--model", model, "--batch-size", str(batch), "--warmup", str(warmup), "--steps", str(steps)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=[*BATCHES, *FAMILIES], default=list(BATCHES))
    parser.add_argument("--precision", choices=list(GOALS), default="fp32")
    parser.add_argument("--multi30k", type=Path, help="also time one epoch on this folder's train.de and train.en")
    parser.add_argument("--inference", action="store_true", help="also time ResNet-50's inference")
    parser.add_argument("--onnx", nargs="+", choices=list(IMPORTED), default=[], help="also time these, imported")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    goals, precision = GOALS[args.precision], ["--precision", args.precision]
    if args.multi30k and "multi30k" not in goals:
        parser.error("--multi30k is timed in fp32 alone")

    def compare(name: str, goal: tuple[float, float], our_words: list[str], peers: dict[str, list[str]],
                rounds: int = args.rounds) -> bool:
        mine, *others = in_turns(rounds, partial(ours, our_words + precision),
                                 *(partial(theirs, script, words) for script, *words in peers.values()))
        peer, best = max(zip(peers, others), key=lambda pair: pair[1]["samples_per_second"])
        speed, memory = (mine[key] / best[key] for key in ("samples_per_second", "peak_rss_mib"))
        row(name, peer, f"{mine['samples_per_second']:,.1f}", f"{best['samples_per_second']:,.1f}", f"{speed:.2f}",
            f"{mine['peak_rss_mib']:,.0f}", f"{best['peak_rss_mib']:,.0f}", f"{memory:.2f}")
        return speed >= goal[0] and memory <= goal[1]

    table("workload", "peer", "spool, samples/s", "peer, samples/s", "ratio", "spool, peak MiB", "peer, peak MiB",
          "ratio")
    met = []
    for model in args.models:
        batch, speed = FAMILIES.get(model) or (BATCHES[model], 0)
        goal = goals.get(model, (speed, 0.8))
        flags = flags_for(model, batch, STEPS.get(model, 3), warmup=2)
        met.append(compare(f"{model}, batch {batch}", goal, ["bench", *flags],
                           {"PyTorch": ["torch_step.py", *flags, *precision]}))
    for model in args.onnx:
        batch, speed = IMPORTED[model]
        flags = flags_for(model, batch, 3, warmup=2)
        peer = ({"built-in": ["spool", "bench", *flags, *precision]} if model == "resnet50"
                else {"PyTorch": ["torch_step.py", *flags, *precision]})
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", EXPORT, model, f"{folder}/net.onnx"], check=True, stdout=sys.stderr)
            met.append(compare(f"{model} from ONNX, batch {batch}", (speed, math.inf),
                               ["bench", *flags_for(f"{folder}/net.onnx", batch, 3, warmup=2)], peer))
    for batch, steps in ((1, 100), (32, 5)) if args.inference else ():
        flags = flags_for("resnet50", batch, steps, warmup=2)
        runtime = ["runtime_inference.py", *flags, *precision, "--runtime"]
        peers = {"PyTorch": ["torch_step.py", *flags, *precision, "--inference"], "OpenVINO": [*runtime, "openvino"]}
        if args.precision == "fp32":
            peers["ONNX Runtime"] = [*runtime, "onnxruntime"]
        met.append(compare(f"resnet50 inference, batch {batch}", goals["inference"], ["bench", *flags, "--inference"],
                           peers))
    if args.multi30k:
        files = ["--source", str(args.multi30k / "train.de"), "--target", str(args.multi30k / "train.en")]
        train = ["train", "--model", "seq2seq", *files, "--words", "--lowercase", "--val-data", "none", "--no-save"]
        met.append(compare("seq2seq, an epoch of Multi30k", goals["multi30k"], train,
                           {"PyTorch": ["torch_accuracy.py", "multi30k", str(args.multi30k), "--epochs", "1"]},
                           rounds=1))  # an epoch is longer than three rounds of the others
    return 0 if all(met) else MISSED


if __name__ == "__main__":
    sys.exit(main())
