#!/usr/bin/env python3
"""Times ResNet-50 at batch 64 on the CPU under several memory budgets, in turns with tuned PyTorch, with and without a
checkpoint on every block. Prints a table of the medians, and may plot it. With --large, a step at batch 512 under
12 GiB follows.

The exit status is 3 unless 3 GiB costs at most 20% more time than no budget, and beats the checkpoints on both counts.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmark import MISSED, flags_for, ours, row, table, theirs

FLAGS = flags_for("resnet50", 64, 2)
Points = dict[str, tuple[float, float]]  # peak GiB, seconds a step


def plot(points: Points) -> str:
    right, top = (int(max(point[axis] for point in points.values()) * 1.1) + 1 for axis in (0, 1))

    def place(gibibytes: float, seconds: float) -> tuple[int, int]:
        return round(50 + 560 * gibibytes / right), round(290 - 260 * seconds / top)

    def label(x: int, y: int, text: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'

    parts = ['<rect width="640" height="335" fill="white"/>', '<path d="M50 30V290H610" fill="none" stroke="black"/>',
             label(330, 326, "peak resident memory, GiB"), label(20, 18, "seconds a step", "start")]
    parts += [label(place(tick, 0)[0], 306, str(tick)) for tick in range(right + 1)]
    parts += [label(42, place(0, tick)[1] + 4, str(tick), "end") for tick in range(0, top + 1, top // 8 + 1)]
    curve = sorted(place(*point) for name, point in points.items() if name.startswith("spool"))
    parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in curve)}" fill="none" stroke="#1f6feb"/>')
    parts.append(label(curve[-1][0], curve[-1][1] + 20, "spool"))
    for name, point in points.items():
        x, y = place(*point)
        parts.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{"#1f6feb" if name.startswith("spool") else "#d1242f"}"/>')
        parts += [] if name.startswith("spool") else [label(x, y - 10, name)]
    return "\n".join(['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 335" font-family="sans-serif" '
                      'font-size="13">', *parts, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    parser.add_argument("--large", action="store_true")
    args = parser.parse_args()
    runs = {"spool, no budget": partial(ours, ["bench", *FLAGS])}
    for budget in ("3GiB", "2.25GiB", "1.75GiB"):
        runs[f"spool, {budget}"] = partial(ours, ["bench", *FLAGS, "--memory-budget", budget])
    runs["PyTorch"] = partial(theirs, "torch_step.py", FLAGS)
    runs["PyTorch with checkpoints"] = partial(theirs, "torch_step.py", [*FLAGS, "--recompute"])
    rounds = [{name: run() for name, run in runs.items()} for _ in range(args.rounds)]
    points = {name: (statistics.median(each[name]["peak_rss_mib"] for each in rounds) / 1024,
                     statistics.median(each[name]["step_seconds"] for each in rounds)) for name in runs}
    free = points["spool, no budget"][1]
    table("run", "peak MiB", "seconds a step", "time for an image, to spool with no budget")
    for name, (gibibytes, seconds) in points.items():
        row(name, f"{gibibytes * 1024:,.0f}", f"{seconds:.2f}", f"{seconds / free:.2f}")
    if args.large:
        large = ours(["bench", *flags_for("resnet50", 512, 1), "--memory-budget", "12GiB"])
        seconds = large["step_seconds"]
        row("spool, 12GiB, batch 512", f"{large['peak_rss_mib']:,.0f}", f"{seconds:.2f}", f"{seconds / 8 / free:.2f}")
    if args.plot:
        args.plot.write_text(plot(points))
    bound, peer = points["spool, 3GiB"], points["PyTorch with checkpoints"]
    return 0 if bound[1] <= 1.2 * free and bound[0] < peer[0] and bound[1] < peer[1] else MISSED


if __name__ == "__main__":
    sys.exit(main())
