"""Runs the commands of the README and of its how-to pages, in their order, on a few pictures and sentences.

Every flag stays. Only sizes shrink: a run has two steps, a batch four samples, and a job two workers. Nothing is
downloaded: each published model that a page names is a random one, in a cache of the test's own.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
import torchvision
import transformers
from safetensors.torch import save_file

from conftest import BUILD, EMULATED, MPIRUN, command, files_in, photograph, spool
from fake_s3 import FakeS3
from hosts import ADDRESSES, two_hosts
from test_manual import ROOT
from test_transformers import t5

pytestmark = pytest.mark.skipif("SPOOL_SLOW" not in os.environ, reason="slow")
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md"))
                        if page.stem not in {"benchmarks", "installing"})]  # those two build and measure
# .ci/run calls the first, and the stage `acceptance` of .ci/full the others.
RUN_ELSEWHERE = r"^(\./run-tests|tests/acceptance/pack|tar -xzf spool-acceptance|spool-acceptance/accept).*"
# Shell scripts that stand in for programs. `check` runs on emulated GPUs, TensorBoard lists a run's figures without a
# server, and srun starts two workers. A run that would only fit a last layer gets no steps.
PROGRAMS = {
    "spool": f"""case $1 in
  train | bench)
    case $* in *--batch-size*) ;; *) set -- "$@" --batch-size 4 ;; esac
    case $* in *--model*|*--epochs*|*--source*|*.tsv*) set -- "$@" --steps 2 ;; esac
    exec '{BUILD}/spool' "$@" ;;
  compat) exec '{BUILD}/spool' "$@" --steps 2 ;;
  check) SPOOL_EMULATOR_FOLDER=$(mktemp -d -p "$PWD") exec '{EMULATED}' "$@" --model resnet20 --precision fp32 ;;
  *) exec '{BUILD}/spool' "$@" ;;
esac""",
    "srun": f"""while [ "$1" != spool ]; do shift; done; exec {" ".join(MPIRUN)} -np 2 "$@\"""",
    "tensorboard": f"""'{sys.executable}' -m tensorboard.main --inspect "$@" | grep -x ' *loss'""",
}


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shrunk(code, server):
    for pattern, stand_in in {
        RUN_ELSEWHERE: "", r"\./run ": "spool ", r"(--batch[-_]size) \d+(?![\d,])": r"\1 4", "size 16,32": "size 2,4",
        r"--workers \d+": "--workers 2", "a:8,b:8": ",".join(ADDRESSES), "/data/imagenet": "photos",
        "/scratch/run": "runs/slurm", "s3://": "s3://b/", "https://example.org": f"{server.endpoint}/b",
    }.items():
        code = re.sub(pattern, stand_in, code, flags=re.MULTILINE)
    return code


def trained_resnet18():
    """One pass gives its batch norms statistics, without which spool takes it for untrained."""
    model = torchvision.models.resnet18()
    model(torch.randn(4, 3, 64, 64))
    return model.state_dict()


def publish(cache, name):
    """Puts a model of the name's family where the hub's cache has it."""
    home, commit = cache / f"models--{name.replace('/', '--')}", "c0" * 20
    folder = home / "snapshots" / commit
    folder.mkdir(parents=True)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(commit)
    if name.startswith("timm/"):
        (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
        save_file(trained_resnet18(), folder / "model.safetensors")
    elif "t5" in name:
        t5(folder)
    elif "dinov2" in name:
        config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, patch_size=8)
        transformers.Dinov2Model(config).save_pretrained(folder)
        transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained(folder)
    else:
        transformers.ResNetForImageClassification(transformers.ResNetConfig()).save_pretrained(folder)
        transformers.ConvNextImageProcessor(size={"shortest_edge": 64}).save_pretrained(folder)


def prepare(folder, text, server):
    """Makes the files that a page's commands, `text`, expect the reader to have."""
    for number in range(24):  # enough to hold some out
        (folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photograph(60 + number, 50, number).save(folder / "photos" / "ab"[number % 2] / f"{number}.jpg")
    for name in ("cat.jpg", "photo.jpg", "shoe.png"):
        photograph(90, 70).save(folder / name)
    tables = {"tagged": ["cat|dog", "cat", "dog", ""] * 6, "measured": [1.5 * number for number in range(24)]}
    for name, cells in tables.items():
        (folder / name).mkdir()
        for number in range(len(cells)):
            photograph(60, 50, number).save(folder / name / f"{number}.jpg")
        rows = "".join(f"{number}.jpg,{cell}\n" for number, cell in enumerate(cells))
        (folder / name / "labels.csv").write_text("file,label\n" + rows)
    for start, part in enumerate(("train", "val", "test")):
        german, english = ([form.format(n) for n in range(start, 36, 3)]
                           for form in ("Ich habe {} Hunde.", "I have {} dogs."))
        (folder / f"{part}.de").write_text("\n".join(german))
        (folder / f"{part}.en").write_text("\n".join(english))
        if part == "train":
            (folder / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in zip(german, english)))
    for name in {"facebook/dinov2-small", *re.findall(r"--weights ((?:google|microsoft|timm)[\w-]*/\S+)", text)}:
        publish(folder.parent / "hub", name)
    if "resnet18.pth" in text:
        torch.save(trained_resnet18(), folder / "resnet18.pth")
    for run in ("runs/plain", "runs/mixup"):
        spool("train", "--model", "resnet20", "--data", folder / "photos", "--out", folder / run)
    weights = (folder / "runs/plain/model.safetensors").read_bytes()
    server.files = {f"photos/imagenet/{name}": content for name, content in files_in(folder / "photos").items()}
    server.files["model.safetensors"] = weights


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_commands_run(page, tmp_path):
    text = "".join(code for _, code in blocks(page))
    if re.search(r"(run|spool) check", text) and not EMULATED.exists():
        pytest.skip("needs the emulator of CUDA")
    (tmp_path / "bin").mkdir()
    for name, script in PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    with FakeS3() as server, ExitStack() as stack:
        prepare(tmp_path / "work", text, server)
        on_host = stack.enter_context(two_hosts()) if "--hosts" in text else []
        variables = command(PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}", HF_HUB_CACHE=tmp_path / "hub",
                            HF_HUB_OFFLINE=1, **server.account)["env"]
        for language, code in blocks(page):
            words = ["bash", "-exc", shrunk(code, server)] if language == "sh" else [sys.executable, "-c", code]
            subprocess.run([*on_host, *words], cwd=tmp_path / "work", env=variables, input=b"Ein Hund.\n", check=True,
                           timeout=900)
