#!/usr/bin/env python3
"""Keeps what a release writes and accepts, so that promises.cpp can hold every later version to it.

Run it once for each release, with that release's program and source. Never run it again for an older one.
All data is synthetic. Most of the image model's weights repeat a short pattern and stay frozen, so they pack well.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

WORK = Path("/tmp/released")  # a run's config file names its inputs by their full paths
COMMANDS = ["train", "eval", "predict", "translate", "bench", "info", "check"]
SCRIPTS = ["lms_keras", "vgg16_monitor", "tf_cnn_benchmarks", "resnet_main", "cifar_benchmark", "slim_train",
           "input_throughput"]
RUNS = {  # the flags, and the steps after which the run is stopped
    "images": ("--model resnet20 --weights start.safetensors --image-size 8 --batch-size 4 --synthetic-batches 4 "
               "--val-split 0.25 --epochs 3 --schedule cosine --dropout 0.1 --freeze layer1,layer2,layer3", 4),
    "text": ("--model seq2seq --embedding 4 --hidden 8 --batch-size 2 --steps 9 --optimizer sgd --momentum 0.9 "
             "--learning-rate 0.1 --dropout 0.1 --val-split 0.01", 5)}
QUESTIONS = [
    "eval --weights images/model.safetensors --val-split 0.005 --confusion --mistakes",
    "eval --weights text/model.safetensors --val-split 0.0002",
    "predict --weights images/model.safetensors picture.png",
    "translate --weights text/model.safetensors sentence.txt",
    "translate --weights subwords.safetensors sentence.txt"]
MEASUREMENTS = [  # only their keys are kept
    "bench --model resnet20 --image-size 8 --batch-size 2 --steps 1 --profile",
    "bench --model resnet20 --image-size 8 --batch-size 2 --steps 1 --input-only",
    "info", "info --model resnet20"]


def key_paths(value: object, prefix: str = "") -> list[str]:
    if isinstance(value, dict):
        return [path for key, part in value.items()
                for path in [f"{prefix}/{key}", *key_paths(part, f"{prefix}/{key}")]]
    return key_paths(value[0], f"{prefix}/0") if isinstance(value, list) and value else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("program", "source", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    args = parser.parse_args()
    WORK.mkdir()
    os.chdir(WORK)

    def printed(line: str) -> str:
        return subprocess.check_output([args.program, *line.split()], text=True)

    def result(line: str) -> dict[str, object]:
        return json.loads(printed(line + " --json --device cpu"))

    result("train --model resnet20 --image-size 8 --steps 1 --out first")
    weights = load_file("first/model.safetensors")
    for name, values in weights.items():
        if name.startswith("layer") and values.ndim == 4:
            weights[name] = np.resize(values.ravel()[:101], values.shape)
    save_file(weights, "start.safetensors")
    Image.fromarray(np.arange(12 * 10 * 3).reshape(12, 10, 3).astype(np.uint8)).save("picture.png")
    Path("sentence.txt").write_text("3 14 15 92\n")
    result("train --model seq2seq --embedding 4 --hidden 8 --subwords --num-words 40 --steps 300 --learning-rate 0.03 "
           "--val-data none --out subwords")
    shutil.copy("subwords/model.safetensors", "subwords.safetensors")

    record: dict[str, dict[str, object]] = {"resumed": {}}
    for name, (flags, steps) in RUNS.items():
        for _ in range(steps):  # a time limit that is too short allows one step
            result(f"train {flags} --resume --time-limit 0s --out {name}")
        shutil.copytree(name, f"{name}-finished")
        record["resumed"][name] = result(f"train --resume --out {name}-finished")
        shutil.copy(f"{name}-finished/model.safetensors", f"{name}-finished.safetensors")
    record["answers"] = {line: result(line) for line in QUESTIONS}
    record["keys"] = {line: [path for path in key_paths(result(line)) if not path.startswith("/cuda/")]
                      for line in MEASUREMENTS}
    record["flags"] = {line: re.findall(r"^  (?:-h,)?(--?[\w-]+)", printed(f"{line} --help"), re.MULTILINE)
                       for line in COMMANDS + [f"compat {script}" for script in SCRIPTS]}
    headers = ["spool.hpp"]
    for header in headers:
        included = re.findall(r"^#include <spool/(.*)>", (args.source / header).read_text(), re.MULTILINE)
        headers += sorted(set(included) - set(headers))

    args.out.mkdir(parents=True, exist_ok=True)
    sections = (f'"{title}": {{\n' + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}"
                                                 for key, value in part.items()) + "\n}"
                for title, part in record.items())
    (args.out / "record.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
    (args.out / "headers.txt").write_text("\n".join(sorted(headers)) + "\n")
    with tarfile.open(args.out / "files.tar.xz", "w:xz") as archive:
        for path in sorted([*Path().glob("*.*"), *(path for name in RUNS for path in Path(name).glob("[!.e]*"))]):
            if path.name != "start.safetensors":
                archive.add(path)
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
