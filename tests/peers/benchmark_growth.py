#!/usr/bin/env python3
"""Doubles each kind of input up to ten times what users bring, and times the refusals of inputs that are too large.

The exit status is 3 if a time grows faster than n log n, or if a refusal takes two seconds under ulimit -v of 1 GiB.
Arguments, such as "rows of labels", choose among the kinds.
"""

import io
import json
import math
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from benchmark import MISSED, SPOOL, row, table
from fake_s3 import FakeS3

NOISE = 1.3  # by which a time may pass n log n, for caches and the clock
TRANSLATOR = "train --model seq2seq --hidden 8 --embedding 8 --steps 1 --no-save --lowercase"
TEXT = f"{TRANSLATOR} --words --val-data none --data"
IMAGES = "train --model resnet20 --image-size 8 --batch-size 2 --steps 1 --no-save --val-data none"
WEIGHTS = "eval --model resnet20 --data synthetic --weights"


def picture() -> bytes:
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def saved(name: str, content: bytes | str, zeros: int = 0) -> str:
    size = Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    os.truncate(name, size + zeros)
    return name


def weights(count: int, rows: int = 1, name: str = "layer{}.weight") -> str:
    size = 2 * rows
    header = json.dumps({name.format(i): {"dtype": "F16", "shape": [rows, 1],
                                          "data_offsets": [i * size, (i + 1) * size]} for i in range(count)}).encode()
    return f"{WEIGHTS} " + saved("weights", struct.pack("<Q", len(header)) + header, count * size)


def long_line(part: str, size: int, tokens: str = "--words") -> str:
    """The validation's sources differ from the training's, since copies are not scored."""
    for name, word in (("pairs.tsv", "a"), ("validation.tsv", "c")):
        saved(name, f"{word} b (c)\td e (f)\n{word}" + part * (size // len(part.encode())) + "\tb\n")
    return f"{TRANSLATOR} {tokens} --data pairs.tsv --val-data validation.tsv"


def records(count: int) -> str:
    import tensorflow as tf

    with tf.io.TFRecordWriter("two") as writer:
        for label in range(2):
            features = {"image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[picture()])),
                        "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[label]))}
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
    return f"{IMAGES} --data " + saved("a.tfrecord", Path("two").read_bytes() * (count // 2))


def repeated(line: str, count: int) -> str:
    return "info --data " + saved("table", "".join(line.replace("#", str(i)) for i in range(count)))


def labelled(count: int) -> str:
    Path(f"kaggle{count}/train").mkdir(parents=True)
    for i in range(count):
        Path(f"kaggle{count}/train/{i}.jpg").touch()
    saved(f"kaggle{count}/train.csv", "id,label\n" + "".join(f"{i},class {i % 1000}\n" for i in range(count)))
    return f"info --data kaggle{count}"


def class_folders(count: int) -> str:
    """The sizes come in rising order, so each call only adds the files that are missing."""
    for label in range(1000):
        (folder := Path(f"classes/{label}")).mkdir(parents=True, exist_ok=True)
        for i in range(len(os.listdir(folder)), count // 1000):
            (folder / f"{i}.jpg").touch()
    return "info --data classes"


def pickled(count: int) -> str:
    import torch

    torch.save(dict(enumerate(range(count))) | {f"layer{i}": torch.zeros(1) for i in range(count)}, "weights.pth")
    return f"{WEIGHTS} weights.pth"


def listing(server: FakeS3, count: int) -> str:
    server.files = dict.fromkeys((f"data/{i % 2}/{i}.png" for i in range(count)), picture())
    return f"{IMAGES} --data s3://b/data"


def config(text: str) -> str:
    return f"{IMAGES} --schedule step --config " + saved("config.yaml", text)


def labels() -> str:
    saved("train-labels-idx1-ubyte", b"\0\0\x08\x01\xff\xff\xff\xff", 1 << 32)
    return f"{IMAGES} --data " + saved("train-images-idx3-ubyte", b"\0\0\x08\x03" + struct.pack(">III", 1, 8, 8), 64)


def run(line: str, status: int, variables: dict[str, str], before: str = "") -> tuple[float, float]:
    """The seconds on the clock and on the processor."""
    with tempfile.TemporaryFile() as messages:
        start = time.perf_counter()
        process = subprocess.Popen(f"{before} '{SPOOL}' {line} --device cpu --threads 1", shell=True, stderr=messages,
                                   stdout=subprocess.DEVNULL, env={"PATH": os.environ["PATH"], **variables})
        _, result, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(result)
        messages.seek(0)
        assert process.returncode == status, messages.read()[:1000]
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def grows_gently(name: str, largest: int, make: Callable[[int], str], status: int, variables: dict[str, str]) -> bool:
    sizes, times = [largest // 8, largest // 4, largest // 2, largest], []
    for size in sizes:
        line = make(size)
        times.append(min(run(line, status, variables)[1] for _ in range(3)))
    row(name, f"{largest:,}", *(f"{seconds:.2f}" for seconds in times))
    return times[3] / times[1] <= NOISE * 4 * math.log(sizes[3]) / math.log(sizes[1])


def is_refused_soon(name: str, line: str, before: str = "") -> bool:
    seconds = run(line, 2, {}, f"ulimit -v {1 << 20}; {before}")[0]
    row(name, f"{seconds:.2f}")
    return seconds < 2


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, FakeS3() as server:
        os.chdir(folder)
        table("input", "n", "seconds at n / 8", "at n / 4", "at n / 2", "at n")
        kinds: list[tuple[str, int, Callable[[int], str], int]] = [
            ("tensors in a header", 400_000, weights, 2),  # all are read, and then do not fit the model
            ("bytes in a line of words", 10_000_000, lambda size: long_line("a b ", size), 0),
            ("bytes in a line of combining marks", 10_000_000, lambda size: long_line("\u0301\u0316", size), 0),
            ("bytes in a line of brackets, with `--subwords`", 10_000_000,
             lambda size: long_line("{", size, "--subwords"), 0),
            ("sentence pairs", 4_000_000,
             lambda count: f"{TEXT} " + saved("pairs.tsv", "".join(f"a {i}\tb {i}\n" for i in range(count))), 0),
            ("rows of quoted CSV", 400_000, lambda count: repeated('"A, #.","B\n#."\n', count), 0),
            ("lines of JSON", 400_000, lambda count: repeated('{"en": "A #.", "de": "B #."}\n', count), 0),
            ("rows of labels", 400_000, labelled, 0),
            ("files in class folders", 1_280_000, class_folders, 0),
            ("tensors in a PyTorch file", 100_000, pickled, 2),
            ("TFRecords", 12_800_000, records, 0),
            ("keys in a listing", 1_000_000, lambda count: listing(server, count), 0),
            ("values in a config", 10_000, lambda count: config(f"milestones: {list(range(count))}"), 0),
        ]
        good = [grows_gently(*kind, server.account) for kind in kinds if not sys.argv[1:] or kind[0] in sys.argv]
        table("refused input", "seconds")
        aliases = f"a: &a {[1] * 1000}\n" + "".join(f"k{i}: *a\n" for i in range(50_000))
        good += [is_refused_soon("5 GiB of text", f"{TEXT} " + saved("pairs.tsv", "", 5 << 30)),
                 is_refused_soon("endless standard input", f"{TEXT} -", "yes |"),
                 is_refused_soon("2^32 labels", labels()),
                 is_refused_soon("YAML aliases", config(aliases)),
                 is_refused_soon("300,000 milestones", config(f"milestones: {[1] * 300_000}")),
                 is_refused_soon("a head of 50 million rows", weights(1, 50_000_000, "fc.weight")),
                 is_refused_soon("a batch of a billion", "train --model resnet20 --batch-size 1000000000")]
    return 0 if all(good) else MISSED


if __name__ == "__main__":
    sys.exit(main())
