"""What the comparisons share: the build folder, and a way to call the library."""

import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

BUILD = Path(__file__).resolve().parents[2] / "build"


def relative_error(found, exact):
    return ((found.double() - exact).norm() / exact.double().norm()).item()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def probe(tmp_path):
    """Runs a job of probe.cpp on tensors and settings, and returns its tensors."""

    def run(job, tensors, **settings):
        source, result = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, source,
                  {name: str(value) for name, value in settings.items()})
        subprocess.run([BUILD / "tests" / "peer_probe", job, source, result], check=True)
        found = {name: tensor.clone() for name, tensor in load_file(result).items()}
        source.unlink()
        result.unlink()
        return found

    return run
