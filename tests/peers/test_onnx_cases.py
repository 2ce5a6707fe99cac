"""ONNX's own operator cases and model-zoo graphs: spool gives each one's result or refuses it."""

import collections
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from conftest import BUILD

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.skipif(not os.environ.get("SPOOL_SLOW"), reason="slow")]


def outcome(model, inputs, expected, folder):
    """"right", "refused", or what is wrong."""
    if not all(isinstance(one, np.ndarray | np.generic) and one.dtype.kind in "fiub" for one in inputs):
        inputs = [np.zeros(1) for _ in inputs]  # spool has no such tensors, and so must refuse the graph
    weights = {one.name for one in model.graph.initializer}
    names = [one.name for one in model.graph.input if one.name not in weights]
    onnx.save(model, folder / "case.onnx")
    save_file({name: np.array(one, np.float32 if one.dtype.kind == "f" else np.int64, order="C")
               for name, one in zip(names, inputs)}, folder / "in", {"file": str(folder / "case.onnx")})
    run = subprocess.run([BUILD / "tests" / "peer_probe", "onnx_run", folder / "in", folder / "out"],
                         capture_output=True, timeout=60, check=False)
    if run.returncode != 0:
        return "refused" if run.returncode == 1 else f"status {run.returncode}"
    found = load_file(folder / "out")
    for port, exact in zip(model.graph.output, expected):
        exact = onnx.numpy_helper.to_array(exact) if isinstance(exact, onnx.TensorProto) else np.asarray(exact)
        ours, tolerance = found[port.name], 1e-2 if exact.dtype.itemsize == 2 else 1e-3
        if ours.shape != exact.shape or (ours.dtype.kind == "i" and exact.dtype.kind == "f"):
            return f"{port.name} is {ours.dtype} {ours.shape}, not {exact.dtype} {exact.shape}"
        if not (np.array_equal(ours, exact) if exact.dtype.kind in "iub" else
                np.allclose(ours, exact.astype(np.float32), tolerance, tolerance / 10, equal_nan=True)):
            return f"{port.name} has other numbers"
    return "right"


def with_constants(model, inputs):
    """The case with all inputs but the first in the file, where published graphs have their weights and sizes."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(value), port.name)
                                   for port, value in zip(model.graph.input[1:], inputs[1:]))
    return model


def test_each_operator_case_is_right_or_refused(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    results = {}
    for case in collect_testcases(None):
        if case.name in ("test_training_dropout", "test_training_dropout_default"):
            continue  # these expect NumPy's random numbers
        inputs, expected = case.data_sets[0]
        results[case.name] = outcome(case.model, inputs, expected, tmp_path)
        if len(inputs) > 1 and all(isinstance(one, np.ndarray | np.generic) for one in inputs):
            again = outcome(with_constants(case.model, inputs), inputs[:1], expected, tmp_path)
            if again != "refused" and results[case.name] in ("right", "refused"):
                results[case.name] = again
    counts = collections.Counter(results.values())
    print(f"{counts['right']} right, {counts['refused']} refused, of {len(results)}")
    assert not {name: result for name, result in results.items() if result not in ("right", "refused")}
    assert counts["right"] >= 850


@pytest.mark.parametrize("file", sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx")),
                         ids=lambda file: file.stem)
def test_the_model_zoos_graphs_give_onnx_runtimes_answers(file, tmp_path):
    """The package has them without their weights, which nodes fill with a constant. They get random ones."""
    model, random = onnx.load(file), np.random.default_rng(0)
    shapes = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weight = random.uniform(-1, 1, shape) * (3 / np.prod(shape[1:])) ** 0.5 if np.prod(shape[1:]) > 1 \
            else random.uniform(0.5, 1, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        model.graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    image = random.normal(size=(1, 3, 224, 224)).astype(np.float32)
    assert outcome(model, [image], session.run(None, {session.get_inputs()[0].name: image}), tmp_path) == "right"
