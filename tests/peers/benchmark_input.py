#!/usr/bin/env python3
"""Times the loaders of spool, PyTorch and tf.data in turns, on a folder of class folders of JPEG files.

Each uses all cores, and yields normalised floats in batches of 32, after a random resized crop to 224 and a flip.
The exit status is 3 unless spool is 3 times as fast as PyTorch, and 1.25 times as fast as tf.data.
With --trivial, TrivialAugment and random erasing follow. tf.data has neither, and the goal is 2 times PyTorch.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmark import MISSED, ours, row, table, theirs

BATCH, WARMUP, STEPS = 32, 10, 150
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def torch_batches(folder: Path, trivial: bool = False) -> Iterable[object]:
    from torch.utils.data import DataLoader, RandomSampler
    from torchvision import datasets, transforms

    images = datasets.ImageFolder(folder, transforms.Compose([
        transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(),
        *[transforms.TrivialAugmentWide()] * trivial, transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION),
        *[transforms.RandomErasing()] * trivial]))
    order = RandomSampler(images, num_samples=BATCH * (WARMUP + STEPS + 20))
    return DataLoader(images, BATCH, sampler=order, num_workers=len(os.sched_getaffinity(0)))


def tensorflow_batches(folder: Path) -> Iterable[object]:
    import tensorflow as tf

    def load(path: tf.Tensor) -> tf.Tensor:
        encoded = tf.io.read_file(path)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(encoded), tf.zeros([1, 0, 4]), min_object_covered=0, area_range=(0.08, 1),
            aspect_ratio_range=(3 / 4, 4 / 3), max_attempts=10, use_image_if_no_bounding_boxes=True)
        part = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), channels=3)
        return (tf.image.resize(tf.image.random_flip_left_right(part), (224, 224)) / 255 - MEAN) / DEVIATION

    files = [str(file) for file in folder.glob("*/*")]
    return (tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat().map(load, tf.data.AUTOTUNE)
            .batch(BATCH).prefetch(tf.data.AUTOTUNE))


PEERS: dict[str, tuple[Callable[[Path], Iterable[object]], float]] = {
    "PyTorch": (torch_batches, 3.0), "tf.data": (tensorflow_batches, 1.25),
    "PyTorch with TrivialAugment": (partial(torch_batches, trivial=True), 2.0)}


def rate_of(batches: Iterable[object]) -> float:
    times = [time.perf_counter() for _ in zip(range(WARMUP + STEPS), batches, strict=False)]
    return BATCH * STEPS / (times[-1] - times[WARMUP - 1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=list(PEERS), help="time this peer alone")
    parser.add_argument("--trivial", action="store_true")
    args = parser.parse_args()
    if args.only:
        print(json.dumps({"samples_per_second": rate_of(PEERS[args.only][0](args.folder))}))
        return 0
    line = ["bench", "--input-only", "--data", str(args.folder), "--batch-size", str(BATCH), "--warmup", str(WARMUP),
            "--steps", str(STEPS), "--augment", "crop,flip,trivial,erase" if args.trivial else "standard"]
    peers = [peer for peer in PEERS if ("Trivial" in peer) == args.trivial]
    rounds = [[ours(line), *(theirs(Path(__file__).name, [str(args.folder), "--only", peer]) for peer in peers)]
              for _ in range(args.rounds)]
    own, *rates = (statistics.median(run["samples_per_second"] for run in runs) for runs in zip(*rounds, strict=True))
    table("peer", "spool, images/s", "peer, images/s", "ratio")
    for peer, rate in zip(peers, rates, strict=True):
        row(peer, f"{own:,.0f}", f"{rate:,.0f}", f"{own / rate:.2f}")
    return 0 if all(own >= PEERS[peer][1] * rate for peer, rate in zip(peers, rates, strict=True)) else MISSED


if __name__ == "__main__":
    sys.exit(main())
