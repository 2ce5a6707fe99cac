"""ONNX files as people publish them: old opsets, other heads, backbones and text encoders."""

import re
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import transformers
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import models

from conftest import photograph, spool
from test_onnx import PAGE, error_of

pytestmark = pytest.mark.filterwarnings("ignore")
node = helper.make_node
AS_IT_IS = ["--mean", 0, "--std", 1]
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def graph_file(file, nodes, shape, opset=17, kind=onnx.TensorProto.FLOAT, **weights):
    """From x to y."""
    graph = helper.make_graph(nodes, "net", [helper.make_tensor_value_info("x", kind, shape)],
                              [onnx.ValueInfoProto(name="y")],
                              [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), file)
    return file


def normal(*shape):
    return torch.randn(shape).numpy()


def theirs(file, **inputs):
    return onnxruntime.InferenceSession(file).run(None, {name: np.asarray(x) for name, x in inputs.items()})


FLOATS, WHOLE = normal(4, 4), np.array([[2**40 + 1, -3], [5, 2**40]])
ODD = {
    "a bias for each row": ([node("Gemm", ["x", "w", "b"], ["y"])], FLOATS, {"w": FLOATS, "b": normal(4, 1)}),
    "nearest from 28 to 46": ([node("Resize", ["x", "", "", "to"], ["y"], nearest_mode="floor",
                                    coordinate_transformation_mode="asymmetric")],
                              normal(1, 2, 28, 28), {"to": [1, 2, 46, 46]}),
    "integer powers": ([node("Pow", ["x", "two"], ["y"])], WHOLE % 99991, {"two": 2}),
    "the largest integer": ([node("ReduceMax", ["x"], ["y"])], WHOLE, {}),
    "a cast like booleans": ([node("CastLike", ["x", "true"], ["b"]), node("Cast", ["b"], ["y"], to=1)], FLOATS,
                             {"true": True}),
    "a norm along no axis": ([node("ReduceL2", ["x"], ["y"], noop_with_empty_axes=1)], FLOATS, {}),
    "weights in float16": ([node("Cast", ["w"], ["v"], to=1), node("MatMul", ["x", "v"], ["y"])], FLOATS,
                           {"w": FLOATS.astype(np.float16)}),
}


@pytest.mark.parametrize("name", ODD)
def test_an_unusual_form_gives_onnx_runtimes_numbers(name, probe, tmp_path):
    nodes, x, weights = ODD[name]
    file = graph_file(tmp_path / "net.onnx", nodes, x.shape, 18, helper.np_dtype_to_tensor_dtype(x.dtype), **weights)
    ours, (exact,) = probe("onnx_run", {"x": torch.tensor(x)}, file=file)["y"].numpy(), theirs(file, x=x)
    np.testing.assert_allclose(ours, exact, rtol=1e-5 if x.dtype.kind == "f" else 0, atol=1e-6)


@pytest.mark.parametrize(("one", "weight"), [(node("LayerNormalization", ["x", "w"], ["y"]), normal(4, 1)),
                                             (node("Mod", ["x", "w"], ["y"]), np.float32("inf"))])
def test_what_spool_would_get_wrong_is_refused(one, weight, probe, tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        probe("onnx_run", {"x": torch.tensor(FLOATS)}, file=graph_file(tmp_path / "n.onnx", [one], (4, 4), w=weight))
    assert f"{one.op_type} node" in capfd.readouterr().err


@pytest.mark.parametrize("opset", [7, 9, 12, 22])
def test_a_classifier_of_any_opset_takes_pictures_without_channels(opset, tmp_path):
    nodes = [node("Reshape", ["x", "image"], ["a"]), node("Conv", ["a", "filters"], ["b"]), node("Selu", ["b"], ["c"]),
             node("LRN", ["c"], ["d"], size=3, alpha=0.5),
             node("MaxPool", ["d"], ["e"], kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
             node("AveragePool", ["e"], ["f"], kernel_shape=[3, 3], strides=[2, 2], pads=[0, 1, 1, 0]),
             node("Flatten", ["f"], ["g"]), node("Gemm", ["g", "w", "bias"], ["h"]), node("Softmax", ["h"], ["y"])]
    file = graph_file(tmp_path / "net.onnx", nodes, ("n", 28, 28), opset, image=[-1, 1, 28, 28],
                      filters=normal(4, 1, 3, 3), w=normal(144, 3) / 12, bias=normal(3))
    picture = photograph(28, 28).convert("L")
    picture.save(tmp_path / "one.png")
    exact = theirs(file, x=np.asarray(picture, np.float32)[None] / 255)[0][0]
    for guess in spool("predict", "--model", file, *AS_IT_IS, tmp_path / "one.png")["top"]:
        assert abs(guess["probability"] - exact[guess["index"]]) < 1e-4


class JoinedHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.first, self.second = nn.Linear(8, 2), nn.Linear(8, 5)

    def forward(self, x):
        return torch.cat([self.first(self.body(x)), self.second(self.body(x))], 1)


PUBLISHED = {
    "squeezenet": models.squeezenet1_1,
    "joined heads": JoinedHeads,
    "convnext without a head": lambda: timm.create_model("convnext_atto", depths=(1, 1, 1, 1), num_classes=0),
    "timm's vit without a head": lambda: timm.create_model("vit_tiny_patch16_224", depth=1, img_size=64, num_classes=0),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TINY, image_size=64, num_labels=7)),
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TINY, image_size=96, patch_size=16)),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_network_is_fine_tuned_by_the_manuals_lines(name, labelled, probe):
    model, file, run = PUBLISHED[name]().eval(), labelled / "net.onnx", labelled / "tuned"
    export = re.search(r"torch\.onnx\.export.*", PAGE).group().replace("net.onnx", str(file))
    exec(export, {"torch": torch, "model": model})  # noqa: S102
    session, images = onnxruntime.InferenceSession(file), torch.randn(2, 3, 64, 64)
    given, output = {session.get_inputs()[0].name: images}, session.get_outputs()[0]
    exact = theirs(file, **given)[0]
    assert error_of(probe("onnx_run", given, file=file)[output.name], exact) < 1e-4
    if name in ("squeezenet", "joined heads", "vit"):
        photograph(64, 64).save(labelled / "one.png")
        pixels = np.asarray(Image.open(labelled / "one.png"), np.float32).transpose(2, 0, 1)[None].repeat(2, 0) / 255
        shares = torch.tensor(theirs(file, **dict.fromkeys(given, pixels))[0][0]).softmax(0)
        for guess in spool("predict", "--model", file, *AS_IT_IS, labelled / "one.png")["top"]:
            assert abs(guess["probability"] - shares[guess["index"]]) < 1e-4

    spool("train", "--model", file, "--data", labelled / "folders", "--epochs", 2, "--dropout", 0.1, "--out", run)
    file.unlink()
    top = spool("predict", "--weights", run, next((labelled / "folders" / "a").iterdir()))["top"]
    assert sorted(guess["label"] for guess in top) == ["a", "b", "c"]


def test_weights_are_told_from_constants_by_their_use(labelled):
    class Net(JoinedHeads):
        def __init__(self):
            super().__init__()
            self.mask_token = nn.Parameter(torch.randn(8))
            self.register_buffer("spread", torch.rand(8) + 1)

        def forward(self, x):
            return self.second((self.body(x) + self.mask_token) / self.spread)

    model, file = Net().eval(), labelled / "net.onnx"
    torch.onnx.export(model, (torch.randn(2, 3, 32, 32),), file, dynamo=False)
    said = spool("train", "--model", file, "--data", labelled / "folders", "--steps", 3, "--optimizer", "adam",
                 "--freeze", "body", "--out", labelled / "tuned", text=True)
    state = load_file(labelled / "tuned" / "model.safetensors")
    assert not torch.equal(state["mask_token"], model.mask_token) and "spread" not in state
    assert torch.equal(state["body.0.weight"], model.body[0].weight) and "random" not in said


@pytest.mark.parametrize("flags", [{"dynamo": False, "opset_version": 14}, {}, {"opset_version": 23}], ids=str)
def test_a_text_encoder_takes_tokens_of_any_length(flags, probe, tmp_path):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.BertModel(transformers.BertConfig(**TINY, vocab_size=50))

        def forward(self, input_ids, attention_mask):
            return self.bert(input_ids, attention_mask).to_tuple()

    model, file = Encoder().eval(), tmp_path / "net.onnx"
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)

    def batch(count, length):
        return {"input_ids": torch.randint(50, (count, length)),
                "attention_mask": (torch.arange(length) < length - torch.arange(count)[:, None]).long()}

    names = list(batch(2, 9))
    torch.onnx.export(model, (), file, kwargs=batch(2, 9), input_names=names, output_names=["tokens", "pooled"],
                      dynamic_axes={name: {0: "n", 1: "length"} for name in names}, verbose=False, **flags)
    for given in batch(3, 5), batch(1, 70):
        ours, exact = probe("onnx_run", given, file=file), model(**given)
        assert error_of(ours["tokens"], exact[0].detach()) < 1e-4
        assert error_of(ours["pooled"], exact[1].detach()) < 1e-4


def test_an_exported_encoder_takes_any_length_in_onnx_runtime(probe, tmp_path):
    tokens = torch.randint(9, (3, 23))
    mask = (torch.arange(23) < torch.tensor([[23], [4], [11]])).long()
    ours = probe("export_encoder", {"tokens": tokens, "mask": mask}, file=tmp_path / "net.onnx")
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    again = probe("onnx_run", {"tokens": tokens, "mask": mask}, file=tmp_path / "net.onnx")
    for name, found in zip(["mean", "states"], theirs(tmp_path / "net.onnx", tokens=tokens, mask=mask)):
        assert error_of(found, ours[name]) < 1e-5 and error_of(again[name], ours[name]) < 1e-5
