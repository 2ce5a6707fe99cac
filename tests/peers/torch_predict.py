#!/usr/bin/env python3
"""Counts the images on which `spool predict` and PyTorch give the same top class, with published weights."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="spool's; PyTorch has fp32")
    args = parser.parse_args()
    weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    command = [str(Path(__file__).resolve().parents[2] / "run"), "predict", "--json", "--model", "resnet50",
               "--precision", args.precision]
    with tempfile.TemporaryDirectory() as folder:  # away from a cached config.json, whose preprocessing is another
        lines = subprocess.check_output([*command, "--weights", shutil.copy(weights, folder), *args.images])

    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(weights))
    preprocess = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    same = 0
    with torch.no_grad():
        for ours in map(json.loads, lines.splitlines()):
            picture = ImageOps.exif_transpose(Image.open(ours["file"])).convert("RGB")
            same += model(preprocess(picture)[None]).argmax().item() == ours["top"][0]["index"]
    print(f"the same top class on {same} of {len(args.images)} images")
    return 0 if same >= (0.98 if args.precision == "fp32" else 0.97) * len(args.images) else 1


if __name__ == "__main__":
    sys.exit(main())
