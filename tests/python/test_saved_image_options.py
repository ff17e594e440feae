"""A trained file remembers how its images were prepared."""

import json

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn
from training import export, save_data, train

OPTIONS = [
    "--image-size",
    "12",
    "--image-crop",
    "0.5",
    "--image-mean",
    "0.1,0.2,0.3",
    "--image-std",
    "2",
]


@pytest.fixture
def images(tmp_path):
    random = np.random.default_rng(0)
    for i in range(6):
        path = tmp_path / "images" / "ab"[i % 2] / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8)).save(path)
    return tmp_path / "images"


@pytest.fixture
def original(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    return export(model, torch.zeros(1, 3, 8, 8), tmp_path / "model.onnx", dynamic=(0, 2, 3))


@pytest.fixture
def trained(netlap, original, images):
    """Has the weights of the original."""
    return train(netlap, original, images, "--lr 0 --device cpu", *OPTIONS).path


def test_the_other_commands_need_no_options(netlap, result, original, trained, images, tmp_path):
    def scores(model, *options):
        netlap("run", model, "-i", images / "a/0.png", "-o", tmp_path / "y.npz", *options)
        return np.load(tmp_path / "y.npz")["y"].tolist()

    def loss(model, *options):
        return result("eval", model, "--data", images, "--device", "cpu", *options)["loss"]

    for measure in (scores, loss):
        assert measure(trained) == measure(original, *OPTIONS) != measure(original)
        assert measure(trained, "--image-std", 1) == measure(original, *OPTIONS[:-1], 1)
    again = train(netlap, trained, images, "--lr 0 --device cpu").path
    assert scores(again) == scores(original, *OPTIONS)


def test_resuming_with_other_options_gets_a_notice(netlap, original, images, tmp_path):
    run = [original, images, "--device cpu", "--checkpoint", tmp_path / "run"]
    train(netlap, *run, *OPTIONS)
    assert "--image" not in train(netlap, *run, *OPTIONS, "--resume", "--epochs", 2).stderr
    assert '"size":12' in train(netlap, *run, "--resume", "--epochs", 3).stderr


def test_training_on_other_data_drops_them(netlap, trained, tmp_path):
    data = save_data(tmp_path / "data.npz", torch.ones(2, 3, 8, 8), [0, 1])
    run = train(netlap, trained, data, "--device cpu")
    assert "drops the image options" in run.stderr
    assert "netlap.image" not in {entry.key for entry in onnx.load(run.path).metadata_props}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"std": [1, 0, 1]}, "three numbers"),
        ({"mean": [0]}, "three numbers"),
        ({"size": -3}, "size cannot be -3"),
        ({"crop": 2}, "crop cannot be 2"),
    ],
)
def test_damaged_options_are_refused_for_images_alone(netlap, trained, images, change, cause):
    model = onnx.load(trained)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "netlap.image")
    entry.value = json.dumps(json.loads(entry.value) | change)
    onnx.save(model, trained)
    assert cause in netlap("run", trained, "-i", images / "a/0.png", status=2).stderr
    netlap("run", trained, "--shape", "x=1x3x8x8", "--device", "cpu")
