"""Writes the benchmark's results into the tables of docs/benchmarks.md, and into its chart."""

import re
import statistics

from benchmark_rows import ROOT, Figures, parts

PAGE = ROOT / "docs/benchmarks.md"
TABLE = r"(?:\|.*\n)+"
CHARTED = {"training": "Training", "inference": "Inference", "translation": "Translating with t5-small"}
Rounds = dict[str, list[Figures]]  # by program, with spool first


def compared(rounds: Rounds) -> tuple[Figures, str, Figures]:
    """spool's medians, the name of the fastest peer, and that peer's medians."""
    medians = {name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
               for name, runs in rounds.items()}
    ours = medians.pop("spool")
    fastest = max(medians, key=lambda name: medians[name]["samples_per_second"])
    return ours, fastest, medians[fastest]


def ratios(rounds: Rounds) -> list[float]:
    """spool's speed and peak memory, to the fastest peer's."""
    ours, _, theirs = compared(rounds)
    return [ours[key] / theirs[key] for key in ("samples_per_second", "peak_rss_mib")]


def markdown(columns: list[str], *rows: list[str]) -> str:
    head, *body = ("| " + " | ".join(cells) + " |\n" for cells in (columns, *rows))
    return head + "|---" * len(columns) + "|\n" + "".join(body)


def table(rows: list[tuple[str, Rounds]]) -> str:
    lines = []
    for title, rounds in rows:
        (ours, name, theirs), (speed, memory) = compared(rounds), ratios(rounds)
        if "test_accuracy" in ours:
            title += f" ({ours['test_accuracy']:.1%} right)"
            name += f" ({theirs['test_accuracy']:.1%} right)"
        lines.append([title, name, *(f"{side['samples_per_second']:,.1f}" for side in (ours, theirs)),
                      f"**{speed:.2f}**", *(f"{side['peak_rss_mib']:,.0f}" for side in (ours, theirs)),
                      f"{memory:.2f}"])
    return markdown(["workload", "peer", "spool, samples/s", "peer, samples/s", "ratio", "spool, peak MiB",
                     "peer, peak MiB", "ratio"], *lines)


def chart(tables: dict[str, list[tuple[str, Rounds]]]) -> str:
    """A bar for each row's speed, and one for its memory. A line marks the peer."""
    lefts, y, shapes = (230, 540), 22, []
    figures = [ratios(rounds) for part in CHARTED for _, rounds in tables[part]]
    units = [220 / max(1, *column) for column in zip(*figures)]
    for left, title in zip(lefts, ("Speed, to the fastest peer's", "Peak memory, to that peer's")):
        shapes.append(f"<text x='{left}' y='{y}' font-weight='bold'>{title}</text>")
    for part, heading in CHARTED.items():
        y += 24
        shapes.append(f"<text x='220' y='{y}' text-anchor='end' font-weight='bold'>{heading}</text>")
        for title, rounds in tables[part]:
            y += 17
            shapes.append(f"<text x='220' y='{y}' text-anchor='end'>{title}</text>")
            for left, unit, ratio in zip(lefts, units, ratios(rounds)):
                shapes.append(f"<rect x='{left}' y='{y - 11}' width='{ratio * unit:.1f}' height='13' fill='#1f66b0'/>"
                              f"<path d='M{left + unit:.1f} {y - 13}v17' stroke='#d4600a' stroke-width='2'/>"
                              f"<text x='{left + max(ratio, 1) * unit + 5:.1f}' y='{y}'>{ratio:.2f}</text>")
    return "\n".join([f"<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{y + 14}' font-family='sans-serif' "
                      "font-size='12'>", "<rect width='100%' height='100%' fill='white'/>", *shapes, "</svg>\n"])


def filled(page: str, name: str, output: str) -> str:
    """The page with the tables of `output` in place of those that follow the comments `<!-- name -->`, in order."""
    tables, places = re.findall(TABLE, output), f"(?<=<!-- {name} -->\n){TABLE}"
    if len(tables) != len(re.findall(places, page)):
        raise ValueError(f"{name} gave {len(tables)} tables, and {PAGE} has places for {len(re.findall(places, page))}")
    return re.sub(places, lambda _: tables.pop(0), page)


def with_machine(page: str, here: str, names: set[str]) -> str:
    """The page with the table `here` over each of these parts. A machine's table holds for all parts up to the next."""
    sections = re.split("(?=<!-- machine -->)", page)
    for index, section in enumerate(sections):
        own = set(re.findall(r"<!-- (\w+) -->", section)) - {"machine"}
        if not own & names or here in section:
            continue
        if own - names:
            raise ValueError(f"the figures of {', '.join(sorted(own - names))} are from another machine or other "
                             "versions, so they must be measured too")
        sections[index] = filled(section, "machine", here)
    return "".join(sections)


def write(machine: str, results: dict[str, Rounds]) -> list[str]:
    """Writes each table that has results for all of its rows, and returns the names of those."""
    tables = {part: [(row.title, results[name]) for name, row in rows.items()]
              for part, rows in parts(None, None).items() if rows.keys() <= results.keys()}
    page = with_machine(PAGE.read_text(), machine, set(tables))
    for part, rows in tables.items():
        page = filled(page, part, table(rows))
    PAGE.write_text(page)
    if CHARTED.keys() <= tables.keys():
        PAGE.with_name("speed.svg").write_text(chart(tables))
    return list(tables)
