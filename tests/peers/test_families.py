"""The model families and the newer layers against torchvision's and PyTorch's."""

import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from conftest import relative_error

SAMPLES = ["resnet34", "wide_resnet50_2", "resnext50_32x4d", "vgg11_bn", "mobilenet_v2", "vit_b_32"]
OTHERS = ["resnet101", "resnet152", "wide_resnet101_2", "resnext101_32x8d", "resnext101_64x4d", "vgg11", "vgg13",
          "vgg19", "vgg13_bn", "vgg16_bn", "vgg19_bn", "vit_b_16"]


def lifelike(model, images):
    """Without dropout, and with statistics and a head as after training. Most ReLUs are open, so few can flip."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.uniform_(module.bias, 2, 3)
        if isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.05)
    with torch.no_grad():
        model.train()(images)
    return model.eval()


@pytest.mark.parametrize("name", SAMPLES + (OTHERS if os.environ.get("SPOOL_SLOW") else []))
def test_a_family_loads_torchvisions_state_and_gives_its_logits_and_gradients(name, probe):
    images, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))
    size = {"image_size": 64} if name.startswith("vit") else {}
    model = lifelike(torchvision.models.get_model(name, num_classes=10, **size), images)
    inputs = {"batch.inputs": images.permute(0, 2, 3, 1)} | ({"batch.targets": labels} if name in SAMPLES else {})
    ours = probe("family_step", model.state_dict() | inputs, model=name)
    logits = model.double()(images.double())
    error = ((ours["logits"] - logits).abs().max() / (logits.max() - logits.min())).item()
    assert error < 1e-4
    if name not in SAMPLES:
        return
    F.cross_entropy(model.train()(images.double()), labels).backward()
    found, exact = (torch.cat([pick(key, parameter).flatten() for key, parameter in model.named_parameters()])
                    for pick in (lambda key, _: ours[key], lambda _, parameter: parameter.grad))
    each = [relative_error(ours[key], parameter.grad) for key, parameter in model.named_parameters()
            if parameter.grad.norm() > 1e-7]  # a bias before a batch norm has none
    print(f"\n{name}: logits off by {error:.1e} of their range, gradients by {relative_error(found, exact):.1e}")
    assert relative_error(found, exact) < 2e-2
    assert np.quantile(each, 0.9) < 5e-2


def test_layers_and_losses_agree_with_their_twins(probe):
    net = nn.ModuleDict({"line": nn.Conv1d(6, 8, 3, padding=2, dilation=2, groups=2), "norm": nn.GroupNorm(2, 8),
                         "own": nn.MultiheadAttention(8, 2, batch_first=True),
                         "cross": nn.MultiheadAttention(8, 4, batch_first=True)})
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.5)
    inputs, mask = torch.randn(2, 12, 6), (torch.arange(12) < torch.tensor([[12], [7]])).long()
    labels, weights = torch.randint(8, (2, 6, 5)), torch.rand(8)
    labels[0, 0] = -100
    batch = {"batch.inputs": inputs, "batch.mask": mask, "batch.labels": labels, "batch.weights": weights}
    ours = probe("twins", net.state_dict() | batch)

    x = net.double().norm(net.line(inputs.double().transpose(1, 2))).transpose(1, 2)
    own = net.own(x, x, x, key_padding_mask=mask == 0, attn_mask=torch.ones(12, 12).triu(1).bool())[0]
    tokens = net.cross(own, x, x, key_padding_mask=mask == 0)[0]
    images = F.interpolate(tokens.reshape(2, 3, 4, 8).permute(0, 3, 1, 2), (7, 9), mode="bilinear")
    pooled = (F.avg_pool2d(F.interpolate(images, (10, 8)), 3, 2, 1, ceil_mode=True, count_include_pad=False)
              + F.max_pool2d(F.interpolate(images, (12, 10)), 3, 2, ceil_mode=True))
    loss = (F.cross_entropy(pooled, labels, weights.double(), label_smoothing=0.1) + pooled.var((2, 3)).mean()
            + F.huber_loss(x, F.gelu(tokens, approximate="tanh")))
    loss.backward()
    assert relative_error(ours["loss"], loss) < 1e-5
    for name, parameter in net.named_parameters():
        assert relative_error(ours[name], parameter.grad) < 1e-4, name
