"""Augmentation, mixing, class weights and the moving average against torchvision's and PyTorch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import swa_utils
from torchvision.transforms import InterpolationMode, TrivialAugmentWide, autoaugment, v2

from conftest import photograph, relative_error


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_each_change_of_trivial_augment_is_torchvisions(mode, probe):
    picture = photograph(57, 44).convert(mode).point(lambda value: 20 + value * 3 // 4)
    ours = probe("changes", {"pixels": torch.tensor(np.atleast_3d(picture))})
    space = list(TrivialAugmentWide()._augmentation_space(31).items())
    assert len(ours) == 5 * len(space)
    for key, found in ours.items():
        number, strength = map(int, key.split())
        name, (magnitudes, signed) = space[number]
        magnitude = magnitudes[abs(strength)].item() * (np.sign(strength) if signed else 1) if magnitudes.ndim else 0
        theirs = np.atleast_3d(autoaugment._apply_op(picture, name, magnitude, InterpolationMode.NEAREST, None))
        assert (np.abs(found.numpy().astype(int) - theirs) > 1).mean() < 0.01, (name, strength)  # ties of the nearest


class Pooled(nn.Module):
    def forward(self, x):
        return x.tanh().mean((2, 3))


def run_recipe(probe, steps, **alphas):
    """Each batch has the labels 0 to 3, in order."""
    net = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), Pooled(), nn.Linear(4, 4))
    images, labels, weights = torch.randn(4 * steps, 3, 12, 9), torch.arange(4).repeat(steps), torch.rand(4) + 0.5
    batch = {"batch.inputs": images.permute(0, 2, 3, 1), "batch.labels": labels, "batch.weights": weights}
    return net, images, weights, probe("recipe", net.state_dict() | batch, **alphas)


def warmed_up_average(mean, value, earlier_steps):
    """TensorFlow's ExponentialMovingAverage, with a decay of 0.8 and `num_updates`."""
    step = earlier_steps.item() + 1
    return value.lerp(mean, min(0.8, (1 + step) / (10 + step)))


@pytest.mark.parametrize(("mixup", "cutmix"), [(0, 0), (0.4, 0), (0, 1), (0.8, 1)])
def test_a_recipe_gives_pytorchs_losses_and_average_from_the_same_draws(mixup, cutmix, probe):
    steps = 40  # the average's decay reaches 0.8 at step 35
    net, images, weights, ours = run_recipe(probe, steps, mixup=mixup, cutmix=cutmix)
    sgd = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    average = swa_utils.AveragedModel(net, avg_fn=warmed_up_average)
    kinds = set()
    for x, mixed, targets, our_loss in zip(images.split(4), ours["inputs"], ours["targets"], ours["losses"]):
        y = torch.arange(4)
        if mixup or cutmix:
            moved, share = (mixed.permute(0, 3, 1, 2) != x).any(0).any(0), targets[0, 0].item()
            kind = v2.MixUp if moved.all() or not moved.any() else v2.CutMix
            draws = {"lam": share}
            if kind is v2.CutMix:
                (top, left), (bottom, right) = moved.nonzero().amin(0), moved.nonzero().amax(0) + 1
                draws = {"box": (left, top, right, bottom), "lam_adjusted": 1 - moved.float().mean().item()}
            kinds |= {kind} if moved.any() else set()
            x, y = (kind(num_classes=4).transform(one, draws | {"labels": y, "batch_size": 4}) for one in (x, y))
        loss = F.cross_entropy(net(x), y, weights, label_smoothing=0.1)
        assert relative_error(our_loss, loss) < 1e-5
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        average.update_parameters(net)
    assert kinds == {kind for kind, alpha in ((v2.MixUp, mixup), (v2.CutMix, cutmix)) if alpha}

    measured = ours["inputs"][steps:]  # after the last step, batch norm's statistics are measured for the average
    assert torch.equal(measured, ours["inputs"][:20])
    swa_utils.update_bn(measured.permute(0, 1, 4, 2, 3), average)
    for name, value in average.module.state_dict().items():
        assert not value.is_floating_point() or relative_error(ours[name], value) < 1e-5, name


@pytest.mark.parametrize("alpha", [0.2, 1, 4])
def test_mixups_shares_have_the_beta_distribution(alpha, probe):
    shares = run_recipe(probe, 2000, mixup=alpha, cutmix=0)[3]["targets"][:2000, 0, 0]
    theirs = torch.distributions.Beta(float(alpha), float(alpha)).sample((100_000,))
    for limit in (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99):
        assert abs((shares < limit).float().mean() - (theirs < limit).float().mean()) < 0.04
