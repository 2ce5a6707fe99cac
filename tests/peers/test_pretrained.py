"""Published image models against their own libraries, and what is fitted on them against scikit-learn.

SPOOL_SLOW adds the published weights, which are downloaded.
"""

import json
import os
import subprocess

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from PIL import Image
from sklearn import linear_model, metrics

from conftest import command, photograph, spool

PUBLISHED = ["google/vit-base-patch16-224", "microsoft/resnet-50", "timm/resnet18.a1_in1k"]
PUBLISHED *= "SPOOL_SLOW" in os.environ
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "patch_size": 8}


def varied(model):
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures").mkdir()
    files = [tmp_path / "pictures" / f"{number:03}.png" for number in range(100)]
    for number, file in enumerate(files):
        photograph(60 + number, 90, number).save(file)
    return files


@pytest.fixture
def dinov2(tmp_path):
    """Its positions are for 7 x 7 patches, and its pictures have 4 x 4."""
    config = transformers.Dinov2Config(image_size=56, **SIZES)
    varied(transformers.Dinov2Model(config)).save_pretrained(tmp_path / "dino")
    transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained(tmp_path / "dino")
    return tmp_path / "dino"


def answers(weights, files, *flags):
    done = subprocess.run(**command("predict", "--weights", weights, *files, *flags), capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def probabilities(weights, files):
    tops = [sorted(answer["top"], key=lambda one: one["index"]) for answer in answers(weights, files, "--top", 1000)]
    return np.array([[one["probability"] for one in top] for top in tops]), [one["label"] for one in tops[0]]


def embedded(weights, files):
    spool("embed", "--weights", weights, *files, "--out", "features.npy")
    return np.load("features.npy")


def prepared(weights, files):
    processor = transformers.AutoImageProcessor.from_pretrained(weights)
    return processor([Image.open(file) for file in files], return_tensors="pt").pixel_values


@torch.no_grad()
def timm_probabilities(model, files):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval()(torch.stack([transform(Image.open(file)) for file in files])).softmax(1).numpy()


@pytest.mark.parametrize("kind", ["vit", "dinov2", *PUBLISHED])
@torch.no_grad()
def test_a_classifier_gives_its_own_librarys_probabilities_and_names(kind, dinov2, pictures):
    files, labels = pictures[:6], {"id2label": dict(enumerate(["cat", "dog", "owl"]))}
    weights = kind if kind in PUBLISHED else dinov2
    if kind == "vit":
        config = transformers.ViTConfig(image_size=32, intermediate_size=48, **SIZES, **labels)
        varied(transformers.ViTForImageClassification(config)).save_pretrained(weights)
        transformers.ViTImageProcessor(size=32).save_pretrained(weights)
    if kind == "dinov2":
        config = transformers.Dinov2Config(image_size=56, **SIZES, **labels)
        varied(transformers.Dinov2ForImageClassification(config)).save_pretrained(weights)
    ours, names = probabilities(weights, files)
    if kind.startswith("timm/"):
        theirs = timm_probabilities(timm.create_model("hf-hub:" + kind, pretrained=True), files)
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(weights)
        theirs = model(prepared(weights, files)).logits.softmax(1).numpy()
        assert names == [model.config.id2label[number] for number in range(len(names))]
    assert np.abs(ours - theirs).max() < (0.02 if kind in PUBLISHED else 2e-3)


def test_timms_vit_gives_its_probabilities(tmp_path, pictures):
    model = varied(timm.create_model("vit_tiny_patch16_224", depth=2, num_classes=5))
    timm.models._hub.save_for_hf(model, tmp_path / "timm", safe_serialization=True)
    ours = probabilities(tmp_path / "timm", pictures[:3])[0]
    assert np.abs(ours - timm_probabilities(model, pictures[:3])).max() < 2e-3


@pytest.mark.parametrize("name", ["", *["facebook/dinov2-small"][:len(PUBLISHED)]])
@torch.no_grad()
def test_dinov2s_features_are_the_class_token_and_the_mean_patch(name, dinov2, pictures):
    weights, files = name or dinov2, pictures[5::-1]
    tokens = transformers.AutoModel.from_pretrained(weights)(prepared(weights, files)).last_hidden_state
    theirs, ours = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), torch.from_numpy(embedded(weights, files))
    assert torch.cosine_similarity(ours, theirs).min() > 0.9995
    assert "spool embed" in spool("predict", "--weights", weights, files[0], status=2)
    assert np.allclose(exported(weights, files), ours, atol=0.05)


def exported(weights, files):
    spool("export", "--weights", weights, "--with-preprocessing", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    return np.concatenate([session.run(None, {"input": np.array(Image.open(file))[None]})[0] for file in files])


def fitted(weights, files, cells, *flags):
    """Trains on the first 70 pictures, and validates on the others."""
    rows = [f"{file.name},{cell},{'train' if n < 70 else 'val'}\n" for n, (file, cell) in enumerate(zip(files, cells))]
    (files[0].parent / "labels.csv").write_text("file,label,split\n" + "".join(rows))
    return spool("train", files[0].parent, "--weights", weights, "--out", "run", *flags)


def test_the_last_layer_is_scikit_learns_logistic_regression(dinov2, pictures):
    features = embedded(dinov2, pictures)
    labels = np.argsort(np.argsort(features[:, 0] + features[:, 40])) % 100 // 34
    result = fitted(dinov2, pictures, labels)
    scaled = (features - features[:70].mean(0)) / (features[:70] - features[:70].mean(0)).std()
    peer = linear_model.LogisticRegression(C=1 / (70 * result["penalty"]), tol=1e-8, max_iter=5000)
    peer.fit(scaled[:70], labels[:70])
    ours = probabilities("run", pictures)[0]
    assert np.abs(ours - peer.predict_proba(scaled)).max() < 0.02
    assert np.allclose(torch.from_numpy(exported("run", pictures[:9])).softmax(1), ours[:9], atol=0.02)


def test_the_scores_of_several_labels_are_scikit_learns(dinov2, pictures):
    truth = embedded(dinov2, pictures)[:, :4] + np.random.default_rng(0).normal(0, 0.1, (100, 4))
    truth = truth > np.median(truth, 0)
    result = fitted(dinov2, pictures, ["|".join(np.array(list("abcd"))[row]) for row in truth], "--task", "multi-label")
    ours = probabilities("run", pictures[70:])[0]
    assert result["val_mean_average_precision"] == pytest.approx(metrics.average_precision_score(truth[70:], ours))
    assert result["val_f1"] == pytest.approx(metrics.f1_score(truth[70:], ours > 0.5, average="micro"))
    assert np.allclose(torch.from_numpy(exported("run", pictures[70:])).sigmoid(), ours, atol=0.02)


def test_the_scores_of_a_regression_are_scikit_learns(dinov2, pictures):
    truth = 1000 + 50 * embedded(dinov2, pictures)[:, 3] + np.random.default_rng(0).normal(0, 1, 100)
    result = fitted(dinov2, pictures, truth, "--task", "regression")
    ours = [answer["value"] for answer in answers("run", pictures[70:])]
    assert result["val_r2"] == pytest.approx(metrics.r2_score(truth[70:], ours), rel=1e-3)
    assert result["val_mean_absolute_error"] == pytest.approx(metrics.mean_absolute_error(truth[70:], ours), rel=1e-3)
    assert np.allclose(exported("run", pictures[70:])[:, 0], ours, atol=0.5)
    spool("export", "--weights", "run", "--out", "plain.onnx")
    assert answers("plain.onnx", pictures[70:71])[0]["value"] == pytest.approx(ours[0], rel=1e-5)
