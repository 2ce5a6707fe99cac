"""Compares spool's results with PyTorch's. Run with pytest, after building the peer_probe target."""

import copy
import json
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision import transforms

from conftest import BUILD, relative_error
from torch_step import resnet56


def named_resnet56():
    """The timed network, with its parts under torchvision's names."""
    parts = list(resnet56())
    model = nn.Sequential()
    stages = [nn.Sequential(*parts[start:start + 9]) for start in (3, 12, 21)]
    names = ["conv1", "bn1", "relu", "layer1", "layer2", "layer3", "avgpool", "flatten", "fc"]
    for name, part in zip(names, parts[:3] + stages + parts[30:], strict=True):
        model.add_module(name, part)
    return model


def resnet50_v1():
    model = torchvision.models.resnet50()
    for stage in (model.layer2, model.layer3, model.layer4):
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    return model


class OurChoices(torch.overrides.TorchFunctionMode):
    """Opens each ReLU where spool's was open, and takes each pool's maximum where spool took it. A near tie that
    rounds the other way would otherwise move the gradients by more than most mistakes do."""

    def __init__(self, ours):
        super().__init__()

        def numbered(prefix):
            found = [ours[f"{prefix}{i}"] for i in range(sum(key.startswith(prefix) for key in ours))]
            return [tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor for tensor in found]

        self.masks, self.pooled = numbered("open."), numbered("pooled.")

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is F.max_pool2d:
            x, largest = arguments[0], function(*arguments, **options)
            _, places = function(self.pooled.pop(0), *arguments[1:], **options | {"return_indices": True})
            taken = x.flatten(2).gather(2, places.flatten(2)).view_as(largest)
            assert (largest - taken).max() < 1e-3 * x.abs().max()  # only near a tie may they differ
            return taken
        if function not in (F.relu, torch.relu, torch.Tensor.relu, torch.Tensor.relu_):
            return function(*arguments, **(options or {}))
        x, mask = arguments[0], self.masks.pop(0).bool()
        assert (x * (mask != (x > 0))).abs().max() < 1e-3 * x.abs().max()
        return x * mask

    def __exit__(self, *failure):
        super().__exit__(*failure)
        assert failure[0] or not (self.masks or self.pooled)


MODELS = {
    "resnet50": (torchvision.models.resnet50, 4, 224),
    "vgg16": (lambda: torchvision.models.vgg16(dropout=0), 2, 224),
    "resnet56": (named_resnet56, 16, 32),
    "resnet50-v1": (resnet50_v1, 4, 97),
    "resnet18": (torchvision.models.resnet18, 15, 75),
}


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_agree_with_float64(name, probe):
    make, batch, size = MODELS[name]
    single = make()
    double = copy.deepcopy(single).double()
    images, labels = torch.randn(batch, 3, size, size), torch.randint(10, (batch,))
    inputs = {"batch.inputs": images.permute(0, 2, 3, 1), "batch.targets": labels}
    ours = probe("image_step", single.state_dict() | inputs, model=name)

    with OurChoices(ours):
        F.cross_entropy(single(images), labels).backward()
    with OurChoices(ours):
        loss = F.cross_entropy(double(images.double()), labels)
    loss.backward()
    assert abs(ours["loss"].item() - loss.item()) < 1e-4
    errors = []
    for (key, exact), theirs in zip(double.named_parameters(), single.parameters(), strict=True):
        error, their_error = relative_error(ours[key], exact.grad), relative_error(theirs.grad, exact.grad)
        assert error <= 3e-3, key
        errors.append((error, their_error))
    for key, exact in double.named_buffers():
        assert relative_error(ours[key], exact) < 1e-3, key
    worst, their_worst = np.max(errors, 0)
    print(f"\n{name}: loss off by {abs(ours['loss'].item() - loss.item()):.1e}; "
          f"worst gradient {worst:.1e} (PyTorch in float32: {their_worst:.1e})")


@pytest.mark.parametrize("clip", [1e9, 5])
@pytest.mark.parametrize(("optimizer", "options"), [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 5e-4}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": 1}),
    ("Adam", {}),
    ("Adam", {"weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"weight_decay": 0.1, "momentum": 0.5}),
])
def test_optimizers_agree(optimizer, options, clip, probe):
    weights, gradients = torch.rand(1001) * 2 - 1, torch.randn(10, 1001) * torch.logspace(-6, 0, 1001)
    settings = {"momentum": 0, "weight_decay": 0, "nesterov": 0} | options
    inputs = {"weights": weights, "gradients": gradients}
    ours = probe("optimize", inputs, optimizer=optimizer, lr=0.01, clip=clip, **settings)
    weights.requires_grad_()
    theirs = getattr(torch.optim, optimizer)([weights], lr=0.01, **options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, len(gradients))
    for gradient in gradients:
        weights.grad = gradient.clone()
        nn.utils.clip_grad_norm_([weights], clip)
        theirs.step()
        schedule.step()
    assert (ours["weights"] - weights).abs().max() < 1e-6


def noise_picture(path, width, height):
    """Blotches with fine grain, so that both position and antialiasing show."""
    coarse = transforms.functional.resize(torch.rand(3, 9, 9), [height, width])
    transforms.functional.to_pil_image(0.8 * coarse + 0.2 * torch.rand(3, height, width)).save(path)
    return path


CROP = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])


@pytest.mark.parametrize(("width", "height"), [(500, 375), (333, 500), (100, 61), (1700, 1201)])
def test_preprocessing_agrees_with_torchvision(width, height, probe, tmp_path):
    file = noise_picture(tmp_path / "picture.png", width, height)
    difference = probe("preprocess", {}, file=file)["pixels"].numpy().astype(int) - np.array(CROP(Image.open(file)))
    assert not difference.any()


def test_torchvision_reads_our_weights_and_predicts_the_same(tmp_path):
    def spool(*words):
        return json.loads(subprocess.check_output([BUILD / "spool", *words, "--json", "--device", "cpu"]))

    trained = spool("train", "--model", "resnet18", "--data", "synthetic", "--resize", "crop", "--batch-size", "4",
                    "--steps", "3", "--out", tmp_path)
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(trained["weights"]), strict=True)
    file = noise_picture(tmp_path / "picture.png", 256, 300)
    pixels = transforms.functional.to_tensor(CROP(Image.open(file)))
    theirs = model(transforms.functional.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None])
    top = theirs[0].softmax(0).topk(5)
    ours = spool("predict", "--weights", trained["weights"], file)["top"]
    assert [guess["index"] for guess in ours] == top.indices.tolist()
    assert [guess["probability"] for guess in ours] == pytest.approx(top.values.tolist(), rel=1e-3)


def test_the_layers_for_experiments_agree(probe):
    nn, functional = torch.nn, torch.nn.functional
    net = nn.Sequential(nn.ConvTranspose2d(5, 7, (4, 3), 2, 1, (0, 1)), nn.GELU(), nn.LayerNorm(7), nn.LeakyReLU())
    nn.init.normal_(net[2].weight)
    inputs, targets = 3 * torch.randn(2, 4, 6, 5), torch.rand(2, 8, 12, 7)
    found = probe("other_layers", net.state_dict() | {"batch.inputs": inputs, "batch.targets": targets})
    y = net.double()[1:](net[0](inputs.double().permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
    loss = (functional.binary_cross_entropy_with_logits(y, targets.double())
            + functional.binary_cross_entropy(y.sigmoid(), targets.double()))
    loss.backward()
    assert relative_error(found["loss"], loss) < 1e-6
    for name, parameter in net.named_parameters():
        assert relative_error(found[name], parameter.grad) < 1e-5, name
