#!/usr/bin/env python3
"""Measures docs/benchmarks.md anew: runs each benchmark, and writes its tables and charts into the manual.

It takes two hours on two cores, and needs a quiet machine, 14 GiB of memory, and root for the slow links. The page is
saved after each part. A missed goal is named at the end, and makes the exit status 3.
"""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmark import BATCHES, FAMILIES, HERE, IMPORTED, MISSED, ROOT, measure

PAGE = ROOT / "docs/benchmarks.md"
PEERS = {"PyTorch": "torch", "Keras": "keras", "TensorFlow": "tensorflow-cpu", "ONNX Runtime": "onnxruntime",
         "OpenVINO": "openvino"}
TABLE = r"(?:\|.*\n)+"


def parts(photos: Path | None, multi30k: Path | None) -> dict[str, list[object]]:
    """The script and the arguments that fill the tables under each of the page's `<!-- name -->` comments."""
    return {"training": ["benchmark_chart.py"],
            "families": ["benchmark.py", "--models", *FAMILIES],
            "inference": ["benchmark.py", "--models", "--inference"],
            "bf16": ["benchmark.py", "--precision", "bf16", "--models", *BATCHES, *FAMILIES, "--inference"],
            "onnx": ["benchmark.py", "--models", "--onnx", *IMPORTED],
            "multi30k": ["benchmark.py", "--models", "--multi30k", multi30k],
            "shapes": ["benchmark_shapes.py", "--photos", photos],
            "budget": ["benchmark_budget.py", "--large", "--plot", ROOT / "docs/budget.svg"],
            "input": ["benchmark_input.py", photos],
            "augmented": ["benchmark_input.py", photos, "--trivial"],
            "workers": ["benchmark_workers.py"],
            "links": ["benchmark_workers.py", "--models", "resnet56", "--links", "100mbit", "50mbit", "20mbit"],
            "growth": ["benchmark_growth.py"],
            "building": ["benchmark_build.py"]}


def filled(page: str, name: str, output: str) -> str:
    """The page with the tables of `output` in place of those that follow the comments `<!-- name -->`, in order."""
    tables, places = re.findall(TABLE, output), f"(?<=<!-- {name} -->\n){TABLE}"
    if len(tables) != len(re.findall(places, page)):
        raise ValueError(f"{name} gave {len(tables)} tables, and {PAGE} has places for {len(re.findall(places, page))}")
    return re.sub(places, lambda _: tables.pop(0), page)


def machine() -> str:
    """A table of what the figures depend on."""
    line = [str(ROOT / "run"), "bench", "--model", "resnet20", "--steps", "1", "--device", "cpu", "--json"]
    run = measure(line, {})
    processor = Path("/proc/cpuinfo").read_text()
    family, model = (re.findall(rf"^{field}\s*: (\d+)", processor, re.M)[0] for field in ("cpu family", "model"))
    facts = {"processor": f"{run['processor']} (family {family}, model {model})",
             "threads": run["threads"],
             "float32 kernels": f"`{run['instruction_set']}`",
             "instructions for bfloat16": ", ".join(sorted(set(re.findall(r"\w+_bf16", processor)))) or "none",
             "g++": subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip(),
             **{name: version(package) for name, package in PEERS.items()}}
    return "| measured with | |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in facts.items())


def with_machine(page: str, here: str, names: set[str]) -> str:
    """The page with the table `here` over each of these parts. A machine's table holds for all parts up to the next."""
    sections = re.split("(?=<!-- machine -->)", page)
    for index, section in enumerate(sections):
        own = set(re.findall(r"<!-- (\w+) -->", section)) - {"machine"}
        if not own & names or here in section:
            continue
        if own - names:
            raise ValueError(f"the figures of {', '.join(sorted(own - names))} are from another machine or other "
                             f"versions, so add them to --parts. This machine has:\n{here}")
        sections[index] = filled(section, "machine", here)
    return "".join(sections)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, required=True, help="class folders of JPEG files")
    parser.add_argument("--multi30k", type=Path, required=True, help="a folder with Multi30k's train.de and train.en")
    parser.add_argument("--parts", nargs="+", choices=list(parts(None, None)), help="measure only these")
    args = parser.parse_args()
    for path in (args.photos, args.multi30k / "train.de", args.multi30k / "train.en"):
        if not path.exists():
            parser.error(f"{path} does not exist")
    try:
        page = with_machine(PAGE.read_text(), machine(), set(args.parts or parts(None, None)))
    except ValueError as error:
        parser.error(str(error))
    subprocess.run(["ninja", "-C", ROOT / "build", "odd_shapes"], check=True)
    PAGE.write_text(page)
    os.environ["SPOOL_PROGRAM"] = str(ROOT / "build/spool")  # so that no time is that of ./run checking the build
    missed, failed = [], []
    for name, (script, *words) in parts(args.photos, args.multi30k).items():
        if args.parts and name not in args.parts:
            continue
        done = subprocess.run([sys.executable, HERE / str(script), *map(str, words)], stdout=subprocess.PIPE, text=True)
        print(f"{name}:{done.stdout}", flush=True)
        if done.returncode not in (0, MISSED):
            failed.append(name)
            continue
        PAGE.write_text(filled(PAGE.read_text(), name, done.stdout))
        missed += [name] * (done.returncode == MISSED)
    if missed:
        print("A goal was missed in:", *missed)
    if failed:
        print("These failed, so the page has their old figures. Run again with --parts", *failed)
    return 1 if failed else MISSED if missed else 0


if __name__ == "__main__":
    sys.exit(main())
