"""Small versions of real networks, from both of PyTorch's exporters, against PyTorch."""

import json

import numpy as np
import pytest
import torch
import torchvision.models as vision
import transformers
from torch import nn
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import MBConvConfig
from torchvision.models.mobilenetv3 import InvertedResidualConfig

pytestmark = pytest.mark.filterwarnings("ignore")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 2, 1), nn.LeakyReLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 2, 2), nn.Upsample(None, 2, "bilinear"))
        self.head = nn.Conv2d(16, 2, 3, padding=1, padding_mode="reflect")

    def forward(self, x):
        skip = self.down(x)
        return self.head(torch.cat([skip, self.up(self.middle(skip))], 1))


class Masked(nn.Module):
    """A text model that takes token 0 for padding."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        mask = (tokens != 0).long()
        return self.model(input_ids=tokens, attention_mask=mask, return_dict=False)[0]


def mobilenet():
    blocks = [(8, 3, 16, 8, True, "RE", 2, 1, 1), (8, 5, 24, 8, True, "HS", 1, 1, 1)]
    return vision.MobileNetV3([InvertedResidualConfig(*b) for b in blocks], 16, 10)


def vit():
    model = vision.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=10)
    nn.init.normal_(model.heads.head.weight)
    return model


def bert():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=50, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    return Masked(transformers.BertModel(config))


def gpt2():
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 32}
    config = transformers.GPT2Config(vocab_size=50, use_cache=False, initializer_range=0.3, **sizes)
    return Masked(transformers.GPT2LMHeadModel(config))


NETWORKS = {
    "resnet": lambda: vision.ResNet(vision.resnet.Bottleneck, [1] * 4, 10, width_per_group=4),
    "mobilenet": mobilenet,
    "efficientnet": lambda: vision.EfficientNet([MBConvConfig(4, 5, 2, 8, 8, 2)], 0.2, 0.2, 10),
    "convnext": lambda: vision.ConvNeXt(
        [CNBlockConfig(8, 16, 1), CNBlockConfig(16, None, 1)], 0, 0.5
    ),
    "vit": vit,
    "bert": bert,
    "gpt2": gpt2,
    "unet": UNet,
}


def sample(model, batch):
    if not isinstance(model, Masked):
        return torch.randn(batch, 3, 32, 32) + torch.randn(batch, 3, 1, 1)
    tokens = torch.randint(1, 50, (batch, 9))
    tokens[0, 6:] = 0
    return tokens


def settled(model):
    """With running statistics that keep each layer's output near unit size."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(sample(model, 16))
    return model.eval()


@pytest.fixture(
    scope="module",
    params=[(n, d) for n in NETWORKS for d in (False, True)],
    ids=lambda p: f"{p[0]}-{'dynamo' if p[1] else 'torchscript'}",
)
def exported(request, tmp_path_factory):
    name, dynamo = request.param
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    model = settled(NETWORKS[name]())
    path = tmp_path_factory.mktemp(name) / "model.onnx"
    names = {"input_names": ["x"], "output_names": ["y"], "dynamo": dynamo, "verbose": False}
    dynamic = (
        {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    torch.onnx.export(model, (sample(model, 2),), path, **names, **dynamic)
    return model, path


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_export_matches_pytorch(exported, netlap, device, tmp_path):
    model, path = exported
    x = sample(model, 3)
    with torch.no_grad():
        expected, other = model(x).numpy(), model(sample(model, 3)).numpy()
    assert distance(other, expected) > 0.1
    np.save(tmp_path / "x.npy", x.numpy())
    for precision, bound in (("fp32", 1e-4), ("fp16", 2e-2)):
        options = ["--device", device, "--precision", precision, "--tune", "off"]
        netlap("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz", *options)
        assert distance(np.load(tmp_path / "y.npz")["y"], expected) < bound, precision


def test_products_are_named_after_their_modules(exported, netlap):
    model, path = exported
    options = ["--device", "cpu", "--tune", "off", "--warmup", "0", "--duration", "0"]
    ops = json.loads(netlap("profile", path, "--json", "-", *options).stdout)["ops"]
    modules = dict(model.named_modules())
    assert {op["layer"] for op in ops if op["op"] in ("Conv", "MatMul")} <= set(modules)
    assert all(isinstance(modules[op["layer"]], nn.Conv2d) for op in ops if op["op"] == "Conv")
