#!/usr/bin/env python3
"""Looks for slow cliffs: odd batches, sizes and channels beside tuned PyTorch, and how spool scales by itself.

Build the target odd_shapes first. Each figure is the median of some rounds in turns. The exit status is 3 if one
misses its goal.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmark import MISSED, ROOT, Figures, flags_for, in_turns, measure, ours, row, table, theirs

ODD_SHAPES = str(ROOT / "build/tests/odd_shapes")
# Model, batch, image size or channels, and timed steps.
SHAPES = [("resnet50", 1, 224, 9), ("resnet50", 7, 224, 3), ("resnet56", 256, 32, 3), ("resnet50", 16, 97, 3),
          ("resnet50", 4, 320, 3), ("vgg16", 1, 224, 3), ("seq2seq", 1, 0, 21), ("seq2seq", 7, 0, 11),
          ("seq2seq", 256, 0, 3), ("channels", 32, 3, 31), ("channels", 32, 24, 15), ("channels", 32, 100, 5),
          ("tiny_ops", 1, 1, 9)]


def bench(model: str, batch: int, steps: int, *more: str) -> Callable[[], Figures]:
    return partial(ours, ["bench", *flags_for(model, batch, steps), *more])


def cliffs(rounds: int) -> list[bool]:
    table("workload", "spool, samples/s", "PyTorch, samples/s", "ratio")
    met = []
    for model, batch, size, steps in SHAPES:
        own = model in ("channels", "tiny_ops")
        sized = ["--channels" if own else "--image-size", str(size)] if size else []
        program = [ODD_SHAPES, model, *map(str, (size, batch, 1, steps))]
        mine, peer = (figures["samples_per_second"] for figures in in_turns(
            rounds, partial(measure, program, {}) if own else bench(model, batch, steps, *sized),
            partial(theirs, "torch_step.py", flags_for(model, batch, steps) + sized)))
        names = {"channels": f"convolutions of {size} channels, batch {batch}", "tiny_ops": "10,000 tiny ops"}
        name = names.get(model, f"{model}, batch {batch}" + (f", image size {size}" if size else ""))
        row(name, f"{mine:,.1f}", f"{peer:,.1f}", f"{mine / peer:.2f}")
        met.append(mine >= peer)
    return met


def one_row(rounds: int) -> list[bool]:
    """A product of one row should take little longer than reading its matrix."""
    kinds = ("read", "dense", "matmul")
    read, *products = (figures["samples_per_second"] for figures in in_turns(
        rounds, *(partial(measure, [ODD_SHAPES, kind, "768", "1", "3", "51"], {}) for kind in kinds)))
    table("1 x 768 x 50,257", "ms", "ms to read the matrix", "ratio")
    for kind, rate in zip(kinds[1:], products):
        row(f"`{kind}`", f"{1e3 / rate:.1f}", f"{1e3 / read:.1f}", f"{read / rate:.2f}")
    return [read <= 1.5 * rate for rate in products]


def scaling(rounds: int) -> list[bool]:
    table("workload", "speed on two threads, to one", "time at ten times the batch", "memory at ten times the batch")
    met = []
    for model, batch, steps in (("resnet50", 8, 3), ("resnet56", 128, 5)):
        one, two, tenfold = in_turns(rounds, bench(model, batch, steps, "--threads", "1"),
                                     bench(model, batch, steps, "--threads", "2"),
                                     bench(model, 10 * batch, 1, "--threads", "2"))
        gain, time = (two["samples_per_second"] / other["samples_per_second"] for other in (one, tenfold))
        memory = tenfold["peak_rss_mib"] / two["peak_rss_mib"]
        row(f"{model}, batch {batch}", f"{gain:.2f}", f"{10 * time:.1f}", f"{memory:.1f}")
        met += [gain >= 1.85, time <= 1.15, memory <= 10]
    return met


def tasks() -> list[bool]:
    """Each op that takes a twentieth of a step should have work for 32 cores, in every call."""
    table("workload", "op", "fewest tasks", "median")
    met = []
    for model, batch in (("resnet50", 8), ("resnet56", 128), ("seq2seq", 64)):
        run: dict = bench(model, batch, 1, "--threads", "32", "--profile")()
        for op in run["profile"]:
            if op["seconds"] >= run["step_seconds"] / 20:
                row(f"{model}, batch {batch}", f"`{op['op']}`", op["fewest_tasks"], f"{op['median_tasks']:,}")
                met.append(op["fewest_tasks"] >= 32)
    return met


def from_files(rounds: int, photos: Path) -> list[bool]:
    noise, real = (figures["samples_per_second"] for figures in in_turns(
        rounds, bench("resnet50", 32, 3), bench("resnet50", 32, 3, "--data", str(photos), "--augment", "standard")))
    table("workload", "from JPEG files, samples/s", "synthetic, samples/s", "ratio")
    row("resnet50, batch 32", f"{real:.1f}", f"{noise:.1f}", f"{real / noise:.2f}")
    return [real >= 0.9 * noise]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = ["cliffs", "one-row", "scaling", "tasks"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--photos", type=Path, help="class folders of JPEG files, to compare with synthetic data")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    met = cliffs(args.rounds) if "cliffs" in args.parts else []
    met += one_row(args.rounds) if "one-row" in args.parts else []
    met += scaling(args.rounds) if "scaling" in args.parts else []
    met += tasks() if "tasks" in args.parts else []
    met += from_files(args.rounds, args.photos) if args.photos else []
    return 0 if all(met) else MISSED


if __name__ == "__main__":
    sys.exit(main())
