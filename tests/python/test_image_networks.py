"""Image classifiers, built in or from either of PyTorch's exporters, against PyTorch."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import workloads
from safetensors.torch import load_file, save_file
from torchvision.models import convnext, efficientnet, mobilenetv3

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
PHOTO = Path("/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg")


def resnet50_v2():
    model = pytest.importorskip("timm").create_model("resnetv2_50", zero_init_last=False)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("conv3.weight"):
                parameter *= 0.2  # damps the residual branches, as training does
    return model


# The next three have every kind of block of the full networks, but fewer of each.
def mobilenet_v3():
    block = functools.partial(mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [
        block(16, 3, 16, 16, True, "RE", 2),
        block(16, 5, 72, 24, False, "HS", 2),
        block(24, 5, 96, 24, True, "HS", 1),
    ]
    return mobilenetv3.MobileNetV3(blocks, last_channel=128, num_classes=50)


def efficientnet_b0():
    stages = [(1, 3, 1, 32, 16, 1), (6, 5, 2, 16, 24, 2)]
    blocks = [efficientnet.MBConvConfig(*stage) for stage in stages]
    return efficientnet.EfficientNet(blocks, dropout=0.2, num_classes=50)


def convnext_tiny():
    stages = [convnext.CNBlockConfig(32, 64, 1), convnext.CNBlockConfig(64, None, 2)]
    return convnext.ConvNeXt(stages, layer_scale=0.5, num_classes=50)


NETWORKS = {
    "resnet50": (workloads.resnet50, 224),
    "resnet50-v2": (resnet50_v2, 224),
    "mobilenet_v3": (mobilenet_v3, 64),
    "efficientnet": (efficientnet_b0, 64),
    "convnext": (convnext_tiny, 64),
}


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@functools.cache
def reference(name):
    """A settled network, two images that differ in more than noise, and its outputs for them."""
    torch.manual_seed(0)
    build, size = NETWORKS[name]
    patches = torch.nn.functional.interpolate(torch.randn(4, 3, 2, 2), size=size, mode="bilinear")
    images = patches + 0.5 * torch.randn(4, 3, size, size)
    model = workloads.settle(build(), [images])
    with torch.no_grad():
        return model, images[:2], model(images[:2]).numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.fixture(params=TOLERANCES)
def expect_match(request, netlap, device, tmp_path):
    def check(name, *model):
        _, images, expected = reference(name)
        np.save(tmp_path / "x.npy", images.numpy())
        options = ["--device", device, "--precision", request.param, "--tune-budget", 5]
        netlap("run", *model, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz", *options)
        actual = np.load(tmp_path / "y.npz")["logits"]
        assert actual.dtype == np.float32
        assert relative_error(actual, expected) < TOLERANCES[request.param]
        assert relative_error(actual[1], actual[0]) > 0.1

    return check


@pytest.mark.parametrize("name", ["resnet50", "resnet50-v2"])
def test_built_in_network_with_weights(name, folder, expect_match):
    weights = folder / f"{name}.safetensors"
    if not weights.exists():
        save_file(reference(name)[0].state_dict(), weights)
    expect_match(name, name, "--weights", weights)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v3", "efficientnet", "convnext"])
def test_exported_network(name, exporter, folder, expect_match):
    path = folder / f"{name}-{exporter}.onnx"
    if exporter == "dynamo":
        pytest.importorskip("onnxscript")
        options = {"dynamo": True, "dynamic_shapes": [{0: "batch"}], "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}
    if not path.exists():
        model, images, _ = reference(name)
        torch.onnx.export(
            model, (images,), path, input_names=["x"], output_names=["logits"], **options
        )
    expect_match(name, path)


@pytest.mark.parametrize("name", ["resnet50", "resnet50-v2"])
def test_seeded_weights_survive_fp16_and_follow_the_input(name, netlap, device, tmp_path):
    def logits(precision):
        options = ["--device", device, "--precision", precision, "--tune-budget", 5]
        netlap("run", name, "--batch", 2, "-o", tmp_path / "y.npz", *options)
        return np.load(tmp_path / "y.npz")["logits"]

    exact = logits("fp32")
    assert 0.05 < exact.std() < 5
    assert relative_error(exact[1], exact[0]) > 0.5
    assert relative_error(logits("fp16"), exact) < 1e-2


def test_weights_must_be_complete_and_the_networks_own(netlap, tmp_path):
    save_file({"module.fc.bias": torch.zeros(10)}, tmp_path / "part.safetensors")
    save_file({"encoder.weight": torch.zeros(10)}, tmp_path / "other.safetensors")
    part = netlap("run", "resnet50", "--weights", tmp_path / "part.safetensors", status=2)
    assert 'lacks "bn1.bias"' in part.stderr
    other = netlap("run", "resnet50", "--weights", tmp_path / "other.safetensors", status=2)
    assert 'no parameter "encoder.weight"' in other.stderr


def test_trained_resnet50_names_what_is_in_a_photo(netlap, from_hub, device):
    if not PHOTO.exists():
        pytest.skip("the package python-matplotlib-data is not installed")
    hub = pytest.importorskip("huggingface_hub")
    weights = from_hub(hub.hf_hub_download, "timm/resnet50.a1_in1k", "model.safetensors")
    options = ["--weights", weights, "-i", PHOTO, "--device", device, "--json", "-"]
    best = json.loads(netlap("run", "resnet50", *options).stdout)["classes"][0][0]
    assert (best["index"], best["label"]) == (652, "military uniform")

    from PIL import Image
    from torchvision import models, transforms

    model = models.resnet50().eval()
    model.load_state_dict(load_file(weights))
    prepare = models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    with torch.no_grad():
        scores = model(prepare(transforms.functional.pil_to_tensor(Image.open(PHOTO)))[None])
    assert scores.argmax() == 652
