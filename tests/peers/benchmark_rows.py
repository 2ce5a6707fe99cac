"""The benchmark's rows: what spool and its peers run for each, and the goal that spool has there."""

import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SPOOL = os.environ.get("SPOOL_PROGRAM", str(ROOT / "build/spool"))
PREFIX = "translate English to German: "
Figures = dict[str, float]  # samples_per_second and peak_rss_mib, at the least
Run = Callable[[], Figures]


@dataclass
class Row:
    title: str
    spool: Run
    peers: dict[str, Run]
    least_speed: float = 0  # the goals, as ratios to the fastest peer
    most_memory: float = float("inf")


def run(*words: object, **variables: str) -> tuple[list[dict], float, float]:
    """Runs a command. Returns its lines of JSON, its seconds, and its peak MiB."""
    command = list(map(str, words))
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise RuntimeError(f"`{' '.join(command)}` ended with {process.returncode}:\n{errors.read().decode()}")
        return [json.loads(line) for line in output if line.startswith(b"{")], seconds, usage.ru_maxrss / 1024


def spool(*words: object) -> tuple[list[dict], float, float]:
    return run(SPOOL, *words, "--device", "cpu", "--json")


def bench(*words: object) -> dict:
    return spool("bench", *words)[0][-1]


def peer(script: str, *words: object) -> Figures:
    """Only PyTorch gets tcmalloc: the runtimes have allocators of their own, and OpenVINO crashes with this one."""
    variables = {}
    if script.startswith("torch"):
        variables["LD_PRELOAD"] = (ctypes.util.find_library("tcmalloc_minimal")
                                   or sys.exit("PyTorch needs tcmalloc: apt-get install libtcmalloc-minimal4"))
    return run(sys.executable, HERE / script, *words, **variables)[0][-1]


def step_flags(model: str, batch: int, steps: int) -> list[object]:
    return ["--model", model, "--batch-size", batch, "--warmup", 1 + steps // 5, "--steps", steps]


def training(model: str, batch: int, steps: int, *goals: float, precision: str = "fp32") -> Row:
    flags = [*step_flags(model, batch, steps), "--precision", precision]
    no_dropout = ["--dropout", 0] if model == "transformer" else []
    return Row(f"{model}, batch {batch}", partial(bench, *flags, *no_dropout),
               {"PyTorch": partial(peer, "torch_step.py", *flags)}, *goals)


def inference(model: str, batch: int, steps: int, precision: str) -> Row:
    flags = step_flags(model, batch, steps)
    onnx_runtime, open_vino = (partial(peer, "runtime_inference.py", *flags, "--runtime", name)
                               for name in ("onnxruntime", "openvino"))
    peers: dict[str, dict[str, Run]] = {
        "fp32": {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino},
        "int8": {"ONNX Runtime": partial(onnx_runtime, "--int8")},
        "bf16": {"OpenVINO": partial(open_vino, "--precision", "bf16"),
                 "PyTorch": partial(peer, "torch_step.py", *flags, "--precision", "bf16", "--inference")}}
    return Row(f"{model}, batch {batch}, {precision}", partial(bench, *flags, "--inference", "--precision", precision),
               peers[precision], 1.2)


@cache
def t5_small() -> str:
    from huggingface_hub import snapshot_download
    return snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "spiece.model", "model.safetensors"])


def translation(sentences: Path | None, precision: str, title: str, count: int, beam: int, batch: int) -> Row:
    flags = ["--prefix", PREFIX, "--beam", beam, "--batch-size", batch]

    def text() -> str:
        assert sentences
        return "".join(line + "\n" for line in sentences.read_text(encoding="utf-8").splitlines()[:count])

    def ours() -> Figures:
        """The peer's clock starts after loading, so spool's starts once it has answered an empty line."""
        words = [SPOOL, "translate", "--weights", t5_small(), *flags, "--precision", precision, "--device", "cpu"]
        with subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
            assert job.stdin and job.stdout
            job.stdin.write(b"\n")
            job.stdout.readline()
            start = time.perf_counter()
            job.stdin.write(text().encode())
            job.stdin.close()
            lines = job.stdout.read().count(b"\n")
            seconds = time.perf_counter() - start
            _, status, usage = os.wait4(job.pid, 0)
        if status != 0:
            raise RuntimeError("`spool translate` failed")
        return {"samples_per_second": lines / seconds, "peak_rss_mib": usage.ru_maxrss / 1024}

    def theirs(streams: int) -> Figures:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_text(text(), encoding="utf-8")
            return peer("ct2_translate.py", t5_small(), file.name, *flags, "--streams", streams,
                        "--precision", precision.replace("fp", "float"))

    return Row(f"{title}, {precision}", ours,
               {f"CTranslate2, `--streams {streams}`": partial(theirs, streams)
                for streams in {1, len(os.sched_getaffinity(0))}}, 1.2, 1)


@contextmanager
def thinned(pictures: Path | None, every: int) -> Iterator[tuple[Path, int]]:
    """A temporary copy of one picture in `every` of each class, and the number of its pictures."""
    assert pictures
    files = [file for split in ("train", "test") for folder in (pictures / split).glob("*/")
             for file in sorted(folder.glob("*"))[::every]]
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "pictures"
        for file in files:
            copy = data / file.relative_to(pictures)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        yield data, len(files)


def classifier(pictures: Path | None, every: int) -> Row:
    def ours() -> Figures:
        with thinned(pictures, every) as (data, count):
            lines, seconds, peak = spool("train", data, "--out", data.parent / "run")
        return {"samples_per_second": count / seconds, "peak_rss_mib": peak,
                "test_accuracy": lines[-1]["test_accuracy"]}

    def theirs() -> Figures:
        with thinned(pictures, every) as (data, count):
            figures = peer("torch_features.py", data)
        return figures | {"samples_per_second": count / figures["seconds_with_test"]}

    return Row("`spool train FOLDER`", ours, {"PyTorch and scikit-learn": theirs}, 1 / 0.85, 1)


def budget(name: str, other: Callable[..., Figures]) -> Row:
    flags = step_flags("resnet50", 16, 3)
    return Row("resnet50, batch 16, within 1 GiB", partial(bench, *flags, "--memory-budget", "1GiB"),
               {name: partial(other, *flags)})


# The batch, the timed steps, and the goals in float32.
NETWORKS = {"resnet50": (32, 3, [1.5]), "resnet56": (128, 5, [2.0]), "vgg16": (16, 3, [3.0]),
            "mobilenet_v2": (32, 5, [2.0]), "vit_b_32": (32, 3, [1.25]), "seq2seq": (64, 9, [1.2]),
            "transformer": (128, 9, [1.5, 0.5])}
# The title, the number of sentences, the beam and the batch.
SEARCHES = {"greedy": ("greedy, batch 32", 128, 1, 32), "beam": ("beam 4, batch 32", 128, 4, 32),
            "single": ("greedy, batch 1", 16, 1, 1)}


def parts(sentences: Path | None, pictures: Path | None) -> dict[str, dict[str, Row]]:
    """The rows, by name, of the table under each of the page's `<!-- part -->` comments."""
    return {
        "training": {f"train-{model}": training(model, batch, steps, *goals)
                     for model, (batch, steps, goals) in NETWORKS.items()},
        "inference": {"infer-resnet50-1": inference("resnet50", 1, 40, "fp32"),
                      "infer-resnet50-32": inference("resnet50", 32, 3, "fp32"),
                      "infer-vit-fp32": inference("vit_b_16", 8, 3, "fp32"),
                      "infer-vit-int8": inference("vit_b_16", 8, 5, "int8")},
        "translation": {f"t5-{name}-{precision}": translation(sentences, precision, *search)
                        for precision in ("fp32", "int8") for name, search in SEARCHES.items()},
        "budget": {"budget-cost": budget("spool with no budget", bench),
                   "budget-pytorch": budget("PyTorch with checkpoints", partial(peer, "torch_step.py", "--recompute"))},
        "pictures": {"folder": classifier(pictures, 10)}}


def extras(pictures: Path | None) -> dict[str, Row]:
    """Rows that are not on the page, and are measured only when they are named."""
    return {"whole-folder": classifier(pictures, 1),
            **{f"bf16-train-{model}": training(model, *sizes[:2], precision="bf16")
               for model, sizes in NETWORKS.items()},
            "bf16-infer-resnet50-1": inference("resnet50", 1, 40, "bf16"),
            "bf16-infer-resnet50-32": inference("resnet50", 32, 3, "bf16")}
