"""Runs the three commands with which docs/training.md fine-tunes a published ResNet-18."""

import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from huggingface_hub import hf_hub_download
from PIL import Image
from torchvision import datasets, models, transforms
from training import weights_of

FASHION = Path("/usr/share/datasets/fashion-mnist")
CLASSES = {"bag": 8, "sneaker": 7, "trouser": 1}


def write_clothes(home, counts):
    """Fashion-MNIST's photos as JPEG files. `counts` has the number for a class in each split."""

    def read(name, skip):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8)[skip:]

    pixels = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("t10k-labels-idx1-ubyte.gz", 8)
    for name, label in CLASSES.items():
        photos = (Image.fromarray(p).resize((256, 256)) for p in pixels[labels == label])
        for split, count in counts.items():
            (home / "clothes" / split / name).mkdir(parents=True)
            for i in range(count):
                next(photos).save(home / "clothes" / split / name / f"{i}.jpg")
        if name == "sneaker":
            next(photos).save(home / "photo.jpg")


def documented_commands():
    section = (
        (ROOT / "docs" / "training.md").read_text().split("## Fine-tuning")[1].split("\n## ")[0]
    )
    lines = re.findall(r"^\$ netlap (.*)", section.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line) for line in lines]


@pytest.mark.skipif(not FASHION.exists(), reason="dataset-fashion-mnist is not installed")
def test_resnet18_is_fine_tuned_evaluated_and_run(netlap, from_hub, tmp_path):
    weights = from_hub(hf_hub_download, "timm/resnet18.a1_in1k", "model.safetensors")
    (tmp_path / "model.safetensors").symlink_to(weights)
    write_clothes(tmp_path, {"train": 16, "val": 10})
    commands = documented_commands()
    assert [words[0] for words in commands] == ["train", "eval", "run"]
    trained, evaluated, ran = (
        json.loads(netlap(*words, "--device", "cpu", "--json", "-", cwd=tmp_path).stdout)
        for words in commands
    )
    assert evaluated["samples"] == 30
    assert evaluated["accuracy"] == trained["epochs"][-1]["validation_accuracy"] >= 0.9
    assert ran["classes"][0][0]["label"] == "sneaker"

    model = models.resnet18(num_classes=3).eval()
    state = weights_of(tmp_path / "clothes.onnx")
    model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    steps = [transforms.CenterCrop(224), transforms.ToTensor()]
    steps += [transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    images = datasets.ImageFolder(tmp_path / "clothes" / "val", transforms.Compose(steps))
    x, labels = torch.utils.data.default_collate(list(images))
    with torch.no_grad():
        scores = model(x)
    loss = torch.nn.functional.cross_entropy(scores, labels).item()
    assert evaluated["loss"] == pytest.approx(loss, rel=1e-3)
    assert evaluated["accuracy"] == (scores.argmax(1) == labels).sum().item() / 30
