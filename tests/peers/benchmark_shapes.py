#!/usr/bin/env python3
"""Looks for slow cliffs: odd batches, sizes and channels beside tuned PyTorch, and how spool scales by itself.

Build the target odd_shapes first. Each figure is the median of some rounds in turns. The exit status is 1 if one
misses its goal.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmark import HERE, Figures, flags_for, in_turns, measure, ours, theirs

ODD_SHAPES = str(HERE.parents[1] / "build/tests/odd_shapes")
# Model, batch, image size or channels, and timed steps.
SHAPES = [("resnet50", 1, 224, 9), ("resnet50", 7, 224, 3), ("resnet56", 256, 32, 3), ("resnet50", 16, 97, 3),
          ("resnet50", 4, 320, 3), ("vgg16", 1, 224, 3), ("seq2seq", 1, 0, 21), ("seq2seq", 7, 0, 11),
          ("seq2seq", 256, 0, 3), ("channels", 32, 3, 31), ("channels", 32, 24, 15), ("channels", 32, 100, 5),
          ("tiny_ops", 1, 1, 9)]


def bench(model: str, batch: int, steps: int, *more: str) -> Callable[[], Figures]:
    return partial(ours, ["bench", *flags_for(model, batch, steps), *more])


def cliffs(rounds: int) -> list[bool]:
    print("| workload | spool, samples/s | PyTorch | ratio |\n|---|---|---|---|")
    met = []
    for model, batch, size, steps in SHAPES:
        own = model in ("channels", "tiny_ops")
        sized = ["--channels" if own else "--image-size", str(size)] if size else []
        program = [ODD_SHAPES, model, *map(str, (size, batch, 1, steps))]
        mine, peer = (figures["samples_per_second"] for figures in in_turns(
            rounds, partial(measure, program, {}) if own else bench(model, batch, steps, *sized),
            partial(theirs, "torch_step.py", flags_for(model, batch, steps) + sized)))
        name = " ".join([f"{model}, batch {batch}", *sized])
        print(f"| {name} | {mine:,.1f} | {peer:,.1f} | {mine / peer:.2f} |", flush=True)
        met.append(mine >= peer)
    return met


def one_row(rounds: int) -> list[bool]:
    """A product of one row should take little longer than reading its matrix."""
    kinds = ("read", "dense", "matmul")
    read, *products = (figures["samples_per_second"] for figures in in_turns(
        rounds, *(partial(measure, [ODD_SHAPES, kind, "768", "1", "3", "51"], {}) for kind in kinds)))
    for kind, rate in zip(kinds[1:], products):
        print(f"{kind} of 1 x 768 x 50,257: {1e3 / rate:.1f} ms, {read / rate:.2f} times the time to read the matrix")
    return [read <= 1.5 * rate for rate in products]


def scaling(rounds: int, photos: Path | None) -> list[bool]:
    met = []
    for model, batch, steps in (("resnet50", 8, 3), ("resnet56", 128, 5)):
        one, two, tenfold = in_turns(rounds, bench(model, batch, steps, "--threads", "1"),
                                     bench(model, batch, steps, "--threads", "2"),
                                     bench(model, 10 * batch, 1, "--threads", "2"))
        gain, time = (two["samples_per_second"] / other["samples_per_second"] for other in (one, tenfold))
        memory = tenfold["peak_rss_mib"] / two["peak_rss_mib"]
        print(f"{model}, batch {batch}: two threads give {gain:.2f} times one; "
              f"ten times the batch takes {10 * time:.1f} times the time and {memory:.1f} times the memory", flush=True)
        met += [gain >= 1.85, time <= 1.15, memory <= 10]
    if photos:
        noise, real = (figures["samples_per_second"] for figures in in_turns(
            rounds, bench("resnet50", 32, 3), bench("resnet50", 32, 3, "--data", str(photos))))
        print(f"resnet50 from JPEG files: {real / noise:.0%} of its speed on synthetic data")
        met.append(real >= 0.9 * noise)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = ["cliffs", "one-row", "scaling"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--photos", type=Path, help="class folders of JPEG files, to compare with synthetic data")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    met = cliffs(args.rounds) if "cliffs" in args.parts else []
    met += one_row(args.rounds) if "one-row" in args.parts else []
    met += scaling(args.rounds, args.photos) if "scaling" in args.parts else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
