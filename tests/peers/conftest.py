"""What the comparisons share: the build folder, ways to call the library and the program, and some pictures."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

BUILD = Path(os.environ.get("SPOOL_BUILD") or Path(__file__).resolve().parents[2] / "build").resolve()
EMULATED = BUILD / "tests" / "cuda" / "spool_emulated"  # the program, with the emulator for a GPU
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "plm", "isolated"]


def relative_error(found, exact):
    return ((found.double() - exact).norm() / exact.double().norm()).item()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def working_folder(tmp_path_factory, monkeypatch):
    """A run without --out is saved under the working folder, which must not be the checkout."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))


@pytest.fixture
def probe(tmp_path):
    """Runs a job of probe.cpp on tensors and settings, and returns its tensors."""

    def run(job, tensors, launcher=(), **settings):
        source, result = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, source,
                  {name: str(value) for name, value in settings.items()})
        subprocess.run([*launcher, BUILD / "tests" / "peer_probe", job, source, result], check=True)
        found = {name: tensor.clone() for name, tensor in load_file(result).items()}
        source.unlink()
        result.unlink()
        return found

    return run


@pytest.fixture
def build():
    return BUILD


def photograph(width, height, seed=0):
    """Smooth blotches of colour."""
    blotches = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BICUBIC)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def command(*words, **variables):
    """The program on the CPU, with none of this machine's settings for AWS or proxies."""
    kept = {name: value for name, value in os.environ.items() if "AWS_" not in name and "proxy" not in name.lower()}
    kept |= {"AWS_SHARED_CREDENTIALS_FILE": "/nonexistent", "AWS_CONFIG_FILE": "/nonexistent"}
    device = [] if words[:1] == ("export",) else ["--device", "cpu"]  # an export always runs on the CPU
    return {"args": [BUILD / "spool", *map(str, words), "--json", *device], "text": True,
            "env": kept | {name: str(value) for name, value in variables.items()}}


def spool(*words, status=0, text=False, **variables):
    """The result of a command, or its messages if it is to fail or `text` is set."""
    run = subprocess.run(**command(*words, **variables), capture_output=True, check=False, timeout=200)
    assert run.returncode == status, run.stderr
    return run.stderr if status != 0 or text else json.loads(run.stdout)


def scores(labelled, data, *more, weights=None, **variables):
    """The scores of the `labelled` fixture's model on its own pictures, of which `data` is a copy in any format."""
    return spool("eval", "--weights", weights or labelled / "model.safetensors", "--data", data, "--split", "train",
                 *more, **variables)


@pytest.fixture
def labelled(tmp_path):
    """A folder with `folders`, of three classes of five pictures, and a model that was trained on them all."""
    for number in range(15):
        folder = tmp_path / "folders" / "abc"[number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        photograph(40 + number, 50, number).save(folder / f"{number:02} a+b&c 한글.{'jpg' if number % 2 else 'png'}")
    spool("train", "--model", "resnet20", "--data", tmp_path / "folders", "--epochs", 3, "--out", tmp_path)
    return tmp_path
