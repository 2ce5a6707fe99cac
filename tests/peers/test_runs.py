"""What a run writes, read by the programs that it is for."""

import json
import xml.etree.ElementTree as ElementTree

import pytest
import torch
import torchvision
import yaml
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision import transforms

from conftest import photograph, spool


def test_tensorboard_gives_back_every_scalar_of_a_resumed_run(labelled):
    run = labelled / "run"
    for epochs in (2, 4):
        spool("train", "--model", "resnet20", "--data", labelled / "folders", "--val-split", 0.2, "--batch-size", 4,
              "--epochs", epochs, "--resume", "--out", run)
    expected = {}
    for record in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
        for name in record.keys() - {"step", "time"}:
            expected.setdefault(name, []).append((record["step"], pytest.approx(record[name]), record["time"]))
    events = EventAccumulator(str(run)).Reload()
    assert events.file_version == 2
    assert {tag: [(point.step, point.value, point.wall_time) for point in events.Scalars(tag)]
            for tag in events.Tags()["scalars"]} == expected
    assert [step for step, _, _ in expected["loss"]] == list(range(1, 13))
    assert [step for step, _, _ in expected["val_accuracy"]] == [3, 6, 9, 12]
    assert expected.keys() >= {"learning_rate", "samples_per_second", "data_wait_share", "rss_mib", "cpu_percent"}

    lines = ElementTree.parse(run / "curves.svg").findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [12, 4, 12, 4, 4, 12]  # loss, accuracy, rate
    assert yaml.safe_load((run / "config.yaml").read_text())["batch-size"] == 4


@pytest.mark.parametrize("name", ["resnet50", "vgg16"])
def test_torchvision_loads_our_weights_and_gives_our_logits(name, labelled):
    trained = spool("train", "--model", name, "--data", labelled / "folders", "--image-size", 64, "--steps", 2,
                    "--optimizer", "sgd", "--learning-rate", 1e-4, "--norm-momentum", 1, "--out", labelled / "run")
    model = torchvision.models.get_model(name, num_classes=3).eval()
    model.load_state_dict(load_file(trained["weights"]), strict=True)
    photograph(224, 224).save(file := labelled / "picture.png")
    pixels = transforms.functional.to_tensor(Image.open(file))
    theirs = model(transforms.functional.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None])[0]
    top = spool("predict", "--weights", trained["weights"], "--image-size", 224, "--crop-fraction", 1, file)["top"]
    ours = torch.tensor([guess["probability"] for guess in sorted(top, key=lambda at: at["index"])]).double().log()
    error = ((ours - ours.mean()) - (theirs - theirs.mean())).abs().max() / (theirs.max() - theirs.min())
    print(f"\n{name}: the logits differ by {error:.1e} of their range")
    assert error < 1e-4
