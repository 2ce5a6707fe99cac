#!/usr/bin/env python3
"""Times spool and its peers on the CPU, in turns, and writes the medians into docs/benchmarks.md.

Run it on a quiet machine, with the packages of requirements.txt and runtimes.txt. It times build/spool, or the program
that SPOOL_PROGRAM names, and builds nothing. Each row is saved when its third round ends. If rows are named, it
prints their figures and leaves the page alone. The exit status is 1 if a row fails, and 3 if one misses its goal.
"""

import argparse
import fnmatch
import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import benchmark_page
from benchmark_page import Rounds, markdown, ratios, table
from benchmark_rows import ROOT, Row, bench, extras, parts

ROUNDS = 3
PEERS = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "CTranslate2": "ctranslate2"}


def machine() -> str:
    """A table of what the figures depend on."""
    run = bench("--model", "resnet20", "--batch-size", 1, "--steps", 1)
    processor = Path("/proc/cpuinfo").read_text()
    family, model = (re.findall(rf"^{field}\s*: (\d+)", processor, re.M)[0] for field in ("cpu family", "model"))
    return markdown(["processor", "threads", "kernels", *PEERS],
                    [f"{run['processor']} (family {family}, model {model})", str(run["threads"]),
                     f"`{run['instruction_set']}`", *map(version, PEERS.values())])


def in_turns(name: str, row: Row, count: int) -> Rounds:
    rounds: Rounds = {}
    for _ in range(count):
        for program, run in {"spool": row.spool, **row.peers}.items():
            figures = {key: value for key, value in run().items()
                       if key in ("samples_per_second", "peak_rss_mib", "test_accuracy")}
            rounds.setdefault(program, []).append(figures)
            print(f"{name}: {program}: {figures['samples_per_second']:,.2f} samples/s, "
                  f"{figures['peak_rss_mib']:,.0f} MiB", file=sys.stderr)
    return rounds


def arguments() -> tuple[argparse.Namespace, dict[str, Row]]:
    """The flags, and the rows that they choose."""
    names = [name for rows in parts(None, None).values() for name in rows]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The page's rows: {', '.join(names)}. "
                                                                 f"Other rows: {', '.join(extras(None))}.")
    parser.add_argument("rows", nargs="*", help="names, or patterns such as 't5-*-int8' [the page's rows]")
    parser.add_argument("--sentences", type=Path, help="English text, a sentence a line; the t5 rows need it")
    parser.add_argument("--pictures", type=Path, help="train/ and test/ of class folders; the folder rows need it")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"the results of fewer than {ROUNDS} are not saved")
    parser.add_argument("--results", type=Path, default=ROOT / "build/benchmark.json", help="where they are saved")
    parser.add_argument("--resume", action="store_true", help="keep the rows that are saved, and measure the others")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.sentences and not args.sentences.is_file():
        parser.error(f"{args.sentences} is not a file")
    if args.pictures and not all((args.pictures / split).is_dir() for split in ("train", "test")):
        parser.error(f"{args.pictures} must have the folders train and test")

    known = {name: row for rows in parts(args.sentences, args.pictures).values() for name, row in rows.items()}
    known |= extras(args.pictures)
    chosen = [] if args.rows else [name for name in names if args.pictures or name != "folder"]
    for pattern in args.rows:
        chosen += fnmatch.filter(known, pattern) or parser.error(f"no row is named {pattern}; --help lists them")
    for pattern, flag in (("t5-*", "sentences"), ("*folder", "pictures")):
        if fnmatch.filter(chosen, pattern) and not getattr(args, flag):
            parser.error(f"{fnmatch.filter(chosen, pattern)[0]} needs --{flag}")
    return args, {name: known[name] for name in chosen}


def main() -> int:
    args, rows = arguments()
    here = machine()
    saved = json.loads(args.results.read_text()) if args.results.exists() else {}
    results: dict[str, Rounds] = saved.setdefault(here, {})
    failed = []
    for name, row in rows.items():
        if args.resume and name in results:
            continue
        results.pop(name, None)
        try:
            results[name] = in_turns(name, row, args.rounds)
        except RuntimeError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
        if args.rounds >= ROUNDS:
            args.results.parent.mkdir(parents=True, exist_ok=True)
            args.results.write_text(json.dumps(saved, indent=1))

    done = {name: row for name, row in rows.items() if name in results}
    print(table([(name, results[name]) for name in done]))
    missed = False
    for name, row in done.items():
        speed, memory = ratios(results[name])
        if speed < row.least_speed:
            print(f"{name} has {speed:.2f} times the peer's speed, and its goal is {row.least_speed:.2f}")
        if memory > row.most_memory:
            print(f"{name} takes {memory:.2f} times the peer's memory, and its goal is {row.most_memory:.2f}")
        missed |= speed < row.least_speed or memory > row.most_memory
    if failed:
        print("These failed, and --resume tries them again:", *failed)
    if not args.rows and args.rounds >= ROUNDS:
        try:
            print(f"Tables written to {benchmark_page.PAGE}:", *benchmark_page.write(here, results))
        except ValueError as error:
            sys.exit(f"The page was not written: {error}.")
    return 1 if failed else 3 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
