#!/usr/bin/env python3
"""Keeps files that a release wrote, and the answers that it gave for them. stored_files.cpp checks both.

Run it once for each release, with that release's program. It makes all its data itself. Most of the ResNet's weights
repeat a short pattern and stay frozen, so that they compress well.
"""

import argparse
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

WORK = Path("/tmp/released")  # a run's config file names its inputs by their full paths
RUNS = {  # the data, the other flags, and the steps after which the run is stopped
    "images": ("--data photos", "--model resnet8 --weights start.safetensors --image-size 8 --batch-size 4 --epochs 4 "
               "--ema 0.9 --freeze layer1,layer2,layer3", 7),
    "onnx": ("--data photos/train", "--model net.onnx --batch-size 4 --epochs 3 --val-split 0.2 --seed 3", 6),
    "text": ("--data pairs.tsv", "--model seq2seq --embedding 4 --hidden 8 --batch-size 16 --epochs 4 --cased "
             "--subwords --num-words 300 --val-split 0.1 --learning-rate 0.03", 6),
    "words": ("--data pairs.tsv", "--model seq2seq --embedding 4 --hidden 8 --batch-size 16 --epochs 3", 5)}
QUESTIONS = [
    "eval --weights images/model.safetensors --data photos",
    "eval --weights onnx --data photos/train --val-split 0.2 --seed 3",
    "eval --weights text --data pairs.tsv --val-split 0.1",
    "predict --weights images/model.safetensors picture.png",
    "predict --weights onnx picture.png",
    "translate --weights subwords.safetensors sentence.txt"]


def write_data() -> None:
    """Pictures that are wide and partly transparent, in uneven classes, and sentences with capitals."""
    random = np.random.default_rng(0)
    for split, counts in (("train", (16, 3, 3)), ("test", (2, 2, 2))):
        for label, count in enumerate(counts):
            folder = Path("photos", split, "abc"[label])
            folder.mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 128, (8, 14, 4), dtype=np.uint8)
                pixels[..., label] += 127
                Image.fromarray(pixels).save(folder / f"{number}.png")
    shutil.copy("photos/test/b/0.png", "picture.png")
    names = {"Eins": "One", "zwei": "two", "Drei": "Three", "vier": "four"}
    sources = [[first, second, third] for first in names for second in names for third in names]
    Path("pairs.tsv").write_text("".join(f"{' '.join(words)}.\t{' '.join(names[word] for word in words)}.\n"
                                         for words in sources))
    Path("sentence.txt").write_text("Drei zwei Eins.\n")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(),
                                  torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(4, 5))
    torch.onnx.export(network.eval(), (torch.randn(2, 3, 8, 8),), "net.onnx", optimize=False, external_data=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("program", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    args = parser.parse_args()
    WORK.mkdir()
    os.chdir(WORK)
    write_data()

    def result(line: str) -> dict[str, object]:
        return json.loads(subprocess.check_output([args.program, *line.split(), "--json", "--device", "cpu"]))

    result("train --model resnet8 --data synthetic --image-size 8 --steps 1 --out first")
    weights = load_file("first/model.safetensors")
    for name, values in weights.items():
        if name.startswith("layer") and values.ndim == 4:
            weights[name] = np.resize(values.ravel()[:101], values.shape)
    save_file(weights, "start.safetensors")
    result("train --model seq2seq --data pairs.tsv --embedding 8 --hidden 16 --cased --subwords --num-words 300 "
           "--epochs 200 --learning-rate 0.03 --val-data none --out subwords")
    shutil.copy("subwords/model.safetensors", "subwords.safetensors")

    record: dict[str, dict[str, object]] = {"data": {}, "resumed": {}}
    for name, (data, flags, steps) in RUNS.items():
        for _ in range(steps):  # a time limit that is too short allows one step
            result(f"train {data} {flags} --resume --time-limit 0s --out {name}")
        shutil.copytree(name, f"{name}-finished")
        record["data"][name] = data
        record["resumed"][name] = result(f"train --resume --out {name}-finished")
        shutil.copy(f"{name}-finished/model.safetensors", f"{name}-finished.safetensors")
    record["answers"] = {line: result(line) for line in QUESTIONS}

    args.out.mkdir(parents=True, exist_ok=True)
    sections = (f'"{title}": {{\n' + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}"
                                                 for key, value in part.items()) + "\n}"
                for title, part in record.items())
    (args.out / "record.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
    with tarfile.open(args.out / "files.tar.xz", "w:xz") as archive:
        runs = (path for name in RUNS for path in Path(name).glob("[!.e]*"))
        for path in sorted([Path("photos"), *Path().glob("*.*"), *runs]):
            if path.name not in ("start.safetensors", "net.onnx"):
                archive.add(path)
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
