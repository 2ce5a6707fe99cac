"""One step in bf16, on each tile, is about as close to float64 as PyTorch's autocast is."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torchvision

from conftest import relative_error
from test_pytorch import named_resnet56
from test_text import PAD, Variant, sentences


def images(name, model, batch, size):
    x, labels = torch.randn(batch, 3, size, size), torch.randint(10, (batch,))
    return (model, lambda net, dtype: F.cross_entropy(net(x.to(dtype)), labels),
            "image_step", (x.permute(0, 2, 3, 1), labels), {"model": name})


def translation():
    source, target = sentences([3, 19, 0, 7, 7, 12, 1]), sentences([9, 2, 5, 0, 21, 12, 12])

    def loss(net, _):
        logits, _ = net.decode(source, *net.encode(source), target[:, :-1])
        return F.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD, label_smoothing=0.1)

    return (Variant("lstm", 1, False), loss,
            "text_step", (source, target), {"cell": "lstm", "layers": 1, "bidirectional": False})


def damped_resnet50():
    """Small residual branches keep rounding errors from growing, so that twice autocast's is a bound that can fail."""
    model = torchvision.models.resnet50()
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.02)
    return model


CASES = {"resnet50": lambda: images("resnet50", damped_resnet50(), 4, 64),
         "resnet56": lambda: images("resnet56", named_resnet56(), 8, 32),
         "seq2seq": translation}


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_within_twice_the_error_of_autocast(name, probe, monkeypatch):
    model, loss, job, (inputs, targets), settings = CASES[name]()
    exact, theirs = copy.deepcopy(model).double(), copy.deepcopy(model)
    loss(exact, torch.float64).backward()
    if name == "seq2seq":  # oneDNN has an LSTM in bf16 only for some processors
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = loss(theirs, torch.float32)
    rounded.backward()

    def errors(gradients):
        each = torch.tensor([relative_error(gradients[key], part.grad) for key, part in exact.named_parameters()])
        return each.median().item(), each.max().item()

    their_median, their_worst = errors({key: part.grad for key, part in theirs.named_parameters()})
    for tile in ("", "avx512_bf16_model", "amx_model"):
        monkeypatch.setenv("SPOOL_ISA", tile)
        tensors = model.state_dict() | {"batch.inputs": inputs, "batch.targets": targets}
        median, worst = errors(probe(job, tensors, precision="bf16", **settings))
        print(f"\n{name} in bf16 on {tile or 'this processor'}: median gradient {median:.1e}, worst {worst:.1e} "
              f"(autocast: {their_median:.1e}, {their_worst:.1e})")
        assert 1e-4 < median <= 2 * their_median  # float32 would be far closer
        assert worst <= 2 * their_worst
