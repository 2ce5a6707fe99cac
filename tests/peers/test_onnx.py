"""ONNX files from PyTorch's exporters against PyTorch, and ours against ONNX Runtime and OpenCV."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import models, ops

from conftest import BUILD, EMULATED, photograph, relative_error, spool

pytestmark = pytest.mark.filterwarnings("ignore")
SLOW = bool(os.environ.get("SPOOL_SLOW"))
PAGE = (Path(__file__).resolve().parents[2] / "docs" / "onnx.md").read_text()
KEEPING = {"old": {"dynamo": False, "do_constant_folding": False, "opset_version": 14}, "new": {"optimize": False}}
FOLDING = {"old": {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}},
           "new": {"dynamic_shapes": ({0: torch.export.Dim("n")},), "opset_version": 21}}
Block = models.convnext.CNBlockConfig


class UnitLength(nn.Module):
    def forward(self, x):
        return x / (x.norm(dim=1, keepdim=True) + 0.1)


def other_norms():
    return nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.GroupNorm(2, 8), nn.GELU(), nn.Conv2d(8, 6, 5, 4),
                         nn.InstanceNorm2d(6, affine=True), UnitLength(), nn.Flatten(), nn.Linear(96, 10))


SMALL = {"norms": other_norms,
         "shufflenet": lambda: models.ShuffleNetV2([1, 2, 2], [8, 16, 32, 64, 64], num_classes=10),
         "densenet": lambda: models.DenseNet(8, (2, 2), 16, num_classes=10),
         "convnext": lambda: models.ConvNeXt([Block(16, 32, 2), Block(32, None, 1)], layer_scale=0.5, num_classes=10),
         "vit": lambda: models.VisionTransformer(80, 16, 2, 4, 32, 64, num_classes=10)}
WHOLE = ["efficientnet_b0", "mobilenet_v3_small", "densenet121", "shufflenet_v2_x0_5", "squeezenet1_1", "googlenet",
         "convnext_tiny", "vit_b_32", "inception_v3"]
FAMILIES = ["resnet18", "resnet50-v1", "resnext50_32x4d", "resnet20", "vgg11_bn", "mobilenet_v2", "vit_b_32"]


def network(name):
    """With no random layers, and numbers as after training. Most ReLUs are open, so few can flip."""
    more = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    more |= {"image_size": 96} if name.startswith("vit_") else {}
    model = SMALL[name]() if name in SMALL else models.get_model(name, num_classes=10, **more)
    for module in model.modules():
        if isinstance(module, nn.Dropout | ops.StochasticDepth):
            module.p = 0
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.uniform_(module.bias, 1, 2)
    for parameter in model.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.05)
    images = torch.randn(4, 3, *[96 if name in WHOLE else 80] * 2)
    torch.optim.swa_utils.update_bn([images], model)
    return model.eval(), images


def error_of(found, exact):
    """As a share of the range."""
    found, exact = np.asarray(found), np.asarray(exact)
    assert found.shape == exact.shape
    return np.abs(found - exact).max() / np.ptp(exact)


def in_onnx_runtime(file, inputs):
    onnx.checker.check_model(file, full_check=True)
    return onnxruntime.InferenceSession(file).run(None, {"input": np.asarray(inputs)})[0]


@pytest.mark.parametrize(("name", "flags"), [
    *(pytest.param(name, KEEPING[exporter], id=f"{name}-{exporter}")
      for name in list(SMALL) + (WHOLE if SLOW else []) for exporter in KEEPING),
    pytest.param("norms", KEEPING["new"] | {"opset_version": 21}, id="norms-opset21"),  # with GroupNormalization
])
def test_an_imported_network_takes_pytorchs_step(name, flags, probe, tmp_path):
    (model, images), labels, file = network(name), torch.arange(4), tmp_path / "net.onnx"
    torch.onnx.export(model, (images[:2],), file, verbose=False, **flags)  # at another, fixed batch size
    start = {key: value.double() for key, value in model.state_dict().items()}
    with torch.no_grad():
        before = model.double()(images.double())
    F.cross_entropy(model.train()(images.double()), labels).backward()
    rate = 0.02 / max(1.0, nn.utils.get_total_norm([one.grad for one in model.parameters()]).item())
    torch.optim.SGD(model.parameters(), rate).step()
    with torch.no_grad():
        after = model.eval()(images.double())

    ours = probe("onnx_step", {"inputs": images.permute(0, 2, 3, 1), "labels": labels}, file=file, rate=rate,
                 again=tmp_path / "again.onnx")
    assert error_of(ours["before"], before) < 1e-4
    assert error_of(in_onnx_runtime(tmp_path / "again.onnx", images), before) < 1e-4
    assert relative_error(ours.pop("after") - ours.pop("before"), after - before) < 2e-2
    theirs = {key: value for key, value in model.state_dict().items() if value.is_floating_point()}
    numbers = sum(one.numel() for one in ours.values() if one.is_floating_point())
    assert numbers == sum(one.numel() for one in theirs.values())
    named = [key for key in theirs if key in ours and ours[key].shape == theirs[key].shape]
    assert len(named) >= 0.8 * len(theirs)
    for keys in ([key for key in named if ("running" in key) == statistics] for statistics in (False, True)):
        if keys:
            moved = [torch.cat([(state[key] - start[key]).flatten() for key in keys]) for state in (ours, theirs)]
            assert relative_error(*moved) < 2e-2 or moved[1].abs().max() < 1e-4


@pytest.mark.parametrize("exporter", FOLDING)
@pytest.mark.parametrize("name", list(SMALL) + WHOLE if SLOW else ["shufflenet", "vit"])
def test_a_folded_network_gives_pytorchs_logits(name, exporter, probe, tmp_path):
    model, images = network(name)
    torch.onnx.export(model, (images[:2],), tmp_path / "net.onnx", verbose=False, **FOLDING[exporter])
    ours = probe("onnx_step", {"inputs": images.permute(0, 2, 3, 1)}, file=tmp_path / "net.onnx")
    assert error_of(ours["before"], model.double()(images.double()).detach()) < 1e-4


def test_a_fresh_networks_batch_norms_stay_apart(probe, tmp_path):
    model = nn.Sequential(*(ops.Conv2dNormActivation(3, 3) for _ in range(3)), nn.Flatten(), nn.Linear(192, 4))
    images, labels = torch.randn(4, 3, 8, 8), torch.arange(4)
    torch.onnx.export(model.eval(), (images,), tmp_path / "net.onnx", **KEEPING["old"])
    assert any(node.op_type == "Identity" for node in onnx.load(tmp_path / "net.onnx").graph.node)
    ours = probe("onnx_step", {"inputs": images.permute(0, 2, 3, 1), "labels": labels}, file=tmp_path / "net.onnx",
                 rate=0.5)
    F.cross_entropy(model.train()(images), labels).backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    for key, value in model.state_dict().items():
        assert not value.is_floating_point() or relative_error(ours[key], value) < 1e-4, key


@pytest.mark.parametrize("name", FAMILIES if SLOW else ["resnet18", "resnet20", "mobilenet_v2"])
def test_a_family_exports(name, labelled, probe):
    spool("train", "--model", name, "--data", labelled / "folders", "--image-size", 64, "--steps", 2, "--batch-size", 5,
          "--learning-rate", 1e-4, "--out", labelled / "run")
    file, images = labelled / "net.onnx", torch.randn(3, 3, 64, 64)
    spool("export", "--weights", labelled / "run", "--out", file)
    ours = probe("classify", {"inputs": images.permute(0, 2, 3, 1)}, file=labelled / "run" / "model.safetensors")
    assert error_of(in_onnx_runtime(file, images), ours["logits"]) < 1e-4
    if name == "resnet18":
        net = cv2.dnn.readNetFromONNX(str(file))
        net.setInput(images.numpy())
        assert error_of(net.forward(), ours["logits"]) < 1e-4


def test_a_programs_own_network_exports(labelled):
    def own(*words):
        program = BUILD / "apps" / "examples" / "own_program"
        return json.loads(subprocess.check_output([program, *words, "--json"], cwd=labelled))

    own("train", "--model", "small_cnn", "--data", "folders", "--mean", "0", "--std", "1", "--device", "cpu",
        "--out", "run")
    own("export", "--weights", "run", "--out", "net.onnx")
    photograph(32, 32).save(labelled / "one.png")
    pixels = np.asarray(Image.open(labelled / "one.png"), np.float32).transpose(2, 0, 1)[None] / 255
    theirs = torch.tensor(in_onnx_runtime(labelled / "net.onnx", pixels)[0]).double().log_softmax(0)
    top = own("predict", "--weights", "run", "--device", "cpu", "one.png")["top"]
    ours = {guess["index"]: guess["probability"] for guess in top}
    assert error_of(np.log([ours[index] for index in range(3)]), theirs) < 1e-4


@pytest.mark.skipif(not SLOW or not EMULATED.exists(), reason="slow, and needs the emulator of CUDA")
@pytest.mark.parametrize("name", SMALL)
def test_an_imported_network_takes_the_cpus_step_on_the_gpu(name, labelled):
    model, images = network(name)
    torch.onnx.export(model, (images[:2],), labelled / "net.onnx", verbose=False, **KEEPING["old"])

    def weights(run, device, rate):
        subprocess.run([EMULATED, "train", "--model", "net.onnx", "--data", "folders", "--batch-size", "4",
                        "--steps", "1", "--optimizer", "sgd", "--learning-rate", rate, "--device", device,
                        "--out", run], cwd=labelled, check=True)
        state = load_file(labelled / run / "model.safetensors")
        return torch.cat([state[key].flatten() for key in sorted(state) if state[key].is_floating_point()])

    start = weights("start", "cpu", "0")
    assert relative_error(weights("gpu", "cuda", "0.1") - start, weights("cpu", "cpu", "0.1") - start) < 2e-2


def test_the_examples_export(probe, tmp_path):
    subprocess.run([BUILD / "apps" / "examples" / "unet", "5"], cwd=tmp_path, check=True)
    images = torch.rand(3, 1, 48, 48)
    ours = probe("onnx_step", {"inputs": images.permute(0, 2, 3, 1)}, file=tmp_path / "unet.onnx")["before"]
    assert error_of(in_onnx_runtime(tmp_path / "unet.onnx", images), ours.permute(0, 3, 1, 2)) < 1e-4


@pytest.mark.parametrize("resize", ["squash", "crop"])
@pytest.mark.parametrize("size", [(40, 50), (333, 121), (20, 20)])
def test_a_graph_with_preprocessing_gives_predicts_probabilities(size, resize, labelled):
    photograph(*size).save(labelled / "one.png")
    model = ["--weights", labelled, "--resize", resize]
    spool("export", *model, "--out", labelled / "net.onnx", "--with-preprocessing")
    logits = in_onnx_runtime(labelled / "net.onnx", np.asarray(Image.open(labelled / "one.png"))[None])[0]
    for guess in spool("predict", *model, labelled / "one.png")["top"]:
        assert abs(guess["probability"] - torch.tensor(logits).softmax(0)[guess["index"]]) < 3e-3


def test_the_manuals_commands_run(labelled):
    (labelled / "folders").rename(labelled / "photos")
    photograph(90, 70).save(labelled / "cat.jpg")
    printed = []
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", PAGE, re.DOTALL):
        shell = ["bash", "-ec", code.replace("./run", str(BUILD / "spool"))]
        words = shell if language == "sh" else [sys.executable, "-c", code]
        printed.append(subprocess.check_output(words, cwd=labelled))
    best = spool("predict", "--weights", labelled / "runs" / "photos", labelled / "cat.jpg")["top"][0]
    assert printed[-1].decode().strip() == best["label"]
    session = onnxruntime.InferenceSession(labelled / "shipped.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["spool.model"])["classes"] == ["a", "b", "c"]
