"""Runs the commands of the README and of its how-to pages, in their order, on a few pictures and sentences.

Every flag stays. Only sizes shrink: a run has two steps, a batch four samples, and a job two workers.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torchvision
from safetensors.torch import save_file

from conftest import BUILD, EMULATED, MPIRUN, command, files_in, photograph, spool
from fake_s3 import FakeS3
from hosts import ADDRESSES, two_hosts
from test_manual import ROOT

pytestmark = pytest.mark.skipif("SPOOL_SLOW" not in os.environ, reason="slow")
HOW_TO = (ROOT / "README.md").read_text().split("| How to |")[1].split("\n\n")[0]
PAGES = ["README.md", "docs/commands.md", *re.findall(r"docs/[\w-]+\.md", HOW_TO)]
# .ci/run calls the first, and the stage `acceptance` of .ci/full the others.
RUN_ELSEWHERE = r"^(\./run-tests|tests/acceptance/pack|tar -xzf spool-acceptance|spool-acceptance/accept).*"
# Shell scripts that stand in for programs. `check` runs on emulated GPUs, TensorBoard lists a run's figures without a
# server, curl serves weights from ../downloads, and srun starts two workers.
PROGRAMS = {
    "spool": f"""case $1 in
  train | bench)
    case $* in *--batch-size*) ;; *) set -- "$@" --batch-size 4 ;; esac
    exec '{BUILD}/spool' "$@" --steps 2 ;;
  compat) exec '{BUILD}/spool' "$@" --steps 2 ;;
  check) SPOOL_EMULATOR_FOLDER=$(mktemp -d -p "$PWD") exec '{EMULATED}' "$@" --model resnet20 --precision fp32 ;;
  *) exec '{BUILD}/spool' "$@" ;;
esac""",
    "curl": """if [ "$1" = -LO ]; then set -- -Lo "${2##*/}" "$2"; fi
cp "../downloads/${3#https://huggingface.co/}" "$2\"""",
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


def prepare(folder, text, server):
    """Makes the files that a page's commands, `text`, expect the reader to have."""
    for number in range(16):
        (folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photograph(60 + number, 50, number).save(folder / "photos" / "ab"[number % 2] / f"{number}.jpg")
    for name in ("cat.jpg", "photo.jpg", "shoe.png"):
        photograph(90, 70).save(folder / name)
    german, english = ([form.format(n) for n in range(12)] for form in ("Ich habe {} Hunde.", "I have {} dogs."))
    (folder / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in zip(german, english)))
    for part in ("train", "val", "test"):
        (folder / f"{part}.de").write_text("\n".join(german))
        (folder / f"{part}.en").write_text("\n".join(english))
    for model in set(re.findall(r"timm/(\w+)\.a1_in1k", text)):
        published = folder.parent / "downloads" / "timm" / f"{model}.a1_in1k" / "resolve" / "main"
        published.mkdir(parents=True)
        save_file(torchvision.models.get_model(model).state_dict(), published / "model.safetensors")
    for run in ("runs/plain", "runs/mixup"):
        spool("train", "--model", "resnet20", "--data", folder / "photos", "--out", folder / run)
    weights = (folder / "runs/plain/model.safetensors").read_bytes()
    server.files = {f"photos/imagenet/{name}": content for name, content in files_in(folder / "photos").items()}
    server.files["model.safetensors"] = weights


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_commands_run(page, tmp_path):
    text = "".join(code for _, code in blocks(page))
    if "./run check" in text and not EMULATED.exists():
        pytest.skip("needs the emulator of CUDA")
    (tmp_path / "bin").mkdir()
    for name, script in PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    with FakeS3() as server, ExitStack() as stack:
        prepare(tmp_path / "work", text, server)
        on_host = stack.enter_context(two_hosts()) if "--hosts" in text else []
        variables = command(PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}", **server.account)["env"]
        for language, code in blocks(page):
            words = ["bash", "-exc", shrunk(code, server)] if language == "sh" else [sys.executable, "-c", code]
            subprocess.run([*on_host, *words], cwd=tmp_path / "work", env=variables, input=b"Ein Hund.\n", check=True,
                           timeout=900)
