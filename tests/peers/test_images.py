"""Pictures against Pillow and torchvision, and records that TensorFlow wrote."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms

from conftest import photograph, scores, spool

MORE_PICTURES = sorted(Path(more).resolve().rglob("*.*")) if (more := os.environ.get("SPOOL_PICTURES")) else []


def as_seen(file):
    image = ImageOps.exif_transpose(Image.open(file))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return image.convert("RGB")


def interlaced_png(pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    lines = b"".join(b"\0" + line.tobytes() for y, dy, x, dx in passes for line in pixels[y::dy, x::dx])
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def odd_files(folder):
    image = photograph(301, 203)
    for mode in ("1", "L", "LA", "P", "RGBA"):
        image.convert(mode).save(folder / f"{mode}.png")
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(folder / "16-bit.png")
    (folder / "interlaced.png").write_bytes(interlaced_png(np.asarray(image)))
    for name in ("a.bmp", "a.gif", "사진 1.JPEG"):
        image.save(folder / name)
    image.save(folder / "really-png.jpg", "png")
    image.save(folder / "progressive.jpg", progressive=True)
    for mode in ("L", "CMYK"):
        image.convert(mode).save(folder / f"{mode}.jpg")
    inks = bytearray((folder / "CMYK.jpg").read_bytes())
    inks[inks.index(b"Adobe") + 11] = 2
    (folder / "YCCK.jpg").write_bytes(inks)
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        for ending in ("jpg", "png"):
            image.save(folder / f"turned-{orientation}.{ending}", exif=exif)
    return sorted(folder.iterdir())


def mean_difference(ours, theirs):
    assert ours.shape == np.asarray(theirs).shape
    return np.abs(ours.numpy().astype(float) - np.asarray(theirs)).mean()


def test_odd_pictures_are_pillows_and_so_is_their_preprocessing(probe, tmp_path_factory):
    """SPOOL_PICTURES may name a folder of more."""
    files = odd_files(tmp_path_factory.mktemp("odd")) + MORE_PICTURES
    evaluation = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    worst = 0
    for file in files:
        found, expected = probe("preprocess", {}, file=file), as_seen(file)
        errors = mean_difference(found["whole"], expected), mean_difference(found["pixels"], evaluation(expected))
        assert max(errors) <= 1, file
        worst = max(worst, *errors)
    print(f"\n{len(files)} pictures: the worst mean difference is {worst:.3f} grey levels")


def test_a_200_megapixel_photo_is_read_in_little_memory(tmp_path):
    small = photograph(1632, 1224)
    for name in "ab":  # data needs two classes
        (tmp_path / name).mkdir()
    small.resize((16320, 12240)).save(tmp_path / "a" / "vast.jpg")
    os.link(tmp_path / "a" / "vast.jpg", tmp_path / "b" / "vast.jpg")
    for augment in ("standard", "none"):
        run = spool("bench", "--input-only", "--data", tmp_path, "--steps", 2, "--loader-threads", 4,
                    "--augment", augment)
        assert run["peak_rss_mib"] < 150


def test_heic_and_tiff_are_named_before_training_and_their_conversions_replace_them(tmp_path):
    folder = tmp_path / "it's here" / "a"
    folder.mkdir(parents=True)
    photograph(40, 40).save(folder / "1.jpg")
    (folder.parent / "b").mkdir()
    photograph(40, 40).save(folder.parent / "b" / "1.jpg")
    photograph(40, 40).save(folder / "2.tiff")
    photograph(40, 40).save(folder / "really-jpeg.tif", "jpeg")
    (folder / "3.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    train = ["train", "--model", "resnet20", "--data", folder.parent]
    message = spool(*train, status=2)
    assert all(part in message for part in ("2 files are", "2.tiff", "3.HEIC", "mogrify", "it'\\''s here'"))
    assert spool(*train, "--bad-files", "skip")["skipped_files"] == 2
    for name in ("2.jpg", "3.jpg"):
        photograph(40, 40).save(folder / name)
    assert spool(*train)["skipped_files"] == 0


WRITER = """
import sys, pathlib, tensorflow as tf
root = pathlib.Path(sys.argv[1])
files = sorted(root.glob("folders/*/*"))
for name, packing, first, keys in [("imagenet", "", 1, ("image/encoded", "image/class/label")),
                                   ("gzip", "GZIP", 0, ("image", "label")), ("zlib", "ZLIB", 0, ("x", "y"))]:
    (root / name).mkdir()
    for shard, part in enumerate((files[:7], files[7:])):
        with tf.io.TFRecordWriter(str(root / name / f"validation-0000{shard}-of-00002"), packing) as writer:
            for file in part:
                example = tf.train.Example()
                example.features.feature[keys[0]].bytes_list.value.append(file.read_bytes())
                example.features.feature[keys[1]].int64_list.value.append(first + "abc".index(file.parent.name))
                example.features.feature["image/object/bbox/xmin"].float_list.value.extend([0.1, 0.2])
                writer.write(example.SerializeToString())
"""


def test_records_that_tensorflow_wrote_score_as_the_folders_do(labelled):
    subprocess.run([sys.executable, "-c", WRITER, labelled], check=True)
    expected = scores(labelled, labelled / "folders")
    assert expected["samples"] == expected["trained_on"] == 15
    assert scores(labelled, labelled / "imagenet") == expected
    assert scores(labelled, labelled / "gzip" / "validation-*") == expected
    assert scores(labelled, labelled / "zlib", "--image-key", "x", "--label-key", "y") == expected
    message = scores(labelled, labelled / "imagenet", "--first-label", 0, status=2)
    assert "validation-00001-of-00002, record 3 at byte" in message and "its label is 3" in message
    train = ["train", "--model", "resnet20", "--data", labelled / "imagenet"]
    assert "15 images; 3 classes: 1 (5), 2 (5), 3 (5)" in spool(*train, text=True)
    assert spool(*train, "--first-label", 0)["parameters"] - spool(*train)["parameters"] == 65  # one class more


def test_a_plugin_adds_a_scheme(labelled, build):
    plugin = ["--filesystem-plugin", build / "apps/examples/libmirror_plugin.so"]
    assert scores(labelled, "mirror://folders", *plugin, MIRROR_ROOT=labelled) == scores(labelled, labelled / "folders")
    assert "cannot load the plug-in" in spool("info", "--filesystem-plugin", labelled / "model.safetensors", status=2)


def test_a_random_crop_of_a_jpeg_is_that_of_the_whole_picture(probe, tmp_path_factory):
    for file in odd_files(tmp_path_factory.mktemp("odd")):
        for size, tolerance in ((224, 0.01), (24, 8)):  # the second shrinks as it decodes, and may shift by a pixel
            found = probe("augment", {}, file=file, size=size) if file.name.startswith(("turned", "prog", "Y")) else {}
            for key in [key for key in found if key.startswith("part")]:
                difference = (found[key].to(torch.float32) - found[key.replace("part", "whole")]).abs().mean()
                assert difference <= tolerance, (file, size, key)
