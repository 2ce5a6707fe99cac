#!/usr/bin/env python3
"""The figures in float32: spool, tuned PyTorch, PyTorch as installed and Keras, in turns, as two tables and a chart.

The exit status is 3 if spool misses a goal against tuned PyTorch.
"""

import argparse
import statistics
import sys
from pathlib import Path

from benchmark import BATCHES, GOALS, HERE, MISSED, ROOT, STEPS, flags_for, measure, ours, row, table, theirs

COLOURS = {"spool": "#1f66b0", "tuned PyTorch": "#d4600a", "PyTorch as installed": "#efb98c", "Keras": "#8f8f8f"}
Results = dict[str, list[tuple[float, float]]]  # by workload: each program's samples/s and peak MiB


def one_round(model: str) -> list[dict[str, float]]:
    flags = flags_for(model, BATCHES[model], STEPS[model])
    return [ours(["bench", *flags, "--precision", "fp32"]), theirs("torch_step.py", flags),
            measure([sys.executable, str(HERE / "torch_step.py"), *flags, "--mode", "eager"], {}),
            measure([sys.executable, str(HERE / "keras_step.py"), *flags], {"TF_CPP_MIN_LOG_LEVEL": "3"})]


def chart(results: Results) -> str:
    parts = []
    for column, (name, colour) in enumerate(COLOURS.items()):
        parts.append(f"<rect x='{140 + 150 * column}' y='12' width='12' height='12' fill='{colour}'/>"
                     f"<text x='{156 + 150 * column}' y='23'>{name}</text>")
    for panel, (title, left) in enumerate((("Speed, to tuned PyTorch's", 140), ("Peak memory, to its", 480))):
        ratios = [[each[panel] / figures[1][panel] for each in figures] for figures in results.values()]
        unit = 270 / max(map(max, ratios))
        parts.append(f"<text x='{left}' y='54' font-weight='bold'>{title}</text>")
        for line, group in enumerate(ratios):
            for bar, (ratio, colour) in enumerate(zip(group, COLOURS.values(), strict=True)):
                y = 66 + 76 * line + 15 * bar
                parts.append(f"<rect x='{left}' y='{y}' width='{ratio * unit:.1f}' height='13' fill='{colour}'/>"
                             f"<text x='{left + ratio * unit + 4:.1f}' y='{y + 11}'>{ratio:.2f}</text>")
    parts += [f"<text x='130' y='{100 + 76 * line}' text-anchor='end'>{name}</text>"
              for line, name in enumerate(results)]
    return (f"<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{62 + 76 * len(results)}' "
            "font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
            + "\n".join(parts) + "\n</svg>\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/speed.svg")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    results: Results = {}
    met = []
    for model in BATCHES:
        least_speed, most_memory = GOALS["fp32"][model]
        rounds = [one_round(model) for _ in range(args.rounds)]
        name = f"{model}, batch {BATCHES[model]}"
        figures = results[name] = [(statistics.median(run["samples_per_second"] for run in runs),
                                    statistics.median(run["peak_rss_mib"] for run in runs))
                                   for runs in zip(*rounds, strict=True)]
        speed, memory = (figures[0][kind] / figures[1][kind] for kind in (0, 1))
        met.append(speed >= least_speed and memory <= most_memory)
    for kind, (unit, form) in enumerate((("samples/s", ",.1f"), ("peak MiB", ",.0f"))):
        table(unit, *COLOURS, "spool, to tuned PyTorch")
        for name, figures in results.items():
            row(name, *(format(each[kind], form) for each in figures), f"{figures[0][kind] / figures[1][kind]:.2f}")
    args.chart.write_text(chart(results))
    return 0 if all(met) else MISSED


if __name__ == "__main__":
    sys.exit(main())
