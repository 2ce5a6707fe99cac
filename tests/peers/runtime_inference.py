#!/usr/bin/env python3
"""Times a torchvision model's inference in ONNX Runtime or OpenVINO, and prints one JSON line.

The ONNX file is exported on first use, by a process of its own, so that PyTorch does not count in the peak memory.
It needs the packages in requirements.txt and runtimes.txt.
"""
import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy

EXPORT = """
import sys, torch, torchvision
torch.backends.mha.set_fastpath_enabled(False)  # its fused op has no ONNX form
model = torchvision.models.get_model(sys.argv[1]).eval()
torch.onnx.export(model, torch.randn(int(sys.argv[2]), 3, 224, 224), sys.argv[3], input_names=["x"], dynamo=False)
"""
QUANTISE = """
import sys
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic(sys.argv[1], sys.argv[2], op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)
"""


def onnx_runtime(path: Path, threads: int) -> Callable[[numpy.ndarray], object]:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})


def open_vino(path: Path, threads: int, bf16: bool) -> Callable[[numpy.ndarray], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report the import to its makers
    import openvino
    options = {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32", "INFERENCE_NUM_THREADS": threads}
    return openvino.Core().compile_model(path, "CPU", options).create_infer_request().infer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", choices=["onnxruntime", "openvino"], required=True)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--warmup", type=int, default=3)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--int8", action="store_true", help="dense layers, by ONNX Runtime's dynamic quantisation")
    args = parser.parse_args()
    bf16 = args.precision == "bf16"
    if bf16 and args.runtime != "openvino":
        parser.error("only OpenVINO has bf16")

    path = Path(tempfile.gettempdir()) / f"peer-{args.model}-{args.batch_size}.onnx"
    if not path.exists():
        subprocess.check_call([sys.executable, "-W", "ignore", "-c", EXPORT, args.model, str(args.batch_size), path])
    if args.int8:
        plain, path = path, path.with_suffix(".int8.onnx")
        if not path.exists():
            subprocess.check_call([sys.executable, "-W", "ignore", "-c", QUANTISE, plain, path])
    threads = len(os.sched_getaffinity(0))
    run = onnx_runtime(path, threads) if args.runtime == "onnxruntime" else open_vino(path, threads, bf16)
    x = numpy.random.default_rng(0).standard_normal((args.batch_size, 3, 224, 224), dtype=numpy.float32)
    seconds = []
    for _ in range(args.warmup + args.steps):
        start = time.perf_counter()
        run(x)
        seconds.append(time.perf_counter() - start)
    step = statistics.median(seconds[args.warmup:])
    print(json.dumps({
        "peer": f"{args.runtime} {args.precision}" + " int8" * args.int8,
        "model": args.model, "batch_size": args.batch_size,
        "step_seconds": round(step, 5), "samples_per_second": round(args.batch_size / step, 2),
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}))


if __name__ == "__main__":
    main()
