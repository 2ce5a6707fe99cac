"""Files that PyTorch, NumPy and Pillow really write."""

import argparse
import os
import pickle
import re

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

from conftest import photograph, spool


@pytest.fixture
def predict(tmp_path):
    photograph(60, 50).save(tmp_path / "a.png")

    def run(weights, **options):
        return spool("predict", "--model", "resnet18", "--image-size", 32, "--weights", weights, tmp_path / "a.png",
                     **options)

    return run


def test_every_way_of_saving_gives_the_same_answers(tmp_path, predict):
    model = torchvision.models.resnet18(num_classes=7)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(2, 3, 32, 32)).sum().backward()
    optimizer.step()
    state = model.state_dict()
    save_file(state, tmp_path / "clean.safetensors")
    expected = predict(tmp_path / "clean.safetensors")
    strided = {name: tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor
               for name, tensor in state.items()}
    checkpoint = {"epoch": 3, "best": np.float64(0.5), "optimizer": optimizer.state_dict(), "model": strided}
    wrapped = {"state_dict": {"module." + name: tensor for name, tensor in state.items()}
               | {"module.mask": torch.ones(2, dtype=torch.bool)}}
    for value, protocol in [(state, 2), (checkpoint, 2), (wrapped, 4), (checkpoint, 5)]:
        for zipped in (True, False):
            torch.save(value, tmp_path / "w.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
            assert predict(tmp_path / "w.pth") == expected
    save_file(wrapped["state_dict"], tmp_path / "mask.safetensors")
    assert "mask" in predict(tmp_path / "mask.safetensors", text=True)


def test_unknown_objects_beside_the_weights_are_ignored_and_never_run(tmp_path, predict):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    state = torchvision.models.resnet18(num_classes=7).state_dict()
    torch.save(state, "clean.pth")
    torch.save({"model": state, "args": argparse.Namespace(rate=0.1), "class": argparse.HelpFormatter,
                "call": MakesAFolder()}, "checkpoint.pth")
    assert predict("checkpoint.pth") == predict("clean.pth")
    assert not (tmp_path / "made").exists()


def test_the_advice_on_a_pickled_model_works(predict):
    model = torchvision.models.resnet18(num_classes=7)
    torch.save(model, "whole.pt")
    assert 'torch.save(model.state_dict(), "weights.pth")' in predict("whole.pt", status=2)
    torch.save(model.state_dict(), "weights.pth")
    assert len(predict("weights.pth")["top"]) == 5


def transformers_name(name):
    """The name that Hugging Face's ResNetForImageClassification has for one of torchvision's."""
    if name.startswith("fc."):
        return name.replace("fc", "classifier.1")
    kind = "convolution" if re.search(r"conv|downsample\.0", name) else "normalization"
    parts = name.split(".")
    if not name.startswith("layer"):
        return f"resnet.embedder.embedder.{kind}.{parts[-1]}"
    layer = "shortcut" if parts[2] == "downsample" else f"layer.{int(parts[2][-1]) - 1}"
    return f"resnet.encoder.stages.{int(parts[0][-1]) - 1}.layers.{parts[1]}.{layer}.{kind}.{parts[-1]}"


def test_a_resnet_of_transformers_loads(tmp_path, predict):
    state = torchvision.models.resnet18(num_classes=7).state_dict()
    save_file(state, tmp_path / "clean.safetensors")
    (tmp_path / "hub").mkdir()
    torch.save({transformers_name(name): tensor for name, tensor in state.items()}, tmp_path / "hub/pytorch_model.bin")
    assert predict(tmp_path / "hub") == predict(tmp_path / "clean.safetensors")
    assert "transformers" in predict(tmp_path / "hub", text=True)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_cifar_gives_the_same_loss_pickled_and_binary(tmp_path, protocol):
    pixels, labels = np.random.default_rng(0).integers(256, size=(6, 3072), dtype=np.uint8), [3, 1, 4, 1, 5, 9]
    for folder in ("python", "binary"):
        (tmp_path / folder).mkdir()
    (tmp_path / "python/data_batch_1").write_bytes(pickle.dumps({b"data": pixels, b"labels": labels}, protocol))
    (tmp_path / "binary/data_batch_1.bin").write_bytes(np.c_[np.uint8(labels), pixels].tobytes())
    losses = [spool("train", "--model", "resnet20", "--data", tmp_path / folder)["loss"]
              for folder in ("python", "binary")]
    assert losses[0] == losses[1]


def test_webp_gives_the_pixels_that_pillow_decodes(labelled):
    for options in ({"lossless": True}, {"quality": 60}):
        photograph(41, 33).save(labelled / "a.webp", **options)
        Image.open(labelled / "a.webp").save(labelled / "a.png")
        tops = [spool("predict", "--weights", labelled, labelled / name)["top"] for name in ("a.webp", "a.png")]
        assert tops[0] == tops[1]
